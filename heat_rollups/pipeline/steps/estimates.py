"""This module gives each `estimate` line without a value the model's, as an estimate for each of its days."""

import numpy as np

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.readings.corrections import Correction, changed_spans
from heat_rollups.core.time.spans import Span
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.corrections import Modelled, adopted_corrections
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.steps.survey import survey_of
from heat_rollups.store.edit import Edit
from heat_rollups.store.view import View

_DIGITS = 3  # more would only follow the noise of late readings


def value_estimates(raw: RawStep, daily: Step) -> None:
    """Store what the model says now, and mark stale what that changes."""

    def keep(edit: Edit) -> None:
        old, new = _stored(edit, daily), _modelled(daily)
        edit.keep(Modelled(corrections=new), daily.measurement)
        raw.invalidate(edit, changed_spans(old, new))

    if not daily.project.store.read_only and has_unvalued_estimates(daily):
        daily.project.store.change(keep)


def has_unvalued_estimates(daily: Step) -> bool:
    """Return whether the model's values differ from those in force, as after a new line, day or late reading."""
    return _modelled(daily) != _stored(daily.project.store, daily)


def estimates_beyond_the_model(daily: Step) -> list[Correction]:
    """Return the lines on built days whose meter the model knows nothing of."""
    store, known = daily.project.store, {day.key for day in _modelled(daily)}
    lines = (each for each in adopted_corrections(store, daily.measurement) if each.is_for_the_model)
    return [line for line in lines if line.key not in known and store.first(daily.name, line.span)]


def _stored(view: View, daily: Step) -> list[Correction]:
    found = view.get(Modelled, daily.measurement)
    return found.corrections if found else []


def _modelled(daily: Step) -> list[Correction]:
    store, config = daily.project.store, daily.project.config.measurements[daily.measurement]
    assert isinstance(config, CascadeMeasurement)
    lines = [each for each in adopted_corrections(store, daily.measurement) if each.is_for_the_model]
    first, last = (store.first(daily.name), store.last(daily.name)) if lines else (None, None)
    if not first or not last:
        return []
    found = []
    for name, counter in config.counters.items():
        days = [
            line._replace(start=day.start, end=day.end)
            for line in lines
            if line.field == counter.field
            for day in _days_of(daily, line.span.clip(Span(first.start, last.end)))
        ]
        used = survey_of(daily).expected(Lines.listed((day.key, day.start, day.end) for day in days), name)
        valued = zip(days, used.tolist(), strict=True)
        found += [day._replace(value=float(f"{value:.{_DIGITS}g}")) for day, value in valued if not np.isnan(value)]
    return sorted(found)


def _days_of(daily: Step, span: Span) -> list[Span]:
    edges = daily.project.calendar.edges("day", span).tolist()
    return [span.clip(day) for day in map(Span, edges, edges[1:])]
