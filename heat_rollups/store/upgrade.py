"""This module upgrades an earlier release's manifest to today's format, in one transaction. It rewrites no data file.

All that an older release reads gets a new name, so one that is still running fails instead of misreading.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import orjson
import sqlalchemy as sql

from heat_rollups.core.arrays.tables import spread
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.core.time.windows import Calendar

# By format, the names of the state's revision, the partitions and the notes.
EARLIER_NAMES = {
    1: ("revision", "heat_rollups_partitions", "heat_rollups_notes"),
    2: ("last_revision", "heat_rollups_partitions", "heat_rollups_notes"),
    3: ("latest_revision", "heat_rollups_partitions_3", "heat_rollups_notes_3"),
}
_TYPED_SINCE = 3
_FLEET_OF_FORMAT_3 = 3  # meters


def upgrade(connection: sql.Connection, found: int, state: sql.Table, partitions: sql.Table, notes: sql.Table) -> None:
    """Upgrade a manifest of format `found` to these tables."""
    revision, old_partitions, old_notes = EARLIER_NAMES[found]
    rows = connection.exec_driver_sql(f"SELECT * FROM {old_notes}").mappings().all()
    for statement in (
        f"ALTER TABLE {state.name} RENAME COLUMN {revision} TO {state.c.revision.name}",
        f"ALTER TABLE {old_partitions} RENAME TO {partitions.name}",
        f"DROP TABLE {old_notes}",
    ):
        connection.exec_driver_sql(statement)
    notes.create(connection)
    kept = {row["name"]: json.loads(row["json"]) for row in rows}
    untyped = {row["name"]: kept.pop(row["name"]) for row in rows if row.get("format", found) < _TYPED_SINCE}
    kept |= _typed(untyped)
    _turn_shapes_into_loads(connection, partitions, kept)
    if kept:
        connection.execute(
            notes.insert(), [{"name": name, "json": json.dumps(note), "revision": 0} for name, note in kept.items()]
        )


def _named(names: str, entries: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(names.split(), entry, strict=False)) for entry in entries]


def _imports(stored: list[list[Any]]) -> dict[str, Any]:
    entries, turns = _named("turn number name digest key start end undone", stored), dict[tuple[Any, ...], int]()
    for entry in entries:
        key = entry.pop("key")
        entry["flags"] = {"--key": [key]} if key else {}
        # The same file taken in twice is one import.
        entry["turn"] = turns.setdefault((entry["number"], entry["name"], entry["digest"]), entry["turn"])
    return {"entries": entries}


# Formats 1 and 2 kept these kinds of note as one bare value, which is now this field,
_BARE = {
    **{"start": "midnight", "timezone": "name", "units": "by_field", "dependants": "names", "closed": "at"},
    **{"moved": "text_hash", "earliest": "time", "claimed": "start", "swept": "at", "dagster_instance": "name"},
    "checks": "by_day",
}
# and these by position. The rest were kept by name already.
_BY_POSITION: dict[str, Callable[[Any], dict[str, Any]]] = {
    "corrections": lambda stored: {"corrections": _named("key kind start end field old_close new_open", stored)},
    "failures": lambda stored: {"failures": _named("start end tries at message", stored)},
    "freshness": lambda stored: {"samples": _named("taken_s newest_reading_s", stored)},
    "imports": _imports,
    "publishing": lambda stored: {"times": [time for time, _ in stored], "digests": [digest for _, digest in stored]},
    "settings": lambda stored: {"rules": 1, "settings": json.loads(stored)},
}


def _typed(untyped: dict[str, Any]) -> dict[str, Any]:
    """Return the notes of formats 1 and 2 as today's. Their recipes left defaults out, and so have other hashes."""
    typed: dict[str, Any] = {}
    for name, stored in untyped.items():
        kind, *address = name.split("/")
        if kind == "picks":
            typed.setdefault(f"picks/{address[0]}/abridged", {"recipes": []})["recipes"] += stored
        elif name != "corrections":  # which was a hash of the file
            bare = {_BARE[kind]: stored} if kind in _BARE else stored
            typed[name] = _BY_POSITION[kind](stored) if kind in _BY_POSITION else bare
        if kind == "settings":
            typed.setdefault("abridged", {"recipes": []})["recipes"] += address
    return typed


def _turn_shapes_into_loads(connection: sql.Connection, partitions: sql.Table, notes: dict[str, Any]) -> None:
    """Turn the hourly partitions of format 3's *shape*, a load times a chain of *links*, into daily ones of loads."""
    for name, note in notes.items():
        if name.startswith("settings/") and note["settings"].pop("negligible", None) is not None:
            note["settings"]["longest_shared"] = "400d"  # only the hourly tier's recipes had that setting
    shapes = [name.removeprefix("dependants/") for name in notes if name.startswith("dependants/")]
    for shape in (name for name in shapes if name.endswith("_shape")):
        measurement, of_shape = shape.removesuffix("_shape"), partitions.c.step == shape
        scan_dependants = notes.get(f"dependants/{measurement}_scan", {"names": []})["names"]
        if shape not in scan_dependants:  # a metric of that name
            continue
        load = scan_dependants[scan_dependants.index(shape)] = f"{measurement}_load"
        notes[f"dependants/{load}"] = notes.pop(f"dependants/{shape}")
        notes.pop(f"failures/{shape}", None)
        hours = connection.execute(partitions.select().where(of_shape).order_by(partitions.c.start)).all()
        connection.execute(partitions.delete().where(of_shape))
        if days := _days_of_loads(load, hours, Calendar(ZoneInfo(notes["timezone"]["name"]))):
            connection.execute(partitions.insert(), days)


def _days_of_loads(step: str, hours: Sequence[Any], calendar: Calendar) -> list[dict[str, Any]]:
    shapes, loads = [json.loads(hour.summary) for hour in hours], dict[str, np.ndarray]()
    for counter in {counter for shape in shapes for counter in shape}:
        found = [shape.get(counter, {}) for shape in shapes]
        load, link, meters = (np.array([x.get(name) for x in found], float) for name in ("load", "link", "meters"))
        is_known = (meters >= _FLEET_OF_FORMAT_3) & ~np.isnan(load)
        scale = np.cumprod(np.where(is_known, link, 1))
        loads[counter] = np.where(is_known, load * scale / scale[-1], np.nan)
    days, starts = [], np.array([hour.start for hour in hours], np.int64)
    for day, of_day in groupby(hours, lambda hour: calendar.cover("day", Span(hour.start, hour.end))):
        own, rows = list(of_day), slice(*np.searchsorted(starts, day))
        places, length = (starts[rows] - day.start) // HOUR, (day.end - day.start) // HOUR
        summary = {"loads": {counter: spread(load[rows], places, length).tolist() for counter, load in loads.items()}}
        stale = next((hour.stale for hour in own if hour.stale), None)
        changes = {"step": step, "start": day.start, "end": day.end, "hash": "", "stale": stale}
        days.append(own[-1]._asdict() | changes | {"summary": orjson.dumps(summary).decode()})
    return days
