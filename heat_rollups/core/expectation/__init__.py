"""The expectation answers one question: what would this meter have used in this time?

    expected use = the fleet's load * the meter's usual ratio to that load

`load` works out the fleet's load, and the degree days that stand in for it. The ratio depends on what is asked:

    gaps        The total is known, and only its shape is wanted: the ratio by hour of the week, in the weeks before.
    like_days   The total is not known: the ratio on the earlier days that were most like the day in question.
    shortfalls  A meter counts far less than its like days expect, by enough to ask a person.
    fleet       Does the last two for every meter.

Use is in any unit, and NaN where it is not known. Grids have a row for each hour or day, and a column for each meter.
"""
