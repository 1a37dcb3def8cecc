"""This module reads corrections.csv, and the columns `active_from` and `active_to` of devices.csv."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.connectors.files.columns import match_column, simplify
from heat_rollups.core.parsing import TimeFault, parse_times
from heat_rollups.core.readings.corrections import Correction
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.core.time.windows import Calendar
from heat_rollups.core.units import convertible, factor, is_unit
from heat_rollups.errors import UserError
from heat_rollups.pipeline.project.devices import DEVICES_FILE, load_devices
from heat_rollups.pipeline.project.keyed_files import delimiter_of, name_line, read_keyed_table
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE, Project

TEXT_COLUMNS = ("kind", "time", "until", "field", "value")
_REGISTERS = ("old_close", "new_open")
_KINDS = {
    "swap": "swap",
    "meterchange": "swap",
    "real": "real",
    "void": "void",
    "scale": "scale",
    "estimate": "estimate",
}
ALL_COUNTERS = "all"  # as a `field`
_TIME_FORM = "write it as 2026-01-15 or 2026-01-15 10:30"


class _Moment(NamedTuple):
    """A moment is a time as somebody wrote it: an instant, or a whole day."""

    start: int
    end: int  # equal to `start` for an instant


class _BadLine(Exception):
    pass


Moments = dict[str, _Moment | str]  # by its text, a time or what is wrong with it


def read_corrections(project: Project) -> dict[str, list[Correction]]:
    """Return the corrections that the two files give now, for each measurement that has hours and days."""
    measurements = project.config.measurements
    cascades = {name: config for name, config in measurements.items() if isinstance(config, CascadeMeasurement)}
    found = _read_lines(project, cascades)
    devices = load_devices(project.root, project.config.key_columns)
    for name in cascades:
        found[name] += _inactive(project, devices[name].column("active_from"), devices[name].column("active_to"))
    return found


def _read_lines(project: Project, cascades: dict[str, CascadeMeasurement]) -> dict[str, list[Correction]]:
    path = project.root / CORRECTIONS_FILE
    table, key_columns = read_keyed_table(path, {name: config.key for name, config in cascades.items()}, TEXT_COLUMNS)
    found: dict[str, dict[str, list[Correction]]] = {name: defaultdict(list) for name in cascades}
    columns = _find_columns(table.column_names, list(key_columns.values())) if table.num_rows else {}
    rows = table.to_pylist()
    # Whoever saves with semicolons probably has a decimal comma.
    marks = {"thousands": ",." if rows and delimiter_of(path, table.column_names) == ";" else ","}
    lines = [{name: row.get(column or "") for name, column in columns.items()} | marks for row in rows]
    moments = _parse_moments(project.calendar, [line[name] for line in lines for name in ("time", "until")])
    for index, (row, line) in enumerate(zip(rows, lines, strict=True)):
        keys = {name: row[column] for name, column in key_columns.items() if row[column]}
        try:
            if not keys:
                raise _BadLine(f"it names no meter; fill in {' or '.join(dict.fromkeys(key_columns.values()))}")
            for name, field in _fields(line["field"], {name: cascades[name] for name in keys}).items():
                for correction in _corrections(keys[name], field, line, moments, cascades[name], project.calendar):
                    _add(found[name][correction.key], correction)
        except _BadLine as error:
            shown = [*key_columns.values(), columns["kind"], columns["time"]]
            cells = [[row[name] for name in dict.fromkeys(shown) if row[name]] for row in rows[: index + 1]]
            raise UserError(f"{name_line(path, cells)}: {error}") from None
    return {name: _one_scale_at_a_time(list(chain(*by_key.values()))) for name, by_key in found.items()}


def _add(earlier: list[Correction], new: Correction) -> None:
    """Add a correction to a meter's earlier ones, unless it repeats one. If two disagree, refuse to guess."""
    if new in earlier:
        return
    for old in (old for old in earlier if old.field == new.field and old.start < new.end and new.start < old.end):
        rules_on_the_same = old.is_ruling and new.is_ruling and old.span == new.span and not _are_one_swap(old, new)
        if rules_on_the_same or (old.kind == new.kind == "scale" and old.start == new.start):
            raise _BadLine("an earlier line rules otherwise on the same time; keep one")
        if old.kind == new.kind == "estimate":
            raise _BadLine("an earlier line has an estimate for some of these hours; shorten one of the two")
    earlier.append(new)


def _are_one_swap(one: Correction, other: Correction) -> bool:
    """Return whether two lines describe the same swap, as each of its registers may have a line of its own."""
    registers = (one.old_close, other.old_close), (one.new_open, other.new_open)
    return one.kind == other.kind == "swap" and all(None in pair for pair in registers)


