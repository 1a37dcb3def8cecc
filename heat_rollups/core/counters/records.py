"""The records that the compiled loops share. POINT and STATE are stored in the carry, byte for byte."""

from typing import Any

import numpy as np

Record = Any  # one element of an array of these types, inside a compiled loop

NEVER = 2**62
LONG_AGO = -(2**62)

# A reading that the rules look at, and the verdict on the step that ends at it.
# A meter's very first point has no value: it only marks when the meter was first heard from.
POINT = np.dtype(
    [
        ("time", "<i8"),
        ("value", "<f8"),
        ("level", "<f8"),  # the accepted register after this reading
        ("counted", "<f8"),  # the energy of a step that is an event; any other step counts its rise in level
        ("marks", "<i4"),
        ("verdict", "<i2"),
        ("event", "<i2"),
    ],
    align=True,
)

# Bits of `marks`.
OPENS_RUN = 1  # its value differs from the one before, or a ruling lies between them
AFTER_SILENCE = 2  # more than max_gap after the reading before
AFTER_ORDINARY = 4  # only ordinary steps lie between it and the point before
SETTLED = 8  # no later reading can change its verdict

# Bits of `verdict`. An ignored reading has none.
ACCEPTED = 1
BRIDGED = 2  # more than max_gap after the accepted reading before
CATCH_UP = 4

# Values of `event`, and of a ruling's `kind`.
NO_EVENT, GLITCH, HELD, RESET, ROLLOVER, SWAP, SUSPECT, REAL = range(8)
EVENT_NAMES = {GLITCH: "glitch", HELD: "held", RESET: "reset", ROLLOVER: "rollover", SWAP: "swap", SUSPECT: "suspect"}

# Consecutive readings of one value.
RUN = np.dtype([("value", "<f8"), ("first", "<i8"), ("last", "<i8"), ("point", "<i8")], align=True)

# Where a meter stands after its settled points.
STATE = np.dtype(
    [
        ("level", "<f8"),  # the accepted register, which jitter does not lower; NaN before the first
        ("shown", "<f8"),  # the last accepted value
        ("read_at", "<i8"),  # when it was last read
        ("changed_at", "<i8"),  # and when first
        *[(f"rise{age}", "<f8") for age in (1, 2, 3)],  # the latest changes, newest first
        *[(f"took{age}", "<i8") for age in (1, 2, 3)],
        ("start_rate", "<f8"),  # its latest start-up from standby; both zero once that is long ago
        ("started_at", "<i8"),
        # These two cover unsettled points as well.
        ("heard_at", "<i8"),  # the latest reading, missing or not
        ("final_until", "<i8"),
    ],
    align=True,
)

# The rules as they apply to one meter in one call.
LIMITS = np.dtype(
    [
        ("max_rate", "<f8"),
        ("rollover", "<f8"),  # infinite if there is none
        ("max_gap", "<i8"),
        ("retired_at", "<i8"),  # NEVER until the readings have reached it
        ("first_ruling", "<i8"),
        ("end_ruling", "<i8"),
    ],
    align=True,
)

RULING = np.dtype([("time", "<i8"), ("kind", "<i8"), ("old_close", "<f8"), ("new_open", "<f8")], align=True)


def fresh_states(count: int) -> np.ndarray:
    states = np.zeros(count, STATE)
    states["level"] = np.nan
    states["heard_at"] = states["final_until"] = LONG_AGO
    return states
