"""A scope is what one report covers: its days, its meters, and the rows that several of its sections share."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import concat, extent, key_codes, shared_names, values
from heat_rollups.core.tiers.charges import meters_of
from heat_rollups.core.time.spans import MINUTE, Span
from heat_rollups.core.time.windows import Grain, wall_times
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.holds import EVERY_METER, Hold, holds
from heat_rollups.pipeline.billing.statement import statement
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.export import restated
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.project.devices import Devices
from heat_rollups.pipeline.steps.cascade import DailyStep, HourlyStep
from heat_rollups.pipeline.steps.closed_months import Ledger
from heat_rollups.pipeline.steps.events import meter_events
from heat_rollups.pipeline.steps.survey import Roster, survey_of
from heat_rollups.report import labels
from heat_rollups.store.manifest import partitions

MOST_METER_DAYS = 15_000_000  # about 200 MB, which is what a browser still opens
_HAS_ROWS = partitions.c.rows > 0
_MILLISECOND = 10**6


class TierGrids:
    """This class gives a tier's rows as grids, with a row for each meter and a column for each window."""

    def __init__(self, scope: "Scope", grain: Grain, rows: pa.Table) -> None:
        self.grain, self.edges, self._rows = grain, scope.project.calendar.edges(grain, scope.span), rows
        codes, names = key_codes(rows)
        self._shape = len(scope.meters), len(self.edges) - 1
        self._cells = scope.places(names)[codes] * self._shape[1] + np.searchsorted(self.edges, values(rows, "time"))

    def __getitem__(self, column: str) -> np.ndarray:
        """Return a column as a grid, with NaN where a meter has no row."""
        grid = np.full(self._shape, np.nan)
        grid.ravel()[self._cells] = values(self._rows, column)
        return grid


