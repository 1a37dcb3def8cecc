"""Each meter's figures for any stretch of days, whether they are final, and if not, why."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import concat, key_codes, shared_names
from heat_rollups.core.tiers.charges import meters_of
from heat_rollups.core.tiers.columns import merge_windows
from heat_rollups.core.tiers.rounding import rounded_advance
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.core.units import convert
from heat_rollups.pipeline.billing.meters.lines import Columns, Lines, numbered_keys, rekeyed, spread_rows
from heat_rollups.pipeline.billing.meters.service import Service
from heat_rollups.pipeline.billing.meters.unread import Unread
from heat_rollups.pipeline.billing.review import EVERY_METER, REASONS, Hold, holds
from heat_rollups.pipeline.billing.tiers import Precision, built_span, tier_pieces
from heat_rollups.pipeline.engine.stored import stored_pieces
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import unsettled_days
from heat_rollups.pipeline.steps.fleet_days import Heard, heard_by_counter, last_heard

NO_READINGS = "there are no readings for this time"
_NOT_BUILT = "not all of these days are over and built yet"
_AWAITED = "the meter's next reading has not come yet"


class Meters:
    """What is known of the meters in `span`: all of them, or these `keys`."""

    def __init__(self, daily: DailyStep, span: Span, keys: Sequence[str], precision: Precision) -> None:
        self.daily, self.span, self.keys, self.precision = daily, span, keys, precision
        self.project, self.service = daily.project, Service(daily)
        # Asked before any day is read, so that a repair that lands in between cannot make old figures look final.
        self._unsettled = unsettled_days(self.project.store, daily, span)
        self._heard_by_counter = heard_by_counter(daily)
        self.holds = holds(daily, span, keys, self._heard_by_counter)
        self._own_holds = [hold for hold in self.holds if hold.key != EVERY_METER]
        self.held = Lines.listed((hold.key, hold.since, hold.until) for hold in self._own_holds)

    def listed(self, span: Span, *others: pa.Array) -> pa.Array:
        """The keys that have a row in a statement for `span`, with `others`, sorted."""
        found = [meters_of(piece) for piece in stored_pieces(self.daily, span, self.keys, [])]
        found += [lines.keys.filter(lines.touch([span])) for lines in self.expected]
        return self._chosen(shared_names([*found, *others])[0])

    def figures(self, lines: Lines) -> Columns:
        """For each line the daily tier's stored columns, its number of `days`, and the `reason` if it is not final."""
        columns = self._merged(lines)
        reason = self._reasons(lines, columns)
        for counter in self.daily.tier.counters:
            columns[f"{counter}_doubted"] = np.nan_to_num(columns[f"{counter}_doubted"])
            columns[f"{counter}_unread"] = self.unread(lines, counter)
        return columns | {"reason": reason, "final": reason == ""}

    @property
    def expected(self) -> tuple[Lines, ...]:
        """Where meters are in service, whether or not they have days."""
        return self.held, self._unheard, self._declared

    @cached_property
    def _heard(self) -> Heard:
        return next(iter(self._heard_by_counter.values()), None) or last_heard(self.daily, "")

    @cached_property
    def _declared(self) -> Lines:
        """From each `active_from` to the meter's last reading."""
        heard, start = self._heard, self.service.of(self._heard.keys).start
        lines = Lines(heard.keys, np.maximum(start, self.project.lifetime().start), heard.at)
        return lines.take(np.flatnonzero(start > ALWAYS.start))

    @cached_property
    def _unheard(self) -> Lines:
        """From each meter's last reading until it is retired."""
        heard = self._heard
        end = self.service.of(heard.keys).end
        chosen = pc.is_in(heard.keys, self._chosen(heard.keys)).to_numpy(zero_copy_only=False)
        return Lines(heard.keys, heard.at, end).take(np.flatnonzero(chosen & (heard.at < end)))

    @cached_property
    def awaited(self) -> Lines:
        """The part of `_unheard` for which a reading can still come."""
        return self._unheard.take(np.flatnonzero(self._unheard.end > built_span(self.daily).end))

    def _chosen(self, keys: pa.Array) -> pa.Array:
        return keys.filter(pc.is_in(keys, pa.array(self.keys, pa.string()))) if self.keys else keys

    def _merged(self, lines: Lines) -> Columns:
        """A month at a time, so that a long line needs no more memory than a short one."""
        tier, calendar, extent = self.daily.tier, self.project.calendar, lines.extent
        built = calendar.cover("month", built_span(self.daily).clip(extent))
        edges = np.clip(calendar.edges("month", built), *extent)
        months, days = [], np.zeros(lines.size, np.int64)
        for month in list(map(Span, edges.tolist(), edges[1:].tolist())) or [Span(0, 0)]:
            rows = concat(list(tier_pieces(self.daily, month, self.keys, self.precision)))
            line, row = lines.meet(Lines.of_rows(rows))
            days += np.bincount(line, minlength=lines.size)
            is_each_once = np.array_equal(row, np.arange(rows.num_rows))
            rows = rekeyed(rows if is_each_once else rows.take(row), numbered_keys(line, lines.size))
            months.append(merge_windows(rows, tier, calendar.edges("day", month), np.array(month)))
        merged = merge_windows(concat(months), tier, edges, edges[[0, -1]]) if len(months) > 1 else months[0]
        columns = spread_rows(merged, key_codes(merged)[0], lines.size) | {"days": days}
        for name in map(tier.coverage, tier.counters):
            columns[name] = np.nan_to_num(columns[name]) * ((edges[-1] - edges[0]) / (lines.end - lines.start))
        return columns

    def _reasons(self, lines: Lines, merged: Columns) -> np.ndarray:
        """Empty for a line that is final. A later reason here says more than an earlier one, and replaces it."""
        reason = np.full(lines.size, "", object)
        reason[(merged["days"] > 0) & ~merged["final"]] = _AWAITED
        for expected, why in ((self._declared, REASONS["not_begun"]), (self.awaited, _AWAITED)):
            line = lines.meet(expected)[0]
            reason[line[merged["days"][line] == 0]] = why
        reason[lines.touch(self._unsettled)] = _NOT_BUILT
        line, place = lines.meet(self.held)
        reason[line[::-1]] = self._hold_texts[place[::-1]]
        for hold in (hold for hold in self.holds if hold.key == EVERY_METER):
            reason[lines.touch([hold.span])] = hold.reason
        return reason

    @cached_property
    def _hold_texts(self) -> np.ndarray:
        def text(hold: Hold) -> str:
            return f"{hold.reason} (from {self.project.show(hold.since)})" if hold.counter else hold.reason

        return np.array(list(map(text, self._own_holds)), object)

    @cached_property
    def _unread(self) -> dict[str, Unread]:
        return {
            counter: Unread(self.daily, counter, heard, self._own_holds)
            for counter, heard in self._heard_by_counter.items()
        }

    def unread(self, lines: Lines, counter: str) -> np.ndarray:
        """What silent meters probably used. It is rounded from the month's start on, so that periods add up."""
        months = self.project.calendar.edges("month", lines.extent)
        from_month = lines._replace(start=months[np.searchsorted(months, lines.start, "right") - 1])
        unread, units = self._unread[counter], self.precision.units[counter]
        start, end = (convert(unread.until(from_month, edge), *units) for edge in (lines.start, lines.end))
        decimals = self.precision.decimals
        return end - start if decimals is None else rounded_advance(start, end, decimals)
