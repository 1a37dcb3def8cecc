"""This module gives each meter's figures for any stretch of days, and says why any of them is not final."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.lines import Columns, Lines, numbered_keys, rekeyed, spread_rows
from heat_rollups.core.arrays.tables import concat, key_codes, shared_names
from heat_rollups.core.tiers.charges import meters_of
from heat_rollups.core.tiers.columns import merge_windows
from heat_rollups.core.tiers.rounding import rounded_advance
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.core.units import convert
from heat_rollups.pipeline.billing.holds import EVERY_METER, REASONS, Hold, Holds, held_lines
from heat_rollups.pipeline.billing.tiers import Precision, built_span, tier_pieces
from heat_rollups.pipeline.engine.stored import stored_pieces
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import unsettled_days

NO_READINGS = "there are no readings for this time"
_NOT_BUILT = "not all of these days are over and built yet"
_AWAITED = "the meter's next reading has not come yet"


class Meters:
    """This class gives the figures and holds in `span` of the meters in `keys`, or of all if `keys` is empty."""

    def __init__(self, daily: DailyStep, span: Span, keys: Sequence[str], precision: Precision) -> None:
        self.daily, self.span, self.keys, self.precision = daily, span, keys, precision
        self.project = daily.project
        # Asked before any day is read, so that a repair that lands in between cannot make old figures look final.
        self._unsettled = unsettled_days(self.project.store, daily, span)
        self._table = Holds(daily, span, keys)
        self.holds, self.service = self._table.rows, self._table.service
        self.held = held_lines(self.holds)

    def listed(self, span: Span, *others: pa.Array) -> pa.Array:
        """Return, sorted, the keys that have a row in a statement for `span`, together with those in `others`."""
        found = [meters_of(piece) for piece in stored_pieces(self.daily, span, self.keys, [])]
        found += [lines.keys.filter(lines.touch([span])) for lines in self.expected]
        return self._chosen(shared_names([*found, *others])[0])

    def figures(self, lines: Lines) -> Columns:
        """Return each line's daily columns merged, its count of `days`, `is_estimated`, and any `reason`."""
        columns = self._merged(lines)
        reason = self._reasons(lines, columns)
        for counter in self.daily.tier.counters:
            columns[f"{counter}_doubted"] = np.nan_to_num(columns[f"{counter}_doubted"])
            columns |= self.not_shown(lines, counter)
        guessed = [columns[f"{counter}_guessed"] > 0 for counter in self.daily.tier.counters]
        is_estimated = np.any(guessed, axis=0) if guessed else np.zeros(lines.size, bool)
        return columns | {"reason": reason, "final": reason == "", "is_estimated": is_estimated}

    @property
    def expected(self) -> tuple[Lines, ...]:
        """Return the times in which a meter belongs on a statement even if it has no daily rows."""
        return self.held, self._unheard, self._declared

    @cached_property
    def _last_read(self) -> Lines:
        """Return a line for each meter from its last reading to the end of its service."""
        roster = self._table.roster
        ends = [roster.ends(counter).until for counter in self.daily.tier.counters[:1]]
        read_at = np.where(ends[0] > ALWAYS.start, ends[0], roster.first_heard) if ends else roster.last_heard
        known = np.flatnonzero(np.abs(read_at) < ALWAYS.end)
        return Lines(roster.keys, read_at, self.service.of(roster.keys).end).take(known)

    @cached_property
    def _declared(self) -> Lines:
        """Return a line for each meter that has an `active_from`, from then to its last reading."""
        keys, read_at, _ = self._last_read
        start = self.service.of(keys).start
        lines = Lines(keys, np.maximum(start, self.project.lifetime().start), read_at)
        return lines.take(np.flatnonzero(start > ALWAYS.start))

    @cached_property
    def _unheard(self) -> Lines:
        return self._last_read.take(np.flatnonzero(self._last_read.start < self._last_read.end))

    @cached_property
    def awaited(self) -> Lines:
        """Return the time after the last reading of each meter that is still in service, and so may yet report."""
        return self._unheard.take(np.flatnonzero(self._unheard.end > built_span(self.daily).end))

    def _chosen(self, keys: pa.Array) -> pa.Array:
        return keys.filter(pc.is_in(keys, pa.array(self.keys, pa.string()))) if self.keys else keys

    def _merged(self, lines: Lines) -> Columns:
        """Merge each line's days, a month at a time, so that a long line needs no more memory than a short one."""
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
        """Return why each line is not final, or "" if it is. Later reasons here say more, and replace earlier ones."""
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

        own = (hold for hold in self.holds if hold.key != EVERY_METER)
        return np.array([each for hold in own for each in [text(hold)] * len(hold.spans)], object)

    def not_shown(self, lines: Lines, counter: str) -> Columns:
        """Return for each line what its meter has probably used since its last reading, and lacks in a shortfall."""
        unread = self._unread[counter]
        return {
            f"{counter}_unread": self._expected(lines, counter, unread, np.ones(unread.size)),
            f"{counter}_shortfall": self._expected(lines, counter, *self._table.survey.shortfalls(counter)),
        }

    def _expected(self, lines: Lines, counter: str, unread: Lines, share: np.ndarray) -> np.ndarray:
        """Return for each line this `share` of the expected use in `unread`, rounded so that periods add up."""
        months = self.project.calendar.edges("month", lines.extent)
        from_month = lines._replace(start=months[np.searchsorted(months, lines.start, "right") - 1])
        line, part = from_month.meet(unread)

        def until(edge: np.ndarray) -> np.ndarray:
            start = np.maximum(from_month.start[line], unread.start[part])
            inside = Lines(unread.keys.take(part), start, np.maximum(start, np.minimum(edge[line], unread.end[part])))
            used = share[part] * self._table.survey.expected(inside, counter)
            return convert(np.bincount(line, used, lines.size).astype(float), *self.precision.units[counter])

        start, end, decimals = until(lines.start), until(lines.end), self.precision.decimals
        return end - start if decimals is None else rounded_advance(start, end, decimals)

    @cached_property
    def _unread(self) -> dict[str, Lines]:
        return {counter: self._table.unread(counter) for counter in self.daily.tier.counters}
