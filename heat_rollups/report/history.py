"""This module makes the report's tables of meter events and of restated days."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import values
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE
from heat_rollups.core.words import counted
from heat_rollups.pipeline.steps.events import DOUBTS
from heat_rollups.report.columns import Column, Table, instants, meter_column, ranges
from heat_rollups.report.scope import Scope

MOST_ROWS = 50_000  # in each table; a fleet that glitches at every reading has millions
_MEANINGS = {
    "outage": "No readings came; the use is estimated",
    "glitch": "Stray values, which are ignored",
    "held": "The register left its track; later readings settle it",
    "catch_up": "The feed froze and then caught up; the use is shared over that time",
    "rollover": "The register wrapped round",
    "reset": "The register started again from zero",
    "swap": "Taken for a new meter; the step is not counted",
    "suspect": "A step that is far larger than usual",
    "standstill": "The register stood still",
    "other_pace": "The register counted at another pace",
    "unusable": "The readings had no usable value",
    "missing": "No value came for these intervals",
    "overlap": "Values came for intervals that overlap",
    "excess": "An interval value was far higher than the meter's other ones",
    "estimate": "An agreed quantity, in place of what the meter says",
}


def events_table(scope: Scope) -> Table:
    rows = scope.events
    lengths = values(rows, "until") - values(rows, "since")
    in_doubt = rows["doubt"].is_valid().to_numpy()
    order = np.lexsort([-lengths, ~in_doubt])[:MOST_ROWS]
    rows, lengths, counters = rows.take(order), lengths[order], rows["counter"].take(order).to_pylist()
    since, until, kinds = values(rows, "since"), values(rows, "until"), rows["kind"].to_pylist()
    facts = (rows[name].to_pylist() for name in ("ruled", "counted", "readings", "after"))
    meanings = list(map(_meaning, kinds, *facts))
    doubts = [doubt and f"In doubt: {DOUBTS[doubt]}" for doubt in rows["doubt"].to_pylist()]
    figures = {"Register before": "before", "Register after": "after", "Counted": "counted"}
    columns = [
        meter_column(scope, scope.places(rows["key"])),
        Column("From", scope.show_times(since), "link"),
        Column("Until", scope.show_times(until), "time"),
        Column("Length", list(map(_show_length, lengths.tolist())), "time", order=lengths // MINUTE),
        Column("Event", [kind.replace("_", " ") for kind in kinds], flagged=in_doubt[order]),
        Column("What it means", meanings, "prose", notes=doubts),
        *(Column(label, values(rows, name), "number", counters=counters) for label, name in figures.items()),
    ]
    about = "Where a register did not simply count up. Those in doubt come first, and then the longest."
    about += _cut_short(scope.events, "events")
    return Table("events", "Events", about, columns, ranges=ranges(scope, since, until))


def restatements_table(scope: Scope) -> Table:
    rows = scope.restated.sort_by([("was_final", "descending"), ("restated_at", "descending")])[:MOST_ROWS]
    old, new, days = values(rows, "old"), values(rows, "new"), instants(rows, "time")
    counters = [name.removesuffix("_sum") for name in rows["column"].to_pylist()]
    was_final = pc.cast(rows["was_final"], pa.bool_()).to_pylist()
    columns = [
        meter_column(scope, scope.places(rows.column(1))),
        Column("Day", scope.show_times(days, "D"), "link"),
        Column("The day was", ["final" if final else "provisional" for final in was_final], flagged=was_final),
        Column("Restated at", scope.show_times(instants(rows, "restated_at")), "time"),
        Column("Cause", rows["cause"].to_pylist(), "prose"),
        Column("Was", old, "number", counters=counters),
        Column("Became", new, "number", counters=counters),
        Column("Change", np.nan_to_num(new) - np.nan_to_num(old), "change", counters=counters),
    ]
    about = "Days whose figures changed after they were first built. Those that had been final come first."
    about += _cut_short(scope.restated, "restatements")
    return Table("restatements", "Restatements", about, columns, ranges=ranges(scope, days, days + DAY))


def _meaning(kind: str, ruled: str | None, used: float, readings: int | None, shown: float) -> str:
    if ruled == "swap":
        how = "counted from the ruled registers" if used else "the step is not counted"
        return f"Ruled a change of meter; {how}"
    if ruled == "real":
        return "Ruled real, and accepted"
    if kind == "swap" and used:
        return "Taken for a new meter"
    if kind == "glitch" and readings:
        zeros = " of 0" if readings == 1 else ", the first of them 0"
        return f"Ignored: {counted(readings, 'stray reading')}{zeros if shown == 0 else ''}"
    return _MEANINGS["estimate" if ruled == "estimate" else kind]


def _show_length(length: int) -> str:
    if length >= 2 * DAY:
        return f"{length / DAY:.1f} days"
    return f"{length / HOUR:.0f} h" if length >= 2 * HOUR else f"{length / MINUTE:.0f} min"


def _cut_short(rows: pa.Table, export: str) -> str:
    if rows.num_rows <= MOST_ROWS:
        return ""
    return f" Only the first {MOST_ROWS:,} of {rows.num_rows:,} are here; `heat-rollups export {export}` has them all."
