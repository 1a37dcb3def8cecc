"""This module turns a table's date column into integers on a clock, and the intervals' starts back into dates."""

from dataclasses import dataclass
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from heat_rollups.core.arrays.aggregates import Flags, Integers
from heat_rollups.core.parsing import ParsedTimes, TimeFault, parse_times
from heat_rollups.core.parsing.stamps import NANOSECONDS
from heat_rollups.core.time.spans import ALWAYS, SECOND
from heat_rollups.core.time.windows import wall_times
from heat_rollups.errors import UserError


@dataclass(frozen=True)
class Dates:
    """Dates are `ticks` that count `unit`s from 1970, so that a datetime column is used without a copy."""

    ticks: Integers
    unit: str
    zone: tzinfo
    zoneless: bool
    """If this is set, the dates were written without a zone, and are given back without one."""
    offsets: Integers | None = None
    """These are each row's own UTC offset, where those differ and are to be kept. They replace `zone`."""

    @property
    def tick(self) -> int:
        return NANOSECONDS[self.unit]

    def readable(self, ticks: Integers) -> Flags:
        return (ticks >= ALWAYS.start // self.tick) & (ticks <= ALWAYS.end // self.tick)

    def label(self, instants: Integers, rows: Integers) -> Any:
        """Return `instants` as dates, each with the zone or offset of the table's row that `rows` names for it."""
        if self.zoneless:
            return self._datetimes(wall_times(instants, self.zone) if len(instants) else instants)
        moments = self._datetimes(instants).tz_localize(UTC)
        if self.offsets is None:
            return moments.tz_convert(self.zone)
        labels, offsets = np.empty(len(rows), dtype=object), self.offsets[rows]
        for offset in np.unique(offsets):
            labels[offsets == offset] = moments[offsets == offset].tz_convert(_fixed_zone(offset)).astype(object)
        return pd.Series(labels, dtype=object)

    def _datetimes(self, instants: Integers) -> pd.DatetimeIndex:
        return pd.DatetimeIndex((instants // self.tick).view(f"datetime64[{self.unit}]"))


def read_dates(
    column: pd.Series,
    zone: tzinfo | None,
    persist: bool,
    stamped_end: bool,
    date_order: str | None,
    keys: Integers | None,
) -> Dates:
    """Read a column of dates. `zone` is the user's, and `keys` tell the series apart in the repeated autumn hour."""
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column).to_pandas(date_as_object=False)
    column = column.infer_objects()
    if column.dtype.kind == "M" and (column.dt.tz is not None or zone is None):
        own = column.dt.tz
        return Dates(column.array.asi8, column.dt.unit, (own if persist else zone or own) or UTC, own is None)

    cells = pa.array(column if column.dtype.kind in "iufM" else column.astype("str"), from_pandas=True)
    try:
        parsed = parse_times(cells, None, date_order)
    except UserError:
        if zone is None:
            raise
        parsed = parse_times(cells, zone, date_order, keys)  # Only some of the times have an offset.
    zoneless = not parsed.zoned
    if zoneless and zone is not None:
        parsed = _place_in_zone(parsed, zone, stamped_end, keys)
    ticks, unit = _ticks(parsed, column.dt.unit if column.dtype.kind == "M" else "us")
    if persist and parsed.offsets:
        return Dates(ticks, unit, _fixed_zone(parsed.offsets[0]), zoneless, parsed.row_offsets)
    return Dates(ticks, unit, zone or (UTC if zoneless else _machine_zone()), zoneless)


def _place_in_zone(walls: ParsedTimes, zone: tzinfo, stamped_end: bool, keys: Integers | None) -> ParsedTimes:
    placed = parse_times(pa.array(walls.ns.view("datetime64[ns]"), mask=~walls.valid), zone, keys=keys)
    skipped = np.flatnonzero(placed.problems == TimeFault.NONEXISTENT)
    if stamped_end and len(skipped):  # A period can end at 02:00 on the night when 02:00 becomes 03:00.
        just_before = parse_times(pa.array((walls.ns[skipped] - 1).view("datetime64[ns]")), zone)
        placed.ns[skipped], placed.problems[skipped] = just_before.ns + 1, just_before.problems
    return placed


def _ticks(parsed: ParsedTimes, unit: str) -> tuple[Integers, str]:
    """Return the times as ticks, and their unit: `unit`, unless that loses digits. Unread times get NaT's value."""
    ticks = parsed.ns // NANOSECONDS[unit]
    if (ticks * NANOSECONDS[unit] != parsed.ns).any():
        ticks, unit = parsed.ns, "ns"
    return np.where(parsed.valid, ticks, np.iinfo(np.int64).min), unit


def _fixed_zone(offset: int) -> tzinfo:
    return timezone(timedelta(seconds=int(offset) // SECOND))


def _machine_zone() -> tzinfo:
    from tzlocal import get_localzone

    try:
        return get_localzone()
    except (KeyError, ValueError) as error:
        raise UserError(f"Cannot tell this machine's time zone ({error}). Name one with --timezone.") from error
