"""The counter rules pass these records around. Each is declared once, for Python and for the compiled loops."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

Record = Any  # one element of an array of records, inside a compiled loop

NEVER = 2**62
LONG_AGO = -(2**62)
NO_REGISTER = -1.0


class Kind(IntEnum):
    """A span has one of these kinds. From OUTAGE on it is an event, which users see by this name."""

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
    STANDSTILL = 11  # only in stores of format 3
    OTHER_PACE = 12
    UNUSABLE = 13
    ESTIMATE = 14
    MISSING = 15  # between interval values
    OVERLAP = 16
    EXCESS = 17
    SCHEDULED = 18  # a day or more on the meter's own schedule, which is no event


class Doubt(IntEnum):
    """A doubt says why a span's hours are not final. STANDSTILL, MONTH_EDGE and PAUSE occur only in format 3."""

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
    """A form says how a span's hours are filled."""

    WITHDRAWN = -1  # not at all: it takes back the span with the same start and kind
    MARK = 0  # as the readings say
    BLANK = 1  # with nothing
    LINE = 2  # by a straight line
    SLOW = 3  # by a straight line, between readings too far apart to tell hours
    GAP = 4  # by the fleet's shape, as an estimate


class CounterSpan(NamedTuple):
    """A span is a stretch of time, after `start` up to `end`, that a meter's readings alone do not describe."""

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
    doubt: int = Doubt.NONE
    ruled: int = Ruled.NO


def dtype_of(record: type) -> np.dtype:
    """Return a record's dtype without padding, since records are stored and compared byte for byte."""
    plain = {int: "<i8", float: "<f8"}
    return np.dtype([(name, plain[kind]) for name, kind in record.__annotations__.items()])


SPAN = dtype_of(CounterSpan)
