"""This module compares a bill with the same days a year before, corrected for the weather, and with like meters."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.arrays.tables import texts, values
from heat_rollups.core.tiers.charges import places_in
from heat_rollups.core.time.spans import Span
from heat_rollups.core.units import convert
from heat_rollups.pipeline.billing.holds import held_lines, holds
from heat_rollups.pipeline.billing.tenancies import read_tenancies
from heat_rollups.pipeline.billing.tiers import Precision
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.project.devices import load_devices_as_text
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.load import read_degree_days
from heat_rollups.pipeline.steps.survey import survey_of

_FEWEST_LIKE = 5  # meters, so that a median tells of nobody in particular
_KNOWN_WEATHER = 0.9  # the share of days that must have a temperature; the others are taken to be like them
_HEATED = 1.0  # degree days a day; in milder weather they say nothing about the use


def with_comparison(rows: pa.Table, daily: DailyStep, precision: Precision, like: str | None) -> pa.Table:
    """Return the rows of a monthly statement or of invoices with the comparisons for the first counter."""
    comparison, counter = _Comparison(daily, like), next(iter(daily.tier.counters), "")
    names = [f"{counter}_last_year", "degree_days", "degree_days_last_year"]
    names += [f"{counter}_corrected_change", f"{counter}_of_like_meters"]
    figures, months = np.full((len(names), rows.num_rows), np.nan), rows["time"].cast(pa.int64()).to_numpy()
    is_own = texts(rows, "kind").fill_null("own").to_numpy(zero_copy_only=False) == "own"
    for start in np.unique(months).tolist() if counter else ():
        chosen = np.flatnonzero((months == start) & is_own)
        figures[:, chosen] = comparison.of(
            rows.take(chosen), daily.project.calendar.cover("month", Span(start, start + 1))
        )
    figures[[0, -1]] = convert(figures[[0, -1]], *precision.units[counter]) if counter else np.nan
    for name, figure in zip(names, figures, strict=True):
        rows = rows.append_column(name, pa.array(figure))
    return rows


class _Month:
    """This class gives every meter's use, and the degree days, between any two days of one month."""

    def __init__(self, daily: DailyStep, month: Span, keys: pa.Array) -> None:
        project, name = daily.project, f"{daily.tier.counters[0]}_sum"
        self.edges = project.calendar.edges("day", month)
        rows, use = stored(daily, month, (), [name, "final"]), np.full((len(self.edges) - 1, len(keys) + 1), np.nan)
        is_sure = values(rows, "final") == 1
        is_sure[held_lines(holds(daily, month)).meet(Lines.of_rows(rows))[1]] = False
        use[np.searchsorted(self.edges, values(rows, "time")), places_in(rows, keys)] = np.where(
            is_sure, values(rows, name), np.nan
        )
        self._used, self._unknown = (
            np.cumsum(np.pad(x, ((1, 0), (0, 0))), 0) for x in (np.nan_to_num(use), np.isnan(use))
        )
        degrees = read_degree_days(project.store, project.config.weather, self.edges)
        self._degrees, self._with_weather = (
            np.append(0, np.cumsum(x)) for x in (np.nan_to_num(degrees), ~np.isnan(degrees))
        )

    def use(self, first: np.ndarray, end: np.ndarray, meter: np.ndarray) -> np.ndarray:
        """Return each meter's use from day `first` up to day `end`, or NaN unless all those days are final."""
        is_known = (self._unknown[end, meter] == self._unknown[first, meter]) & (first < end)
        return np.where(is_known, self._used[end, meter] - self._used[first, meter], np.nan)

    def degree_days(self, first: np.ndarray, end: np.ndarray) -> np.ndarray:
        known = self._with_weather[end] - self._with_weather[first]
        known = np.where((known >= _KNOWN_WEATHER * (end - first)) & (known > 0), known, np.nan)
        return (self._degrees[end] - self._degrees[first]) * (end - first) / known


