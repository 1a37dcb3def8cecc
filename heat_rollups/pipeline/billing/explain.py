"""This module explains how one meter's day or month came to its figure, for a customer who disputes it."""

from collections.abc import Iterator
from functools import partial
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.tables import values, with_keys
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.readings.validity import valid_only
from heat_rollups.core.tiers.columns import merge_windows
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, SECOND, Span
from heat_rollups.core.words import counted, decimals_for, quantity
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.current import make_current
from heat_rollups.pipeline.billing.holds import holds
from heat_rollups.pipeline.billing.invoices import invoices
from heat_rollups.pipeline.billing.statement import statement
from heat_rollups.pipeline.billing.wording import amount, exact_time
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.intake.imports import recorded_imports
from heat_rollups.pipeline.intake.land import stored_log
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.steps import restatements
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import month_name
from heat_rollups.pipeline.steps.events import KINDS, LASTING, meter_events

Sections = dict[str, list[str]]  # lines, by their heading


def explain(daily: DailyStep, key: str, day: Span) -> Sections:
    """Return the explanation of a meter's `day`, which may also be a month. Sections without lines are left out."""
    project, unsure = daily.project, make_current(daily)
    is_month = day.end - day.start > 2 * DAY
    ends = [f"{counter}_{end}" for counter in daily.tier.counters for end in ("since", "until")]
    rows = unsure.mark(stored(daily, day, [key], [*daily.tier.stored(), *ends]))
    rows = merge_windows(rows, daily.tier, project.calendar.edges("day", day), np.array(day)).to_pylist()
    window, name = ("month", f"in {month_name(daily, day)}") if is_month else ("day", f"on {project.show_span(day)}")
    held = [
        f"Held from {exact_time(project, hold.since)} to {exact_time(project, hold.until)}: {hold.reason}"
        for hold in holds(daily, day, [key])
    ]
    if not rows and not held:
        raise UserError(
            f"{key} has no figure for {name.partition(' ')[2]}. Check the key's spelling and letter case; "
            "`heat-rollups status` shows what has been built"
        )
    row = rows[0] if rows else {"final": False, "reading_count": 0}
    state = "final" if row["final"] and not held else "not final"
    waits = [] if row["final"] or held else ["The day waits for the meter's next reading"]
    if is_month and (own := statement(daily, day, [key]).to_pylist()):
        state, waits = own[0]["status"], [own[0]["reason"]] if own[0]["reason"] and not held else []
    sections = {f"{key} {name}": [f"{counted(row['reading_count'], 'reading')}; {state}", *held, *waits]}
    for counter in daily.tier.counters:
        sections |= _CounterDay(daily, key, day, counter, row).sections(window)
    sections["Invoices"] = list(_invoiced(daily, key, day)) if is_month else []
    return {heading: lines for heading, lines in sections.items() if lines}


def _invoiced(daily: DailyStep, key: str, month: Span) -> Iterator[str]:
    """Yield a sentence for each invoice line, of any close, that is for days of this month."""
    for line in invoices(daily, Span(month.start, ALWAYS.end), [key]).to_pylist():
        if daily.project.calendar.midnight(line["from"]) in range(*month):
            amounts = (quantity(line[f"{name}_to_invoice"], each.unit) for name, each in daily.config.counters.items())
            days, kind = f"{line['from']} to {line['to']}", "a correction of " * (line["kind"] == "correction")
            customer = line["customer"] or "no customer"
            yield f"With {line['time']:%Y-%m}: {kind}{', '.join(amounts)} for {days}, {line['basis']}, to {customer}"


