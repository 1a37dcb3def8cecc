"""The meters that cannot be invoiced, and why. Whatever says that a meter is held asks `holds`."""

from heat_rollups.pipeline.billing.review.hold import EVERY_METER, GAP_CAUSES, REASONS, REPEATING, Hold
from heat_rollups.pipeline.billing.review.search import holds
from heat_rollups.pipeline.billing.review.tally import held_by_day, held_sentence, say_held

__all__ = [
    "EVERY_METER",
    "GAP_CAUSES",
    "REASONS",
    "REPEATING",
    "Hold",
    "held_by_day",
    "held_sentence",
    "holds",
    "say_held",
]
