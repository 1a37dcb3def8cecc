"""This module reads a column of times in any form as nanoseconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.parsing.local_time import NearChange, RowValues, localise
from heat_rollups.core.parsing.spellings import DATE_ORDERS, OrderOfParts, read_text
from heat_rollups.core.parsing.stamps import EPOCH, NANOSECONDS, NO_OFFSET, UNREAD, Stamps, read_numbers
from heat_rollups.core.parsing.text import Column, chunks_of, is_text, split_distinct, to_mask, unwrap
from heat_rollups.core.time.spans import ALWAYS, SECOND
from heat_rollups.errors import UserError


class TimeFault(IntEnum):
    NONE = 0
    MISSING = 1
    UNREADABLE = 2
    NONEXISTENT = 3

    @property
    def reason(self) -> str:
        return ("", "no time", "unreadable time", "local time that does not exist")[self]


@dataclass(frozen=True)
class ParsedTimes:
    ns: np.ndarray
    """These are int64 instants if `zoned`, else what the clock showed, as if in UTC. They are 0 where not `valid`."""
    problems: np.ndarray
    """Each row has a `TimeFault`."""
    zoned: bool
    """This is true if a zone was given, or the values have offsets, a zone in their type, or are epoch numbers."""
    offsets: tuple[int, ...] = ()
    """These are the distinct offsets written in the text, in nanoseconds ahead of UTC, in order of appearance."""
    row_offsets: np.ndarray | None = None
    """If there are several offsets, this has each row's in nanoseconds, with 0 for none."""
    near_changes: Sequence[NearChange] = ()

    @property
    def valid(self) -> np.ndarray:
        return self.problems == 0


def parse_times(
    column: Column,
    zone: tzinfo | None = None,
    date_order: OrderOfParts | str | None = None,
    keys: Column | np.ndarray | None = None,
    rising: Column | np.ndarray | None = None,
    *,
    closing: bool = False,
) -> ParsedTimes:
    """Read text, numbers, dates or timestamps. Times without an offset are in `zone`, or stay zone-less without one.

    The repeated autumn hour is told apart by the order of rows with equal `keys`; in shuffled rows, by the `rising`
    values (a counter). Raises `UserError` if the order of day and month is neither given nor evident. A `closing`
    time is on the clock that held just before it, as 02:00 is where it ends the last hour before summer time.
    """
    order = OrderOfParts(date_order) if isinstance(date_order, str) else date_order
    if order and order.name not in DATE_ORDERS:
        raise UserError(f"The date order is one of {', '.join(DATE_ORDERS)}, not {order.name!r}.")
    if pa.types.is_dictionary(column.type) and not is_text(column.type):
        column = column.cast(column.type.value_type)
    (clock, offset), missing, positions = _read_stamps(column, order)
    valid = clock != UNREAD
    problems = np.where(
        valid, np.uint8(0), np.where(missing, np.uint8(TimeFault.MISSING), np.uint8(TimeFault.UNREADABLE))
    )
    local, written = valid & (offset == NO_OFFSET), valid & (offset > EPOCH)
    anchored = bool((valid & ~local).any()) or bool(getattr(column.type, "tz", None))
    if zone is None and anchored and local.any():
        raise UserError("Some times have an offset from UTC and some have none. Name their zone with --timezone.")

    offsets: tuple[int, ...] = ()
    row_offsets = None
    if written.any():
        offsets = tuple(seconds * SECOND for seconds in pc.unique(offset[written]).to_pylist())
        ahead = np.where(written, offset, 0).astype(np.int64) * SECOND
        clock -= ahead
        row_offsets = ahead[positions] if len(offsets) > 1 else None
    clock[~valid] = 0
    if positions is not None:
        clock, problems, local = clock[positions], problems[positions], local[positions]
    near_changes = []
    if zone is not None and local.any():
        if closing:
            clock -= local
        near_changes = localise(clock, local, zone, _row_values(keys), _row_values(rising))
        if closing:
            clock += local
    for skipped in (near.rows[near.inside] for near in near_changes if not near.change.repeats):
        problems[skipped], clock[skipped] = TimeFault.NONEXISTENT, 0
    return ParsedTimes(clock, problems, anchored or zone is not None, offsets, row_offsets, near_changes)


def in_nanoseconds(timestamps: Column) -> Column:
    """Cast timestamps to ns. Those out of range, such as a database's 0001-01-01 and 9999-12-31, become null."""
    unit = NANOSECONDS[timestamps.type.unit]
    low, high = ALWAYS.start // unit, ALWAYS.end // unit
    counts = timestamps.cast(pa.int64())
    parts = (np.asarray(chunk.drop_null()) for chunk in chunks_of(counts))
    if any(len(part) and (part.min() < low or part.max() > high) for part in parts):
        counts = pc.if_else(pc.and_(pc.greater_equal(counts, low), pc.less_equal(counts, high)), counts, None)
    return (counts if unit == 1 else pc.multiply(counts, unit)).cast(pa.timestamp("ns", timestamps.type.tz))


def _read_stamps(column: Column, order: OrderOfParts | None) -> tuple[Stamps, np.ndarray, np.ndarray | None]:
    """Return the stamps, which are missing, and for text, which is read once per distinct value, each row's place."""
    kind = column.type
    if is_text(kind):
        distinct, positions = split_distinct(column)
        text = unwrap(distinct)
        if pa.types.is_dictionary(kind):  # entries that no row uses must not settle anything
            text = pc.if_else(np.bincount(positions, minlength=len(text)) > 0, text, "")
        return read_text(text, order), to_mask(pc.equal(text, "")), positions
    missing = to_mask(column.is_null(nan_is_null=True))
    if pa.types.is_date(kind):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):
        clock = np.require(np.asarray(in_nanoseconds(column).cast(pa.int64()).fill_null(UNREAD)), requirements="W")
        offset = np.broadcast_to(np.int32(EPOCH if column.type.tz else NO_OFFSET), len(clock))
        return Stamps(clock, offset), missing, None
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        numbers = column.cast(pa.int64() if pa.types.is_integer(kind) else pa.float64(), safe=False)
        return read_numbers(np.asarray(numbers.fill_null(0))), missing, None
    return Stamps.unread(len(column)), missing, None


def _row_values(column: Column | np.ndarray | None) -> RowValues:
    """Return a function that gives values to sort rows by, so that only the few rows that need them pay."""

    def values_of(rows: np.ndarray) -> np.ndarray:
        if column is None:
            return np.zeros(len(rows), np.int8)
        if isinstance(column, np.ndarray):
            return column[rows]
        taken = column.take(rows)
        return np.asarray(taken) if pa.types.is_floating(taken.type) else split_distinct(taken)[1]

    return values_of
