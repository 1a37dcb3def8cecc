"""Following a counter through a change of its name, by its field, so that closed months still count for it."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.tiers.columns import COUNTER_PARTS
from heat_rollups.core.time.spans import Span, join_spans
from heat_rollups.pipeline.engine.recipes import Recipe
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.store.view import View


def counter_names(daily: Step) -> dict[str, list[str]]:
    """For each of today's counters, its name, and then those that its field had in earlier recipes of the scan."""
    config = daily.project.config.measurements[daily.measurement]
    assert isinstance(config, CascadeMeasurement)
    recipes = daily.project.store.every(Recipe).values()
    # Only a scan's recipe has more of a counter than its name.
    scans = [counters for recipe in recipes if isinstance(counters := recipe.settings.get("counters"), dict)]
    names = {}
    for name, counter in config.counters.items():
        of_field = {old for scan in scans for old, settings in scan.items() if settings["field"] == counter.field}
        alongside = {other for scan in scans if name in scan for other in scan}
        names[name] = [name, *sorted(of_field - alongside - set(config.counters))]
    return names


def days_under_former_names(view: View, daily: Step, span: Span) -> list[Span]:
    """Where these end, the counter starts afresh under its new name, and the step across that edge is missing."""
    former = {old for names in counter_names(daily).values() for old in names[1:]}
    older = view.partitions(daily.name, span, daily.recipes.is_older) if former else []
    counters = {digest: daily.recipes.settings_of(digest).counters for digest in {day.settings for day in older}}
    return join_spans(day.span for day in older if former.intersection(counters[day.settings]))


def under_first_name(days: pa.Table, names: Sequence[str]) -> pa.Table:
    """Days that each have one counter's columns under any of these names."""
    columns = {name: days[name] for name in days.column_names}
    for part in COUNTER_PARTS:
        if found := [columns.pop(f"{name}_{part}") for name in names if f"{name}_{part}" in columns]:
            columns[f"{names[0]}_{part}"] = pc.coalesce(*found)
    return pa.table(columns)
