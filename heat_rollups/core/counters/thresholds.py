"""These are the numbers of the screen and the judge. None is in a unit of energy, so Wh and MWh are treated alike.

They were chosen on the known-truth fleets of the tests. Some are a little off round, so that round readings never tie.
"""

import zlib

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE

VERSION = 8  # raise it when the rules change in any other way than by a number below

# What is usual for a meter
FORTNIGHT = 14 * DAY  # a habit is learnt from at least this much use, where the meter has shown so much
HEADROOM = 2.02  # a rise is ordinary up to this many times the meter's top pace, or its usual day
WITNESSES = 3  # what has happened this often is no accident
LEEWAY = 1.51  # within this factor, a tick, a pause, an interval or a pace is the same as another
SEASON_DAYS = 10  # in so many days the weather may double a meter's use; that grows with the square of the time
DRAW_DAYS = 10.1  # leaps of up to so many usual days are real use if they keep coming
OUTSIZE = 20.2  # a step that is so many times another is of another order, and no witness to it
WILD = 505  # interval values that grow by this factor at once may be in another unit, however many agree
SLACK_DAYS = 0.49  # up to this share of a usual day is never worth a question

# What an explanation costs
IGNORE = 1.5  # to ignore a value that the register leapt or fell to
IGNORE_MORE = 0.75  # to ignore a zero, or each doubling of the changes or days for which ignored values went on
LONE_RETURN = 3.5  # more, if the register then comes back without a leap or a fall
NO_RETURN = 3.25  # more, at an end of the series, where no return shows that the values were wrong
CATCH_UP = 0.25
MISFIT = 2.0  # for each factor of e by which a catch-up over one day differs from the usual day
RESET = 4.1
SWAP = 8.0
LONE_LEAP = 9.9  # the most for counting a leap, so that it always rivals a swap
LEAP_IN_A_ROW = 4.5  # the most if it has another leap beside it, as a large consumer's do; a swap still rivals that
STEEP = 5.0  # for each factor of e by which a link's energy is more, or less, than the meter could have used
MARGIN = 3.8  # an explanation that costs up to this much more than the cheapest is a rival

# How much of a series is kept
TAIL = 4  # the latest values, which stay single since later ones may show them in another light
MOST_IGNORED = 16  # more ignored points than this in a row become one when their month is settled
MOST_POINTS = 2000  # beyond this the older half of an outline is settled, which bounds the work on a noisy meter

# How a step's hours are filled
RESOLVES_HOURS = 90 * MINUTE  # a longer step says nothing about single hours
RESOLVES_DAYS = 26 * HOUR  # nor this about single days


def rules_version() -> int:
    """Changes with any number above, so that what was built under another shows as outdated."""
    return zlib.crc32(repr({name: number for name, number in globals().items() if name.isupper()}).encode())
