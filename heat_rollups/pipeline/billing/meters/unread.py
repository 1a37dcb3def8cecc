"""What silent meters have probably used since their last readings."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import concat, values
from heat_rollups.core.counters.thresholds import SHAPE_METERS
from heat_rollups.core.tiers.charges import places_in
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span, intersect_spans, join_spans
from heat_rollups.pipeline.billing.meters.lines import Lines
from heat_rollups.pipeline.billing.review import Hold
from heat_rollups.pipeline.billing.tiers import built_span
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.fleet_days import Heard

LEVEL_FROM = 14 * DAY  # before the last reading


class Unread:
    """A meter goes on using the share of the fleet's load that it had before it fell silent."""

    def __init__(self, daily: DailyStep, counter: str, heard: Heard, holds: Sequence[Hold]) -> None:
        self._daily, self._counter = daily, counter
        silences = defaultdict(list)
        for hold in holds:
            if hold.cause == "never_reported" or (hold.cause in ("silent", "no_value") and hold.counter):
                silences[hold.key].append(hold.span)
        keys = pa.array(silences, pa.string())
        place, days = pc.index_in(keys, heard.keys).fill_null(-1).to_numpy(), built_span(daily)
        read_at, due = (np.append(instants, days.start)[place] for instants in (heard.at, heard.due))
        # A hold may be about another counter, while this one is still read.
        since = dict(zip(silences, np.where(due < days.end, read_at, ALWAYS.end).tolist(), strict=True))
        since |= self._swaps(since)
        self._silent = Lines.listed(
            (key, *span)
            for key, spans in silences.items()
            for span in intersect_spans(join_spans(spans), [Span(since[key], ALWAYS.end)])
        )
        before = Lines(keys, read_at - LEVEL_FROM, read_at)
        self._load_until = self._fleet_load(Span(before.extent.start - DAY, self._silent.extent.end + DAY))
        self._level = self._levels(before)[pc.index_in(self._silent.keys, before.keys).to_numpy()]

    def until(self, lines: Lines, edge: np.ndarray) -> np.ndarray:
        """For each line, what was used from its start up to `edge`. NaN for a meter whose level is not known."""
        line, silence = lines.meet(self._silent)
        start = np.maximum(lines.start[line], self._silent.start[silence])
        end = np.maximum(start, np.minimum(edge[line], self._silent.end[silence]))
        used = self._level[silence] * (self._load_until(end) - self._load_until(start))
        return np.bincount(line, used, lines.size).astype(float)

    def _swaps(self, since: dict[str, int]) -> dict[str, int]:
        """A swap with `old_close` counts the energy up to it. Without `new_open`, the meter was taken out."""
        field = self._daily.config.counters[self._counter].field
        return {
            each.key: ALWAYS.end if each.new_open is None else each.start
            for each in sorted(self._daily.hourly.scan.corrections(), key=lambda each: each.start)
            if each.field == field and each.old_close is not None and each.start >= since.get(each.key, ALWAYS.end)
        }

    def _fleet_load(self, span: Span) -> Callable[[np.ndarray], np.ndarray]:
        """The load summed up to any instant. Without a fleet to follow, it is a straight line."""
        hourly = self._daily.hourly
        span = span if self._silent.size else Span(0, HOUR)
        shape = hourly.shape.read_shape(hourly.project.store, self._counter, [span])
        load = np.where(shape.meters >= SHAPE_METERS, shape.load * np.cumprod(np.nan_to_num(shape.link, nan=1)), np.nan)
        known = np.flatnonzero(~np.isnan(load))
        follows_fleet = hourly.config.gaps == "fleet" and load[known].any()
        load = np.interp(np.arange(len(load)), known, load[known]) if follows_fleet else np.ones(len(load))
        summed = np.append(0, np.cumsum(load))
        return lambda time: np.interp((time - shape.start) / HOUR, np.arange(len(summed)), summed)

    def _levels(self, before: Lines) -> np.ndarray:
        """Each meter's measured use in its line, for each unit of the fleet's load in the time that it covered."""
        daily, store = self._daily, self._daily.project.store
        names = [f"{self._counter}_{part}" for part in ("sum", "estimated", "doubted")]
        names.append(daily.tier.coverage(self._counter))
        spans = join_spans(
            daily.project.calendar.cover("day", span) for span in join_spans(map(Span, before.start, before.end))
        )
        pieces = (piece for span in spans for piece in store.scan(daily.name, span, ["time", "key", *names]))
        days: pa.Table = concat([piece.filter(places_in(piece, before.keys) < before.size) for piece in pieces])
        line, day = before.meet(Lines.of_rows(days))
        total, estimated, doubted, coverage = (values(days, name)[day] for name in names)
        start = values(days, "time")[day]
        load = coverage * (self._load_until(start + DAY) - self._load_until(start))
        measured = np.isnan(doubted) & ~np.isnan(total)
        used, load = (np.bincount(line[measured], each[measured], before.size) for each in (total - estimated, load))
        return used / np.where(load > 0, load, np.nan)