class _CounterDay:
    def __init__(self, daily: DailyStep, key: str, day: Span, counter: str, row: dict[str, Any]) -> None:
        self.daily, self.project, self.key, self.day, self.name = daily, daily.project, key, day, counter
        self.counter = daily.config.counters[counter]
        raw = daily.hourly.scan.inputs[0]
        assert isinstance(raw, RawStep)
        self.raw = raw
        self.figures = {
            part: np.nan if (figure := row.get(f"{counter}_{part}")) is None else figure
            for part in ("sum", "open", "close", "step", "estimated", "since", "until")
        }
        events = meter_events(daily.hourly, day, [key], overlapping=True).to_pylist()
        self.events = [event for event in events if event["counter"] == counter]
        corrections = daily.hourly.scan.corrections()
        self.corrections = [each for each in corrections if each.key == key and each.field in ("", self.counter.field)]
        self.files = {each.entry.number: each.entry.name for each in recorded_imports(self.project.store, [self.raw])}

    def sections(self, window: str) -> Sections:
        return {
            f"The readings of {self.name} around the {window}'s start": list(self._bracket(self.day.start)),
            f"The readings of {self.name} around its end": list(self._bracket(self.day.end)),
            f"What was ignored or estimated in {self.name}": [self._event(event) for event in self.events],
            f"Corrections of {self.name}": list(dict.fromkeys(self._corrections())),
            f"Restatements of {self.name}": list(self._restatements()),
            f"The sum of {self.name}": list(self._sum(window)),
        }

    def _around(self, edge: int) -> tuple[int | None, int | None]:
        """Return the times of the accepted readings on either side of an edge, or the ends of an event across it."""
        across = [each for each in self.events if each["since"] < edge < each["until"] and each["kind"] not in LASTING]
        before = across[0]["since"] if across else self._nearest(edge, backward=True)
        return before, across[0]["until"] if across else edge if before == edge else self._nearest(edge, backward=False)

    def _bracket(self, edge: int) -> Iterator[str]:
        if edge < self.raw.expired_until(self.project.store):
            yield "They have expired"
            return
        before, after = self._around(edge)
        if before is None:
            yield "There is none before"
        for time in dict.fromkeys(time for time in (before, after) if time is not None):
            yield f"{exact_time(self.project, time)}: {self._deliveries(time)}"
        if after is None:
            yield "There is none after"

    def _origin(self, edge: int, end: str) -> str:
        """Say where the register at an edge came from. `end` names the figure with its time, "since" or "until"."""
        if abs(self.figures[end] - edge) >= SECOND:
            return f"read at {exact_time(self.project, int(self.figures[end]))}"
        if edge < self.raw.expired_until(self.project.store):
            return "from readings that have expired"
        return "read" if self._around(edge)[0] == edge else "worked out from the readings on either side"

    def _nearest(self, edge: int, *, backward: bool) -> int | None:
        store, order = self.project.store, -1 if backward else 1
        voids = [each.span for each in self.corrections if each.kind in ("void", "inactive")]
        for span in self._searched(edge, backward=backward):
            for hour in store.partitions(self.raw.name, span)[::order]:
                readings = with_keys(store.read([hour], ["time", "key", self.counter.field]), [self.key])
                time = values(readings, "time")
                fits = (valid_only(values(readings, self.counter.field), self.counter) >= 0) & (
                    order * time >= order * edge
                )
                for void in voids:
                    fits &= (time < void.start) | (time >= void.end)
                if fits.any():
                    return int(time[fits][::order][0])
        return None

    def _searched(self, edge: int, *, backward: bool) -> Iterator[Span]:
        """Yield where to look for a reading: the day beside the edge, then only days with one, as raw is large."""
        yield Span(edge - DAY, edge + HOUR) if backward else Span(edge, edge + DAY)
        further = Span(ALWAYS.start, edge - DAY) if backward else Span(edge + DAY, ALWAYS.end)
        columns = ["reading_count", f"{self.name}_close"]
        days = stored(self.daily, further, [self.key], columns)
        read = values(days, "time")[(values(days, columns[0]) > 0) & ~np.isnan(values(days, columns[1]))]
        for start in (read[::-1] if backward else read).tolist():
            yield self.project.calendar.cover("day", Span(start, start + 1))
        if not backward and (last := self.project.store.last(self.daily.name)):
            yield Span(last.end, ALWAYS.end)

    def _deliveries(self, time: int) -> str:
        """Describe the value that counts at this time, and every other that was delivered for the same reading."""
        field, hour = self.counter.field, Span(time, time + 1)

        def own(readings: pa.Table) -> pa.Table:
            return with_keys(readings.filter(values(readings, "time") == time), [self.key])

        store = self.project.store
        current = values(own(store.read(store.partitions(self.raw.name, hour), ["time", "key", field])), field)
        log, origins = own(stored_log(self.raw, hour)), dict[float, dict[str, None]]()
        for value, number in zip(values(log, field).tolist(), values(log, "delivery").tolist(), strict=True):
            origins.setdefault(value, {})["the source" if number < 0 else self.files.get(number, "a file")] = None
        told = {
            value: f"{amount(value)}, from {' and '.join(names)}"
            for value, names in origins.items()
            if not isnan(value)
        }
        counts = [told.pop(value) for value in current.tolist() if value in told] or ["no value"]
        return "; it replaces ".join([*counts, *told.values()])

    def _event(self, event: dict[str, Any]) -> str:
        when = " to ".join(exact_time(self.project, event[edge]) for edge in ("since", "until"))
        details = []
        if event["kind"] in ("glitch", "held", "unusable") and event["readings"]:
            shown = "" if isnan(event["after"]) else f", the first {amount(event['after'])}"
            details.append(counted(event["readings"], "reading") + shown)
        if event["kind"] not in LASTING and event["close"] is not None:
            details.append(f"the register went from {amount(event['before'])} to {amount(event['close'])}")
            details.append(f"{quantity(event['counted'], self.counter.unit)} is counted")
        details += [f"ruled `{event['ruled']}`"] if event["ruled"] else []
        return "; ".join([f"{when}: {KINDS.get(event['kind'], event['kind'])}", *details])

    def _corrections(self) -> Iterator[str]:
        """Yield a line for each correction that touches the day, or an event that reaches into it."""
        start = min([self.day.start, *(event["since"] for event in self.events)])
        end = max([self.day.end, *(event["until"] for event in self.events)])
        for each in self.corrections:
            is_its_own = each.field or each.kind != "swap" or self.name != self.daily.tier.counters[0]
            if is_its_own and each.start <= end and each.end > start:
                yield self._correction(each)

    def _correction(self, correction: Correction) -> str:
        start, end = correction.span
        times = [f"from {exact_time(self.project, start)}"] if start > ALWAYS.start else []
        times += [f"to {exact_time(self.project, end)}"] if end < ALWAYS.end else []
        when = f"at {exact_time(self.project, start)}" if end == start + 1 else " ".join(times)
        given = {name: getattr(correction, name) for name in ("old_close", "new_open", "value")}
        numbers = (f"{name} {amount(number)}" for name, number in given.items() if number is not None)
        return ", ".join([f"{correction.kind} {when}", *numbers])

    def _restatements(self) -> Iterator[str]:
        log = stored(self.daily, self.day, [self.key], restatements.COLUMNS, restatements.log_name(self.daily))
        for entry in sorted(log.to_pylist(), key=lambda entry: entry["restated_at"]):
            if entry["column"] == f"{self.name}_sum":
                decimals = decimals_for(entry["new"] - entry["old"])
                old, new = (quantity(entry[which], self.counter.unit, decimals=decimals) for which in ("old", "new"))
                was = "final" if entry["was_final"] else "not final"
                cause = entry.get("cause") or restatements.CAUSE_UNKNOWN
                yield f"{self.project.show(entry['restated_at'])}: from {old} ({was}) to {new}; cause: {cause}"

    def _sum(self, window: str) -> Iterator[str]:
        total, opening, closing, step, estimated, *_ = self.figures.values()
        unit, show = self.counter.unit, partial(quantity, decimals=decimals_for(total or 1))
        if isnan(total):
            yield f"Nothing is counted, since no step between two accepted readings reaches into the {window}"
            return
        if not isnan(opening):
            yield f"  {show(closing)}, the register at the close, {self._origin(self.day.end, 'until')}"
            yield f"- {show(opening)}, the register at the opening, {self._origin(self.day.start, 'since')}"
        if show(step) != "0" and not isnan(step):
            yield f"{'+' if step > 0 else '-'} {show(abs(step))} for the steps and corrections above"
        yield f"= {show(total, unit)}" + (
            f", of which {quantity(estimated, unit)} is estimated" if estimated > 0 else ""
        )
