"""Every number in the counter rules. None is in a unit of energy, so the rules treat Wh and MWh alike."""

import zlib

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE

VERSION = 3  # raise it when the rules change in any other way than by a number below

# Knowing the meter
SMOOTH_SHARE = 0.26  # no step of a smooth hour has more of its rise
FORTNIGHT = 14 * DAY  # a habit is this fortnight's and the one before
SURE_AFTER = 3  # changes: a pace is usual once it has been seen this often
HEADROOM = 2.02  # times its usual top pace. Factors are a little off round, so that round readings never tie
JITTER_DAYS = 0.26  # of a usual day, the most that a register may wobble
FIRST_INTERVAL = 25 * HOUR  # taken as the interval until the meter has shown one
LONGEST_INTERVAL = 35 * DAY
TICK_ROUNDING = 0.011  # of a tick, by which a rise may miss a multiple of it
ERRATIC_DIP = 0.76
RESOLVES_HOURS = 90 * MINUTE  # a longer step says nothing about single hours

# Judging a step
SLACK_DAYS = 0.49  # of a usual day, the largest stake that needs no ruling
SLACK_TICKS = 1.5
HINDSIGHT = 28 * DAY  # later use can vouch for a leap for this long
DRAW_DAYS = 8.1  # usual days: a leap up to this size is counted, and one other like it vouches for it
RETURN_SHARE = 0.33  # of its use meanwhile, at least
SPIKE_SHARE = 0.51  # of its usual use, at least, for two steps around an ordinary high to be a spike
RETURN_WITHIN = 35 * DAY
FEW_READINGS = 8
YOUNG_REGISTER = 35 * DAY  # of use: a first value up to this may have been counted from zero
MISTYPED_REGISTERS = 5.05  # times what the meter could have used
START_UP_SPREAD = 10.1  # leaps in a row within this factor are a consumer starting up
START_UP_REGISTERS = 500  # times the register, at most: a thousand times is another unit

# Frozen feeds and standstills
SHORTEST_FREEZE = 10 * MINUTE
FREEZE_PAUSES = 10.1  # times its longest usual pause
RECORD = 1.51  # times its top pace or longest pause, which an uneven meter may yet reach
CATCH_UP_STEP = 1.51  # times a usual step, at least
CATCH_UP_SHARE = 0.33  # of the use that it missed, at least
LONGEST_FREEZE = 21 * DAY
STANDSTILL = 7 * DAY
UNUSUAL_PAUSES = 3  # times its longest usual pause
STEADY_PAUSE_H = 96
WEEKLY_PAUSE_H = 170  # as of a church
REGULAR_H = 21 * 24
LONGEST_HOLIDAY = 35 * DAY
STEADY_SEEN_H = 12
STEADY_SHARE = 0.33  # of a usual day, lately: a meter that tapers off is not stuck
FADING = 0.5  # what a day's use counts for a day later
LONGEST_WATCH = 270 * DAY  # longer than any summer
BRISK = 0.8  # a meter that had faded less does not stop of itself overnight
FADED = (0.65, 0.97, 1.0)  # for a meter that had faded so far,
FLEET_GOES_ON = (0.7, 1.01, 1.07)  # the fleet goes on with this share of its activity in the week before

# A new level with a new pace
PACE_WATCHED = 7 * DAY
PACE_KNOWN_H = 47
OTHER_PACE = 1.51
WILD_PACE = 10.1
CRAWLING_PACE = 101
UNIT_LEEWAY = 0.26  # a register that may rise by more of itself in a step is too young to show another unit
SURE_LEEWAY = 0.0151  # up to this, hardly any swap hits a unit's factor by chance
UNIT_ROUNDING = 0.0011

# Guesses that keep coming
RECURRING_GUESSES = 3
RECURRING_GLITCHES = 6
GLITCHING_SHARE = 0.26  # of the time

# A month's edge inside a gap: how much may belong to the other month
OWN_SWING = 0.71  # of the meter's swing, for each day that lies on either side
UNSHAPED_SWING = 1.01  # the same, where no fleet shows the weather

# The fleet's shape
SHAPE_METERS = 3
LONGEST_SHAPED = 400 * DAY
SHAPE_CAP_QUANTILE = 0.9
SHAPE_CAP_TIMES = 10  # times the middle one of the meters that move
SHAPE_DIGITS = 2
SHAPE_KNOWN_SHARE = 0.75  # of an outage's hours
SHAPE_CHURN = 0.05  # of its meters may come or go without an allowance
LEAST_LINK = 0.01  # a smaller allowance is none, so that late readings seldom change one

# What a meter's carry holds at most
QUEUED_BREAKS = 12
REMEMBERED_JOINTS = 24


def rules_version() -> int:
    """Changes with any number above, so that what was built under another shows as outdated."""
    return zlib.crc32(repr({name: number for name, number in globals().items() if name.isupper()}).encode())
