"""This module proposes the command that takes in a file which the inbox has rejected, and remembers its layout.

The flags are found by reading the file with them. They are only proposed: nothing is taken in on their word.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from heat_rollups.config.flags import NeedsFlag, as_typed, flag_named
from heat_rollups.connectors.files.columns import find_time_columns, holds_dates, is_time_name, match_column
from heat_rollups.connectors.files.meters.wide import list_numeric
from heat_rollups.connectors.files.table import read_head
from heat_rollups.core.parsing import parse_numbers
from heat_rollups.core.parsing.unit_names import may_hold
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive.file import receive
from heat_rollups.pipeline.intake.receive.layouts import layouts_with_header, with_layout
from heat_rollups.pipeline.intake.receive.reading import counter_units

ADVICE_BEGINS = "To take it in"
_MOST_TRIALS = 6
_LARGEST_TRIED = 32 * 2**20  # bytes
_KEY_NAME = re.compile(r"(?<![a-z])(id|key|ean|gsrn)(?![a-z])|meter|serial|station|device|z[äa]e?hler|måler", re.I)


def advise(raws: Sequence[RawStep], path: Path, known_as: PurePath, kept_at: str) -> str:
    """Return the advice that follows the reason for a rejection, or "" if no flag would help."""
    layouts = raws[0].project.config.layouts
    advice = _Advice(raws, path, known_as)
    if not advice.find():
        return ""
    options = advice.options
    alike = [name for name in layouts_with_header(layouts, path) if name != options.layout]
    flags = {
        flag: [advice.placeholders.get((flag, value), value) for value in given]
        for flag, given in options.flags().items()
    }
    if options.layout and "layout" in advice.settled:
        flags = {"--layout": [advice.placeholders["--layout", options.layout]]}
        flags |= {} if alike else {"--remember": [_free_name(known_as, list(layouts))]}
    else:
        flags["--remember"] = [options.layout or _free_name(known_as, list(layouts))]
        pattern = layouts[options.layout].file_name if options.layout else None
        if pattern or alike:
            flags["--file-name"] = [pattern or re.sub(r"\d[\d_.T-]{3,}\d", "*", known_as.name)]
    lines = [f"Its header is that of layout {list_names(alike)}, but its name does not fit."] if alike else []
    lines = [] if "layout" in advice.settled else lines
    lines += [f"{ADVICE_BEGINS}, and later files like it, check these flags and run:"]
    lines += [f"  heat-rollups ingest {shlex.quote(kept_at)} {as_typed(flags)}"]
    return "\n".join(lines + advice.questions)


class _Advice:
    def __init__(self, raws: Sequence[RawStep], path: Path, known_as: PurePath) -> None:
        self.options = IngestOptions()
        self.settled: set[str] = set()
        self.placeholders: dict[tuple[str, str], str] = {}  # by flag and the value tried, what the command shows
        self.questions: list[str] = []
        self._raws, self._path, self._known_as = raws, path, known_as

    def find(self) -> bool:
        """Look for flags that get the file in, and return whether any help. Of a large file only the head is tried."""
        for _ in range(_MOST_TRIALS):
            try:
                self._try()
            except UserError as error:
                need = next(_needs(error), None)
                if need is None or need.name in self.settled:
                    return bool(self.placeholders)  # a person's answer may differ from the one tried
                self._add(need.name, need.choices)
            else:
                return bool(self.settled)
        return False

    def _try(self) -> None:
        layouts = self._raws[0].project.config.layouts
        self.options = with_layout(layouts, self._path, self._known_as, self.options)
        if not self.options.layout:
            self._name_columns(read_head(self._path, self.options.read))
        if self._path.stat().st_size <= _LARGEST_TRIED:
            receive(self._raws, self._path, replace(self.options, layout=""))

    def _name_columns(self, head: pa.Table) -> None:
        if self.settled - {"sheet"}:
            return
        names = head.column_names
        raw = max(self._raws, key=lambda raw: sum(bool(match_column(names, ours)) for ours in raw.columns))
        if len(self._raws) > 1:
            self._add(
                "measurement", [raw.measurement, *(other.measurement for other in self._raws if other is not raw)]
            )
        time = [name for name in names if is_time_name(name) or holds_dates(head[name])]
        try:
            time = list(find_time_columns(head))
            if not any(map(is_time_name, names)):
                self._add("column", [f"time={'+'.join(time)}"])
        except UserError:
            if not time:
                raise
            self._add("column", [f"time={name}" for name in time])
        self._name_key_and_field(raw, head, [name for name in names if name not in time])

    def _name_key_and_field(self, raw: RawStep, head: pa.Table, free: list[str]) -> None:
        key, field = raw.config.key, next(iter(counter_units(raw)), raw.columns[0])
        unit, numeric = counter_units(raw).get(field, ""), list_numeric(head, free)
        in_unit = [name for name in numeric if unit and may_hold(name, unit)]
        keys = [name for name in free if _KEY_NAME.search(name) and name not in in_unit and _repeats(head[name])]
        keys.sort(key=lambda name: -len(head[name].unique()))  # a gateway's number is the same for all its meters
        has_key, has_field = match_column(free, key), any(match_column(free, ours) for ours in raw.columns)
        values = in_unit or [name for name in numeric if name not in keys and name != has_key and _varies(head[name])]
        totals = [name for name in values if _runs_one_way(head[name])]
        values = totals + [name for name in values if name not in totals]
        all_alike = len(values) > 1 and len(totals) in (0, len(values))
        if all_alike and not (has_key or keys or has_field):
            self.questions.append(
                f"Use --wide only if its columns are meters. If not, give --key and --column {field}."
            )
            self._add("wide", [field])
            return
        if not has_key and keys:
            self._add("column", [f"{key}={name}" for name in keys])
        elif not has_key:
            self._add("key", [])
        if values and not has_field:
            self._add("column", [f"{field}={name}" for name in values])

    def _add(self, name: str, choices: Sequence[str]) -> None:
        """Add a flag with its first choice. Unless that is the only one, the command shows a placeholder for it."""
        flag, described = flag_named(name), IngestOptions.described().get(name)
        self.settled.add(name)
        if described and not described.form:
            self.options = replace(self.options, **{name: True})  # type: ignore[arg-type]
            return
        form, before = described.form if described else "NAME", getattr(self.options, name)
        value = choices[0] if choices else form
        self.options = replace(self.options, **{name: (*before, value) if isinstance(before, tuple) else value})  # type: ignore[arg-type]
        if len(choices) != 1:
            left = value[: value.find("=") + 1] if "=" in form else ""
            word = (left.rstrip("=") or name).upper()
            word += "_COLUMN" if name == "column" else "_VALUE" if left else ""
            self.placeholders[flag, value] = left + word
            listed = list_names([choice.removeprefix(left) for choice in choices], 10)
            self.questions.append(f"For {word}, write {f'one of {listed}' if choices else 'the name of its meter'}.")


def _needs(error: BaseException | None) -> Iterator[NeedsFlag]:
    while error:
        if isinstance(error, NeedsFlag):
            yield error
        error = error.__cause__


def _repeats(column: pa.ChunkedArray) -> bool:
    """Return whether a column may hold keys: its cells repeat, or are no numbers. `Meter reading` is neither."""
    with suppress(pa.ArrowException):
        return 2 * len(column.unique()) <= len(column) or not list_numeric(pa.table({"_": column}), ["_"])
    return False


def _runs_one_way(column: pa.ChunkedArray) -> bool:
    """Return whether a column nearly always rises or nearly always falls, as a register does in either order."""
    with suppress(UserError):
        steps = np.diff(parse_numbers(column))
        rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        return bool(10 * min(rises, falls) < max(rises, falls))
    return False


def _varies(column: pa.ChunkedArray) -> bool:
    return len(column.unique()) > 1 or len(column) == 1


def _free_name(known_as: PurePath, taken: Sequence[str]) -> str:
    stem = "_".join(re.findall(r"[^\W\d_]{2,}", known_as.name.partition(".")[0].lower())[:2])[:40] or "vendor"
    return next(name for name in (stem, *(f"{stem}_{n}" for n in range(2, len(taken) + 3))) if name not in taken)
