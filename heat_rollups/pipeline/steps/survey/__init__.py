"""The survey asks the daily tier what only months can show: who has fallen silent, and who counts too little.

History is surveyed in blocks of 400 days, each together with the block before it. A block's results are stored with a
hash of all that they were worked out from, and whoever reads the survey first renews the blocks whose hash has changed.
So the survey is never out of date, needs no repair, and costs the same however long the history is.
"""

from heat_rollups.pipeline.steps.survey.results import Finding, Roster, Survey, survey_of

__all__ = ["Finding", "Roster", "Survey", "survey_of"]
