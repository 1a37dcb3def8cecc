"""This module renders the report, which is one HTML page that needs no other file and no network.

The template gives the words. The scripts in web/ draw the tables and charts from the figures packed into the page.
"""

from base64 import b64encode
from collections.abc import Callable, Iterator
from hashlib import sha256
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import BaseLoader, Environment, PackageLoader

from heat_rollups.core.arrays.tables import texts, values
from heat_rollups.core.words import counted
from heat_rollups.pipeline.billing.holds import Hold
from heat_rollups.pipeline.project.devices import load_devices_as_text
from heat_rollups.report import labels
from heat_rollups.report.charts import consumers, counter_parts, list_charts, read_grains
from heat_rollups.report.columns import Table
from heat_rollups.report.cooling import cooling_table, leaks_table
from heat_rollups.report.coverage import Coverage
from heat_rollups.report.history import events_table, restatements_table
from heat_rollups.report.packing import Grids, pack, pack_json
from heat_rollups.report.scope import Scope
from heat_rollups.report.statements import groups_table, statement_tables
from heat_rollups.report.summary import summarise
from heat_rollups.report.to_do import moved_table, notices, review_table

_SCRIPTS = ("data.js", "search.js", "strips.js", "tables.js", "charts.js", "page.js")  # joined into one module
_LIBRARY = "plotly/package_data/plotly.min.js"


class Tile(NamedTuple):
    target: str
    label: str
    figure: str
    note: str
    troubles: int = 0


def render_report(
    scope: Scope, by: str | None = None, *, desk: str = "", answer_at: Callable[[Hold], str] | None = None
) -> str:
    """Return the report, with groups `by` a column of devices.csv. `desk` and `answer_at` give links to the desk."""
    daily, project, grids = scope.daily, scope.project, Grids()
    review, moved = review_table(scope, answer_at), moved_table(scope)
    tables: list[Table] = []
    tiles: list[Tile] = []
    data: dict[str, Any] = {"charts": [], "grains": {}}
    if scope.has_figures:
        coverage, charts = Coverage(scope), list_charts(scope)
        tables, tiles = list(filter(None, _tables(scope, coverage, by))), list(_tiles(scope, coverage))
        data = {"charts": charts, "grains": read_grains(scope, charts, grids)}
        data["coverage"] = grids.add(coverage.percentages(), 0)
    data |= {
        "meters": scope.meters.to_pylist(),
        "devices": list(_device_columns(scope)),
        "counters": {
            name: {"unit": labels.unit(daily, name), "decimals": labels.decimals(daily, name)}
            for name in scope.counters
        },
        "tables": {table.name: table for table in filter(None, [review, moved, *tables])},
    }
    own = [table for table in tables if table.meters is not None and table.name != "coverage"]
    return (
        templates(PackageLoader(__package__, "web"))
        .get_template("page.html")
        .render(
            title=f"{labels.words(daily.measurement)} report: {project.root.name}",
            period=project.show_span(scope.span) if scope.has_figures else "No days",
            facts=list(_facts(scope)),
            notices=list(notices(scope)),
            desk=desk,
            summary=summarise(scope, review, moved, tables),
            review=review,
            moved=moved,
            tiles=tiles,
            fleet=_name_fleet(scope),
            meter_count=len(scope.meters),
            charts=data["charts"],
            grains=data["grains"],
            tables=tables,
            own_tables=sorted(own, key=lambda table: table.name != "events"),
            data=pack_json(data),
            grids=pack(bytes(grids.content)),
            script=read_web(*_SCRIPTS),
            library=read_library() if data["charts"] else "",
        )
    )


def _tables(scope: Scope, coverage: Coverage, by: str | None) -> Iterator[Table | None]:
    if by:
        yield groups_table(scope, by)
    yield leaks_table(scope)
    yield cooling_table(scope)
    yield coverage.table()
    yield from statement_tables(scope)
    if scope.counters:
        yield events_table(scope)
        yield restatements_table(scope)


def _tiles(scope: Scope, coverage: Coverage) -> Iterator[Tile]:
    for name in scope.counters:
        measured, estimated, held = (np.nansum(x[consumers(scope)]) for x in counter_parts(scope.days, name).values())
        total = measured + estimated
        note = f"{estimated / total if total else 0:.2%} of it estimated"
        note += f"; without {labels.figure(scope.daily, name, held)} held" if held else ""
        label = labels.with_unit(labels.words(name), labels.unit(scope.daily, name))
        yield Tile("statement", label, labels.figure(scope.daily, name, total), note)
    covered = "none" if np.isnan(coverage.shares).all() else f"{np.nanmean(coverage.shares):.1%}"
    yield Tile("coverage", "Coverage", covered, "of the meters' time")
    silent = coverage.silent_meters
    yield Tile("coverage", "Silent meters", f"{silent:,}", f"of {len(scope.meters):,}", silent)
    if scope.counters:
        of_final_days = int(values(scope.restated, "was_final").sum())
        yield Tile("restatements", "Restatements", f"{of_final_days:,}", "of days that were final", of_final_days)


def _facts(scope: Scope) -> Iterator[str]:
    project = scope.project
    yield counted(len(scope.meters), "meter") + (", chosen with --key" if scope.keys else "")
    if scope.readings_end and scope.readings_end < scope.asked.end:
        yield f"The readings end at {project.show(scope.readings_end)}"
    yield f"Times are in {project.config.timezone}"
    yield f"Made {project.show(project.clock())}"


def _name_fleet(scope: Scope) -> str:
    name = "The chosen meters" if scope.keys else "The fleet"
    return name if consumers(scope).all() else f"{name}, without supply meters"


def _device_columns(scope: Scope) -> Iterator[dict[str, Any]]:
    """Yield the columns of devices.csv as they are written, with a cell for each of the report's meters."""
    daily, names = scope.daily, scope.devices.table.column_names
    devices = load_devices_as_text(scope.project.root, daily.measurement, daily.key_column)
    keys = pa.array(devices.keys, pa.string())
    rows = pc.index_in(scope.meters, keys)
    for name in names:
        cells = texts(devices.table, name)
        if cells.null_count < len(cells) and not cells.equals(keys):
            yield {"label": labels.words(name), "cells": cells.take(rows).fill_null("").to_pylist()}


def read_web(*names: str) -> str:
    return "\n".join((files(__package__) / "web" / name).read_text(encoding="utf-8") for name in names)


def read_library() -> str:
    """Return Plotly's script from the installed package, without importing it, which is slow."""
    return Path(str(distribution("plotly").locate_file(_LIBRARY))).read_text(encoding="utf-8")


def templates(loader: BaseLoader) -> Environment:
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["digest"] = lambda script: b64encode(sha256(script.encode()).digest()).decode()
    return environment
