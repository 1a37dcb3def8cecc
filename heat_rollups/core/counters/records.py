"""What the counter rules pass around. Each record is declared once, for Python and for the compiled loops."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

Record = Any  # one element of an array of records, inside a compiled loop

NEVER = 2**62
LONG_AGO = -(2**62)
NO_REGISTER = -1.0


class Kind(IntEnum):
    """What a span is. From OUTAGE on it is an event, which users see by this name."""

    INTERVAL = -1  # a value that came with its own interval
    PLAIN = 0
    RETIRED = 1
    ACCEPTED = 2  # a range that a person has ruled real
    OUTAGE = 3
    GLITCH = 4
    HELD = 5
    CATCH_UP = 6
    ROLLOVER = 7
    RESET = 8
    SWAP = 9
    SUSPECT = 10
    STANDSTILL = 11
    OTHER_PACE = 12
    UNUSABLE = 13
    ESTIMATE = 14
    MISSING = 15  # between interval values
    OVERLAP = 16
    EXCESS = 17


class Doubt(IntEnum):
    """Why a span's hours are not final."""

    NONE = 0
    TOO_NEW = 1  # further readings settle it
    STAKE = 2
    RECURRING = 3
    ROLLOVER = 4
    PACE = 5
    OFF_TRACK = 6
    STANDSTILL = 7
    UNUSABLE = 8
    MONTH_EDGE = 9
    REGISTERS = 10
    MISSING = 11
    OVERLAP = 12
    EXCESS = 13
    PAUSE = 14


class Ruled(IntEnum):
    NO = 0
    REAL = 1
    SWAP = 2
    ESTIMATE = 3


class Form(IntEnum):
    """How a span's hours are filled."""

    WITHDRAWN = -1  # not at all: it takes back the span with the same start and kind
    MARK = 0  # as the readings say
    BLANK = 1  # with nothing
    LINE = 2  # by a straight line
    SLOW = 3  # by a straight line, between readings too far apart to tell hours
    GAP = 4  # by the fleet's shape, as an estimate


class CounterSpan(NamedTuple):
    """A stretch of a meter's time that its readings alone do not describe. It lies after `start`, up to `end`."""

    start: int
    end: int
    kind: int
    form: int
    open: float = NO_REGISTER  # the accepted register at each end
    close: float = NO_REGISTER
    counted: float = 0.0
    at: int = 0  # the event's first reading
    shown: float = 0.0  # and its value
    readings: int = 0
    stake: float = 0.0  # by which the other story differs; for jitter, how far the value is under the register
    slack: float = 0.0  # the largest stake that is no doubt
    swing: float = 0.0  # as in Habit; for a standstill, how far its use had faded before it
    doubt: int = Doubt.NONE
    ruled: int = Ruled.NO


NO_SPAN = CounterSpan(0, 0, Kind.PLAIN, Form.MARK)


class Habit(NamedTuple):
    """What is usual for a meter, by the last two to four weeks in which it moved. Zero is not known."""

    day: float = 0.0  # its mean use in a day
    busiest: float = 0.0  # and its highest
    latest: float = 0.0  # and the highest of the last few
    dip: float = 1.0  # how far its quietest day was under its busiest, from 0 to 1
    swing: float = 1.0  # the largest change from one day to the next, in usual days
    pace: float = 0.0  # units an hour: its third fastest step, or the slowest while it has made fewer
    second_pace: float = 0.0  # its second fastest
    tick: float = 0.0  # the amount of which its rises are multiples
    pause_h: float = 0.0  # its longest standstill
    interval_h: float = 0.0  # between its readings
    seen_h: float = 0.0
    changes: float = 0.0  # up to SURE_AFTER
    regular_h: float = 0.0  # in use without standing for over a week, up to REGULAR_H, which it then keeps for good