class _Comparison:
    def __init__(self, daily: DailyStep, like: str | None) -> None:
        self.daily, self.keys, self.tenancies = daily, survey_of(daily).roster.keys, read_tenancies(daily)
        devices = load_devices_as_text(daily.project.root, daily.measurement, daily.key_column)
        labels, supply = devices.column(devices.named(like)) if like else {}, set(devices.supply_meters())
        own = [None if key in supply else labels.get(key) if like else "" for key in self.keys.to_pylist()]
        self.kinds = pa.array([*own, None], pa.string())  # the last is for a meter that has no days

    def of(self, rows: pa.Table, month: Span) -> list[np.ndarray]:
        """Return the five comparisons for rows of one month, in the order of `with_comparison`'s columns."""
        calendar, keys = self.daily.project.calendar, texts(rows, self.daily.key_column)
        first_day = calendar.local(month.start).date()
        earlier = calendar.midnight(first_day.replace(year=first_day.year - 1))
        now, then = (
            _Month(self.daily, calendar.cover("month", Span(x, x + 1)), self.keys) for x in (month.start, earlier)
        )
        first, end = np.zeros(len(keys), int), np.full(len(keys), len(now.edges) - 1)
        if "kind" in rows.column_names:
            first, end = pc.day(rows["from"]).to_numpy() - 1, pc.day(rows["to"]).to_numpy()
        last_days = len(then.edges) - 1  # February may differ
        first_then, end_then = (
            first.clip(max=last_days),
            np.where(end == len(now.edges) - 1, last_days, end.clip(max=last_days)),
        )
        meter = pc.index_in(keys, self.keys).fill_null(len(self.keys)).to_numpy()
        days = [Lines(keys, x.edges[a], x.edges[b]) for x, a, b in ((now, first, end), (then, first_then, end_then))]
        last_year = np.where(self._has_one_customer(*days), then.use(first_then, end_then, meter), np.nan)
        degrees, degrees_then = now.degree_days(first, end), then.degree_days(first_then, end_then)
        can_correct = (np.minimum(degrees, degrees_then) >= _HEATED * (end - first)) & (last_year > 0)
        expected = np.where(can_correct, last_year * degrees, np.nan) / np.where(can_correct, degrees_then, np.nan)
        change = now.use(first, end, meter) / expected - 1
        return [last_year, degrees, degrees_then, change, self._medians(now, first, end, meter)]

    def _has_one_customer(self, *periods: Lines) -> np.ndarray:
        """Return for each line whether the same customer had the meter through both periods."""
        if not self.tenancies:
            return np.ones(periods[0].size, bool)
        found = []
        for lines in periods:
            parts = self.tenancies.within(lines.extent, pc.unique(lines.keys))
            line, part = lines.meet(parts.lines)
            found.append(pa.table({"line": line, "customer": parts.customers.take(part)}))
        counts = pa.concat_tables(found).group_by("line").aggregate([("customer", "count_distinct")])
        return np.isin(
            np.arange(periods[0].size), values(counts, "line")[values(counts, "customer_count_distinct") == 1]
        )

    def _medians(self, month: _Month, first: np.ndarray, end: np.ndarray, meter: np.ndarray) -> np.ndarray:
        medians, everyone = np.full(len(meter), np.nan), np.arange(len(self.keys) + 1)
        kind = self.kinds.dictionary_encode().indices.fill_null(-1).to_numpy()
        for days in np.unique(np.column_stack([first, end]), axis=0):
            use = month.use(days[:1], days[1:], everyone)
            known = np.flatnonzero(~np.isnan(use) & (kind >= 0))
            ordered = use[known[np.lexsort((use[known], kind[known]))]]
            edges = np.searchsorted(np.sort(kind[known]), np.arange(kind.max() + 2))
            lines = np.flatnonzero((first == days[0]) & (end == days[1]) & (kind[meter] >= 0))
            lines = lines[np.diff(edges)[kind[meter[lines]]] >= _FEWEST_LIKE]
            both = edges[kind[meter[lines]]] + edges[kind[meter[lines]] + 1]
            medians[lines] = (ordered[(both - 1) // 2] + ordered[both // 2]) / 2
        return medians