class Scope:
    counter_columns: Sequence[str] = ("sum", "estimated", "doubted")

    def __init__(
        self, daily: DailyStep, asked: Span, keys: Sequence[str] = (), found: Sequence[Hold] | None = None
    ) -> None:
        """Cover the days of `asked`, from the first that has a row to the last that the readings reach.

        `found` are the holds, where the caller has them already.
        """
        assert isinstance(daily.project, Pipeline)
        self.daily, self.project, self.asked, self.keys = daily, daily.project, asked, keys
        self.counters = daily.tier.counters
        self.devices: Devices = self.project.graph.devices[daily.measurement]
        store, calendar = self.project.store, self.project.calendar
        first, last = store.first(daily.name, asked, _HAS_ROWS), store.last(daily.name, asked)
        self.span, self.readings_end = Span(0, 0), self._find_readings_end()
        if first and last:
            # A reading at midnight closes the day before, and tells nothing of its own.
            end = calendar.ceil("day", self.readings_end // MINUTE * MINUTE) if self.readings_end else last.end
            self.span = Span(first.start, min(last.end, end)) if first.start < end else self.span
        size = 0 if keys else sum(day.rows for day in store.partitions(daily.name, self.span))
        if size > MOST_METER_DAYS:
            raise UserError(
                f"these days hold {size:,} daily rows, and one page can show {MOST_METER_DAYS:,}; "
                "choose fewer days with --from and --to, or meters with --key"
            )
        self.ledger = Ledger(store, daily)  # shared, since it remembers each month's comparison
        found = holds(daily, asked, keys) if found is None else found
        self.holds = [hold for hold in found if hold.key != EVERY_METER]
        self.waiting = [hold for hold in found if hold.key == EVERY_METER]
        self._daily_rows = self._read(daily)
        self._statements: dict[int, pa.Table] = {}

    @cached_property
    def meters(self) -> pa.Array:
        """Return the sorted keys that some section names. No other is listed, as the page holds their attributes."""
        tables = self.statement(), self.moved, self.events, self.restated
        named = [table.column(1).cast(pa.string()).unique() for table in tables]
        held = pa.array([hold.key for hold in self.holds], pa.string())
        return shared_names([meters_of(self._daily_rows), held, self.silent_gauges, *named])[0]

    @cached_property
    def roster(self) -> Roster:
        return survey_of(self.daily).roster

    @property
    def has_figures(self) -> bool:
        return not self.span.empty and len(self.meters) > 0

    @cached_property
    def days(self) -> TierGrids:
        return TierGrids(self, "day", self._daily_rows)

    def read_hours(self) -> TierGrids:
        rows = self._read(self.daily.hourly)
        # Hours are built before their day, so they may know a meter that no day has yet.
        return TierGrids(self, "hour", rows.filter(pc.is_in(rows["key"], self.meters)))

    def statement(self, counter: str = "") -> pa.Table:
        """Return the statement, rounded for this counter or else the first, so that its figures add up."""
        decimals = labels.decimals(self.daily, counter or self.counters[0]) if self.counters else 0
        if decimals not in self._statements:
            self._statements[decimals] = statement(
                self.daily, self.span, self.keys, decimals=decimals, ledger=self.ledger
            )
        return self._statements[decimals]

    @cached_property
    def moved(self) -> pa.Table:
        """Return the statement rows that differ from their invoice, including those of months before the report's."""
        ledger = self.ledger
        earlier = [month for month in ledger.closed if month.start < self.asked.end]
        tables = [self.statement()[:0]]
        for month in earlier:
            moved = {key for name in self.counters for key in meters_of(ledger.moved(month, name)).to_pylist()}
            if keys := sorted(moved.intersection(self.keys or moved)):
                tables.append(statement(self.daily, month, keys, ledger=ledger))
        return concat(tables[1:] or tables)

    @cached_property
    def events(self) -> pa.Table:
        return meter_events(self.daily.hourly, self.span, self.keys, overlapping=True)

    @cached_property
    def restated(self) -> pa.Table:
        """Return the restatements of counters' sums."""
        rows = restated(self.daily, self.span, self.keys)
        sums = pa.array([f"{counter}_sum" for counter in self.counters], pa.string())
        return rows.filter(pc.is_in(rows["column"], sums)) if rows.num_rows else rows

    @cached_property
    def silent_gauges(self) -> pa.Array:
        """Return the meters that fell silent before the first day, if there are only gauges, and so no holds."""
        if self.counters or self.keys:
            return pa.array([], pa.string())
        return self.roster.keys.filter(self.roster.last_heard < self.span.start)

    @cached_property
    def supplies(self) -> np.ndarray:
        """Return for each meter whether it measures what goes into the network, which the others then use."""
        return pc.is_in(self.meters, pa.array(self.devices.supply_meters(), pa.string())).to_numpy(zero_copy_only=False)

    def places(self, keys: pa.Array | pa.ChunkedArray | Sequence[str]) -> np.ndarray:
        """Return the place of each key in `meters`, or -1 if it is not there."""
        names = keys.cast(pa.string()) if isinstance(keys, pa.Array | pa.ChunkedArray) else pa.array(keys, pa.string())
        return pc.index_in(names, self.meters).fill_null(-1).to_numpy().astype(np.int64)

    def clock_times(self, instants: np.ndarray) -> np.ndarray:
        """Return what the local clock showed at these instants, in milliseconds, as the page counts time."""
        instants = np.asarray(instants, np.int64)
        return wall_times(instants, self.project.calendar.zone) // _MILLISECOND if len(instants) else instants

    def show_times(self, instants: np.ndarray, unit: str = "m") -> list[str]:
        """Format instants as local times, to the month ("M"), the day ("D") or the minute ("m")."""
        times = self.clock_times(instants).astype("datetime64[ms]").astype(f"datetime64[{unit}]")
        distinct, places = np.unique(times, return_inverse=True)
        return np.array([text.replace("T", " ") for text in distinct.astype(str).tolist()], object)[places].tolist()

    def _read(self, tier: DailyStep | HourlyStep) -> pa.Table:
        columns = [f"{name}_{part}" for name in self.counters for part in self.counter_columns]
        columns += [f"{name}_{part}" for name in tier.config.gauges for part in ("mean", "weight")]
        columns += [gauge.count for gauge in tier.tier.gauges.values()]
        return stored(tier, self.span, self.keys, [*columns, "coverage", "reading_count"])

    def _find_readings_end(self) -> int | None:
        """Return the time of the latest reading. No meter is expected to have covered the time after it."""
        store, (raw, *_) = self.project.store, self.daily.hourly.scan.inputs
        latest = store.last(raw.name, self.project.lifetime(), _HAS_ROWS)
        return extent(store.read([latest], ["time"])).end - 1 if latest else None