class Break(NamedTuple):
    """A step that is not ordinary, and what has come after it."""

    start: int
    end: int
    open: float
    close: float
    changed_at: int  # when `open` was first read
    repeats: int  # and how often
    earlier_at: int  # the last reading of the value before `open`
    earlier: float  # NO_REGISTER if a smooth hour lies between
    next_at: int  # the first change after `close`; NEVER so far
    next: float  # NO_REGISTER if it is in a smooth hour
    readings: int  # from `end` up to the next break
    used_after: float  # in the usual steps of the week that follows
    seen_after_h: float
    changes_after: int
    marks: int
    habit: Habit  # before it


# Bits of a break's `marks`.
LEAP = 1  # a rise that later use may vouch for
VOUCHED = 2
SURE = 4  # vouched for good
NEW_SERIAL = 8
KEPT = 16  # it follows a fall, and may be the return
FIRST_MOVE = 32
WATCHED = 64  # its week is over
RIPE = 128  # nothing that comes later can change this record
CUT_SHORT = 256  # a fall came before it had counted on


class Joint(NamedTuple):
    """The verdict on a break, remembered for as long as a later one can overturn it."""

    span: CounterSpan
    changed_at: int  # when the span's `open` was first read
    readings_after: int
    day_after: float  # the meter's use in a day, on the level that followed
    seen_after_h: float  # for how long that was watched
    known_at: int  # when `habit` was learnt
    habit: Habit
    ignored: CounterSpan  # the event for readings that were ignored on the way to a new level, or NO_SPAN
    stood: CounterSpan  # the standstill that a guess has put in doubt, or NO_SPAN
    drifts: bool = False  # the register counts at another pace on this level


def dtype_of(record: type) -> np.dtype:
    """Without padding, since records are stored and compared byte for byte."""
    plain = {int: "<i8", float: "<f8", bool: "?"}
    return np.dtype([(name, plain.get(kind) or dtype_of(kind)) for name, kind in record.__annotations__.items()])


SPAN, BREAK, JOINT = map(dtype_of, (CounterSpan, Break, Joint))

# What a meter has shown in one fortnight.
FORTNIGHT_SEEN = np.dtype(
    [
        (name, "<f4")
        for name in ("pace1", "pace2", "pace3", "tick", "busiest", "quietest", "swing", "pause_h", "used", "seen_h")
    ]
)

# Where a meter stands after its latest reading.
STATE = np.dtype(
    [
        ("level", "<f8"),  # the register, which jitter does not lower; NO_REGISTER before the first
        ("shown", "<f8"),  # the latest value; NO_REGISTER while the level is one that a ruling gave
        ("read_at", "<i8"),  # and its time; before the first value, when the meter was first heard from
        ("changed_at", "<i8"),
        ("repeats", "<i8"),
        ("earlier_at", "<i8"),
        ("earlier", "<f8"),
        ("first_gap_from", "<i8"),  # while its only step across an hour's edge is an outage, when that began
        ("serial", "<f8"),
        ("fell_at", "<i8"),  # 0 once that is too long ago for a return
        ("unusable_from", "<i8"),  # the values since `read_at` that cannot be a register
        ("unusable_until", "<i8"),
        ("unusable", "<i8"),
        ("rulings", "<u8"),  # a hash of those that still bear on it, so that changing one changes the carry
        ("learnt_on", "<i8"),  # the number of `today`
        ("today", "<f8"),
        ("today_h", "<f8"),
        ("regular_h", "<f8"),
        ("today_longest_h", "<f4"),
        ("lately", "<f4"),
        ("yesterday", "<f8"),  # its use in the last whole day that was learnt
        *[(f"took{age}_h", "<f4") for age in (1, 2, 3)],  # the latest steps across an hour's edge
        ("retired", "<i4"),
    ]
)


def fresh_states(count: int) -> np.ndarray:
    states = np.zeros(count, STATE)
    states["level"], states["read_at"] = NO_REGISTER, LONG_AGO
    return states
