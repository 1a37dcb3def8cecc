"""Scanning and cutting the way the pipeline does, without a store, on series given as {key: (time, value)}."""

import math
from collections import defaultdict
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import concat, keyed_table, values
from heat_rollups.core.counters.inputs import CounterRules
from heat_rollups.core.counters.records import CounterSpan, Doubt, Kind
from heat_rollups.core.counters.spans import Verdicts, is_event
from heat_rollups.core.expectation.gaps import straight_lines
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.tiers.columns import TierColumns
from heat_rollups.core.tiers.cut.rows import Cutting
from heat_rollups.core.tiers.scan.reduce import join_pieces, reduce_piece
from heat_rollups.core.tiers.scan.settings import ScanSettings
from heat_rollups.core.tiers.scan.stitch import stitch
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, Span
from heat_rollups.core.time.windows import Calendar

CALENDAR = Calendar(ZoneInfo("Asia/Kolkata"))  # whose hours begin at half past
START = 1_767_571_200 * 10**9 - 330 * MINUTE  # its 5 January 2026
FIRST_MONTH_DAYS = 27
DEFAULT_RULES = CounterRules(calendar=CALENDAR)
_TIER = TierColumns(counters=("e",), gauges={})


def series(values, every=HOUR, at=0):
    """Evenly spaced readings: "" is no reading, and other text a missing value."""
    kept = [(i, np.nan if isinstance(value, str) else value) for i, value in enumerate(values) if value != ""]
    return np.array([START + at + i * every for i, _ in kept], np.int64), np.array([value for _, value in kept], float)


def ruled(*rulings, **settings):
    """Rules with these rulings, each given as (key, kind, start) and perhaps a dict of its other fields."""
    by_key = defaultdict(list)
    for key, kind, start, *more in rulings:
        by_key[key].append(Correction(key, kind, start, start + 1)._replace(**(more[0] if more else {})))
    return CounterRules(rulings=dict(by_key), calendar=CALENDAR, **settings)


def raw_table(fleet):
    """Ordered by hour, key and time, as the store gives it. A third array of a series is its serials."""
    keys = sorted(fleet)
    columns = [np.concatenate(column) for column in zip(*(fleet[key] for key in keys), strict=True)]
    meter = np.repeat(np.arange(len(keys)), [len(fleet[key][0]) for key in keys])
    order = np.argsort((columns[0] - START) // HOUR, kind="stable")
    fields = dict(zip(("register", "serial"), (column[order] for column in columns[1:]), strict=False))
    return keyed_table(columns[0][order], meter[order], pa.array(keys), fields)


def hours_spanned(fleet):
    return max(int(time[-1] - START) // HOUR + 1 for time, *_ in fleet.values() if len(time))


def evenly(counter, verdicts):
    return straight_lines(len(verdicts.spans))


class Rolled:
    """A fleet, scanned in batches that end at `cuts` hours from START."""

    def __init__(self, fleet, cuts=None, rules=DEFAULT_RULES):
        self.raw, self.rules = raw_table(fleet), rules
        counter = {"field": "register", "serial": "serial" if "serial" in self.raw.column_names else ""}
        self.settings = ScanSettings(counters={"e": counter}, gauges={}, max_gap=f"{rules.max_gap // MINUTE}m")
        self.scanned, self.carry = [], None
        self.start = self.end = START + min(int(values(self.raw, "time").min() - START) // HOUR, 0) * HOUR
        for cut in [hours_spanned(fleet)] if cuts is None else cuts:
            self.scan_up_to(cut)

    def scan_up_to(self, hour):
        batch, rules = Span(self.end, START + int(hour) * HOUR), {"e": self.rules}
        time = values(self.raw, "time")
        pieces = self.raw.filter((time >= batch.start) & (time < batch.end)).to_batches()
        reduced = [reduce_piece(piece, self.settings, rules, START) for piece in pieces if len(piece)]
        self.scanned.append(stitch(join_pieces(reduced, self.settings), self.carry, self.settings, rules, batch))
        self.carry, self.end = self.scanned[-1].carry, batch.end
        return self.scanned[-1]

    def _stored(self):
        return concat([each.rows for each in self.scanned]), concat([each.spans for each in self.scanned])

    def table(self, grain="hour"):
        edges = CALENDAR.edges(grain, Span(self.start, self.end))
        return Cutting(*self._stored(), _TIER, Span(edges[0], edges[-1]), evenly).rows(edges)

    def rows(self, grain="hour"):
        """By key and hours since START, with None for NaN so that they can be compared."""
        rows = {}
        for row in self.table(grain).to_pylist():
            place = row.pop("key"), (row.pop("time") - START) // HOUR
            rows[place] = {name.removeprefix("e_"): None if x != x else x for name, x in row.items()}
        return dict(sorted(rows.items()))

    def events(self, key=None):
        verdicts = Verdicts.of(self._stored()[1])
        spans, keys = verdicts.spans, verdicts.keys.take(verdicts.meter).to_pylist()
        found = [(keys[row], CounterSpan._make(spans[row].tolist())) for row in np.flatnonzero(is_event(spans))]
        return [span for own, span in sorted(found, key=lambda each: (each[0], each[1].at)) if key in (None, own)]

    def kinds(self, key=None):
        return [Kind(span.kind).name.lower() for span in self.events(key)]

    def doubts(self, key=None):
        return [Doubt(span.doubt).name.lower() for span in self.events(key) if span.doubt]

    def column(self, name, grain="hour"):
        return [row[name] for row in self.rows(grain).values()]

    def total(self, name="sum"):
        return math.fsum(figure or 0 for figure in self.column(name))


def roll_one(readings, cuts=None, rules=DEFAULT_RULES):
    """Of a meter named "m"."""
    return Rolled({"m": readings}, cuts, rules)


def house(days, every=HOUR, kw=2.0, first=45_000.0):
    """Its times and registers, which a test then spoils. Row 24 * d of an hourly one is the start of day d."""
    time = START + np.arange(days * DAY // every + 1) * every
    return time, first + kw * (time - START) / HOUR


def held_days(rolled, key="m"):
    return [hour // 24 for (own, hour), row in rolled.rows("day").items() if own == key and row["doubted"] is not None]