def _find_columns(names: Sequence[str], keys: Sequence[str]) -> dict[str, Any]:
    """Return the header of each known column. Any other holds notes, and is refused if it looks like a misspelling."""
    columns = {name: match_column(names, name) for name in (*TEXT_COLUMNS, *_REGISTERS)}
    columns["field"] = columns["field"] or match_column(names, "counter")  # as `export events` calls it
    absent = [name for name, column in columns.items() if not column]
    for name in (name for name in names if name not in (*columns.values(), *keys)):
        alike = [register for register in _REGISTERS if register in absent and simplify(name)[:3] == register[:3]]
        for meant in get_close_matches(name.lower(), absent, n=1, cutoff=0.75) or alike:
            raise UserError(f"{CORRECTIONS_FILE} has a column `{name}`; name it `{meant}`, or `note` if it is a note")
    for name in ("kind", "time"):
        if name in absent:
            raise UserError(f"{CORRECTIONS_FILE} needs a column `{name}`; it has {', '.join(names)}")
    return columns


def _fields(written: str | None, cascades: dict[str, CascadeMeasurement]) -> dict[str, str]:
    """Return, by measurement, the field that a line's `field` cell names by either name, or "" if it is empty."""
    if not written:
        return dict.fromkeys(cascades, "")
    found, choices = {}, list[str]()
    for measurement, config in cascades.items():
        fields = {name: each.field for name, each in (config.counters | config.gauges).items() if each.field}
        choices += fields
        if simplify(written) == ALL_COUNTERS:
            found[measurement] = ALL_COUNTERS
        for name, field in fields.items():
            if simplify(written) in (simplify(name), simplify(field)):
                found[measurement] = field
    if not found:
        raise _BadLine(f"there is no field `{written}`; write one of {', '.join(choices)}, or nothing")
    return found


def _corrections(
    key: str, field: str, line: dict[str, Any], moments: Moments, config: CascadeMeasurement, calendar: Calendar
) -> list[Correction]:
    kind: Any = _KINDS.get(simplify(line["kind"] or ""))
    if not kind:
        raise _BadLine(f"`kind` is {line['kind'] or 'empty'}; write swap, real, scale, estimate or void")
    old_close, new_open = (_register(name, line[name]) for name in _REGISTERS)
    if (old_close, new_open) != (None, None) and kind != "swap":
        raise _BadLine("only a swap has `old_close` and `new_open`; leave them empty")
    if line["value"] and kind not in ("scale", "estimate"):
        raise _BadLine("only scale and estimate have a `value`; leave it empty")
    span = _time_of(kind, line, moments, calendar)
    if field == ALL_COUNTERS or (kind == "estimate" and not (field or line["value"]) and config.counters):
        if line["value"] or (old_close, new_open) != (None, None):
            raise _BadLine("a quantity belongs to one counter; name that in `field`")
        fields = [counter.field for counter in config.counters.values()]
        return [each for own in fields for each in _corrections(key, own, line, moments, config, calendar)]
    if kind == "void":
        return [Correction(key, kind, *span, field)]

    counters = {counter.field: counter for counter in config.counters.values()}
    if not counters or (field and field not in counters):
        raise _BadLine(f"`{kind}` rules on a counter's step; name a counter in `field`, or use void")
    counter = counters[field or next(iter(counters))]
    value = (
        _value_of(kind, line["value"], counter.unit, line["thousands"]) if kind == "scale" or line["value"] else None
    )
    ruling = Correction(key, kind, *span, counter.field, old_close, new_open, value)
    # A new meter changes all its registers at once.
    return [ruling, Correction(key, kind, *span)] if kind == "swap" and not field else [ruling]


def _time_of(kind: str, line: dict[str, Any], moments: Moments, calendar: Calendar) -> Span:
    """Return the span that a line rules on. It includes a reading at `until`, but an estimate ends there."""
    time = _moment(moments, "time", line["time"])
    if kind == "swap" and line["until"]:
        raise _BadLine("a swap has no `until`; leave it empty")
    if kind == "scale" and not line["until"]:
        return Span(time.start, ALWAYS.end)
    if kind in ("swap", "real") and not line["until"]:
        if time.end != time.start:
            raise _BadLine("a day has many steps; add the time of day, as `heat-rollups review` shows it")
        return Span(time.start, time.start + 1)
    until = _moment(moments, "until", line["until"])
    span = Span(time.start, until.end if kind == "estimate" else max(until.end, until.start + 1))
    if span.empty:
        raise _BadLine("`until` is before `time`; write the stretch's start first")
    if kind == "estimate" and span != calendar.cover("hour", span):
        raise _BadLine("an estimate covers whole hours; write days, or times on the hour")
    return span


