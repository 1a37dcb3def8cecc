"""The report: one HTML page that needs no other file and no network."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
import orjson

from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import DAY, Span, intersect_spans
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.closed_months import unsettled_days
from heat_rollups.pipeline.steps.fleet_days import FleetDays
from heat_rollups.report import labels, tables
from heat_rollups.report.charts import time_ticks
from heat_rollups.report.fleet_charts import fleet_charts
from heat_rollups.store.manifest import partitions

_SPANS_NAMED = 3
_STRIP_LABELS = 7
_NOTHING = (
    '<p class="notice">There are no figures for these days. '
    "<code>heat-rollups status</code> shows what has been built.</p>"
)


def days_with_figures(daily: DailyStep, span: Span) -> Span | None:
    """From the first day in `span` that has a row to the last that is built."""
    store = daily.project.store
    first, last = store.first(daily.name, span, partitions.c.rows > 0), store.last(daily.name, span)
    return Span(first.start, last.end) if first and last else None


def render_report(daily: DailyStep, span: Span) -> str:
    project, shown = daily.project, days_with_figures(daily, span)
    data: dict[str, Any] = {"tables": {}}
    body = "\n".join(_sections(daily, shown, data)) if shown else _NOTHING
    script = _resource("page.js")
    return Template(_resource("page.html")).substitute(
        title=escape(f"{labels.words(daily.measurement)} report: {project.root.name}"),
        period=escape(project.show_span(shown) if shown else "No days"),
        zone=escape(project.config.timezone),
        made=project.show(project.clock()),
        body=body,
        style=_resource("page.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        # With no "<" in it, no name can end the script element.
        data=orjson.dumps(data).decode().replace("<", "\\u003c"),
    )


def _sections(daily: DailyStep, span: Span, data: dict[str, Any]) -> Iterator[str]:
    """Adds what the script needs to `data`."""
    project, counters = daily.project, daily.tier.counters
    sums = [f"{counter}_{part}" for counter in counters for part in ("sum", "estimated")]
    fleet = FleetDays(daily, project.store.partitions(daily.name, span), ["coverage", *sums])
    coverage = tables.coverage_grid(fleet)
    events, restated = tables.meter_events(daily, span), tables.restated_sums(daily, span)
    undecided = int(np.isin(values(events, "kind"), tables.UNDECIDED).sum())
    of_final_days = int(values(restated, "was_final").sum())

    def table(name: str, about: str, columns: Sequence[tables.Column], rows: int = 0, more: str = "") -> str:
        data["tables"][name] = tables.as_json(columns)
        if rows > tables.MOST_ROWS:
            about += f" Only the first {tables.MOST_ROWS:,} of {rows:,} are here; `export {name}` has them all."
        return _section(name, labels.words(name), f'<p>{escape(about)}</p>{more}<div data-table="{name}"></div>')

    if waiting := intersect_spans(unsettled_days(project.store, daily, span), [span]):
        days = ", ".join(map(project.show_span, waiting[:_SPANS_NAMED])) + (" and more" * (len(waiting) > _SPANS_NAMED))
        yield f'<p class="notice">Not built yet, or waiting for a repair: {days}.</p>'
    in_service = ~np.isnan(coverage)
    silent = int((in_service[-1] & ~(fleet["reading_count"][-1] > 0)).sum())
    tiles = [
        *_counter_tiles(daily, fleet),
        _tile(
            "coverage", "Coverage", f"{np.nanmean(coverage):.1%}" if in_service.any() else "none", "of the fleet's time"
        ),
        _tile("coverage", "Silent meters", f"{silent:,}", f"of {in_service[-1].sum():,} on the last day", silent),
    ]
    if counters:
        tiles += [
            _tile("events", "Undecided events", f"{undecided:,}", f"of {events.num_rows:,} meter events", undecided),
            _tile("restatements", "Restatements", f"{of_final_days:,}", "of days that were final", of_final_days),
        ]
    yield f'<nav class="tiles">{"".join(tiles)}</nav>'
    yield from (_section(f"chart-{n}", title, chart) for n, (title, chart) in enumerate(fleet_charts(daily, span)))

    data["days"] = [project.show(day)[:10] for day in fleet.edges[:-1].tolist()]
    ticks = time_ticks(project.calendar, span, _STRIP_LABELS if span.end - span.start > 3 * DAY else 4)
    data["ticks"] = [(int(np.searchsorted(fleet.edges, instant)), label) for instant, label in ticks]
    about = "The share of each day that a meter's readings cover, the least covered meters first."
    yield table("coverage", about, tables.coverage_table(fleet, coverage), more='<p class="legend"></p>')
    about = "Whole months, also where the report covers a part of one."
    about += " Closing minus opening, plus the steps of resets and swaps, is what was used." * bool(counters)
    yield table("statement", about, tables.statement_table(daily, span))
    if counters:
        about = "Where a register did not simply count up. Suspect and held steps, which are undecided, come first."
        yield table("events", about, tables.events_table(daily, events), events.num_rows)
        about = "Days whose figures changed after they were first built. Those that had been final come first."
        yield table("restatements", about, tables.restatements_table(daily, restated), restated.num_rows)


def _counter_tiles(daily: DailyStep, fleet: FleetDays) -> Iterator[str]:
    for name, counter in daily.config.counters.items():
        total, estimated = (float(np.nansum(fleet[f"{name}_{part}"])) for part in ("sum", "estimated"))
        figure = f"{total:,.{labels.decimals(daily) if total < 1000 else 0}f}"
        label = labels.with_unit(labels.words(name), counter.unit)
        yield _tile("statement", label, figure, f"{estimated / total if total else 0:.2%} of it estimated")


def _tile(target: str, label: str, figure: str, note: str, troubles: int = 0) -> str:
    return (
        f'<a href="#{target}" class="{"trouble" if troubles else "calm"}">'
        f"<span>{escape(label)}</span><strong>{escape(figure)}</strong><span>{escape(note)}</span></a>"
    )


def _section(name: str, title: str, content: str) -> str:
    return f'<section id="{name}"><h2>{escape(title)}</h2>{content}</section>'


def _resource(name: str) -> str:
    return (files("heat_rollups.report") / name).read_text(encoding="utf-8")