def _value_of(kind: str, cell: str | None, unit: str, thousands: str) -> float:
    """Parse a `value` cell, which for a scale may be a unit. `thousands` are the marks that may group digits."""
    if kind == "scale" and cell and is_unit(cell) and convertible(cell, unit):
        return float(factor(cell, unit))
    wanted = (
        "the register's new unit, or the factor to multiply it by"
        if kind == "scale"
        else f"the agreed {unit or 'quantity'}"
    )
    if mark := re.fullmatch(rf"[1-9]\d{{0,2}}([{thousands}])\d{{3}}", cell or ""):
        raise _BadLine(f"`value` is {cell}, where {mark[1]!r} could mark decimals or thousands; omit it, or add a 0")
    try:
        number = float((cell or "").replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf or (kind == "scale" and not number):
        raise _BadLine(f"`value` is {cell or 'empty'}; write {wanted}")
    return number


def _one_scale_at_a_time(corrections: list[Correction]) -> list[Correction]:
    """Return the corrections with each scale of a register ending where its next one begins."""
    scales = sorted((each.key, each.field, each.start) for each in corrections if each.kind == "scale")
    ends = {one: following[2] for one, following in pairwise(scales) if one[:2] == following[:2]}
    return [
        each._replace(end=min(each.end, ends.get((each.key, each.field, each.start), each.end)))
        if each.kind == "scale"
        else each
        for each in corrections
    ]


def _register(name: str, cell: Any) -> float | None:
    try:
        number = None if cell is None else float(cell)
    except (TypeError, ValueError):
        number = math.nan
    if number is not None and not 0 <= number < math.inf:
        raise _BadLine(f"`{name}` is {cell}; write the register as a number in the counter's unit, or nothing")
    return number


def _inactive(project: Project, firsts: dict[str, Any], lasts: dict[str, Any]) -> list[Correction]:
    firsts, lasts = ({key: str(cell) for key, cell in cells.items()} for cells in (firsts, lasts))
    moments = _parse_moments(project.calendar, [*firsts.values(), *lasts.values()])
    found = []
    for key in firsts | lasts:
        try:
            start = _moment(moments, "active_from", firsts[key]).start if key in firsts else ALWAYS.start
            # A reading at the very end still counts: it closes the last hour.
            end = _moment(moments, "active_to", lasts[key]).end + 1 if key in lasts else ALWAYS.end
            if end <= start + 1:
                raise _BadLine("`active_to` is not after `active_from`; mend one of them")
        except _BadLine as error:
            cells = [key, *(cells[key] for cells in (firsts, lasts) if key in cells)]
            raise UserError(f"{name_line(project.root / DEVICES_FILE, [cells])}: {error}") from None
        found += [Correction(key, "inactive", ALWAYS.start, start), Correction(key, "inactive", end, ALWAYS.end)]
    return [correction for correction in found if not correction.span.empty]


def _parse_moments(calendar: Calendar, cells: Sequence[str | None]) -> Moments:
    """Parse all the times together, since one date may show whether the others put the day or the month first."""
    texts = list(dict.fromkeys(cell for cell in cells if cell))
    if not texts:
        return {}
    try:
        parsed = parse_times(pa.array(texts, pa.string()), calendar.zone, keys=np.arange(len(texts)))
    except UserError:
        if len(texts) == 1:
            return {texts[0]: f"which could have the day or the month first; {_TIME_FORM}"}
        return {text: _parse_moments(calendar, [text])[text] for text in texts}
    moments: Moments = {}
    for text, instant, problem in zip(texts, parsed.ns.tolist(), parsed.problems.tolist(), strict=True):
        if problem == TimeFault.NONEXISTENT:
            moments[text] = "which the clock skipped that night; write a time before or after the change"
        elif problem:
            moments[text] = f"which is not a time; {_TIME_FORM}"
        else:
            is_day = calendar.floor("day", instant) == instant and not re.search(r"\d:\d|[ T]0?0\.?00|\d{9}", text)
            moments[text] = _Moment(instant, calendar.ceil("day", instant + 1) if is_day else instant)
    return moments


def _moment(moments: Moments, name: str, cell: str | None) -> _Moment:
    if not cell:
        raise _BadLine(f"`{name}` is empty; {_TIME_FORM}")
    if isinstance(moment := moments[cell], str):
        raise _BadLine(f"`{name}` is {cell}, {moment}")
    return moment
