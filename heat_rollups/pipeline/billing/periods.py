"""This module reads files of billing periods, whose lines have a key, `from`, `to` and any columns of the user's."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.write import as_written
from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.arrays.tables import texts
from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.core.words import and_more
from heat_rollups.errors import UserError
from heat_rollups.pipeline.project.project import Project

_DAYS = ("from", "to")
_OPEN_FROM_YEAR = 2100  # customer systems end an open contract on a day like 9999-12-31
_log = logging.getLogger(__name__)


class Periods(NamedTuple):
    lines: Lines  # an end that is left empty is that of ALWAYS
    passed: dict[str, pa.Array]  # as text

    def within(self, span: Span, built: Span, keys: Sequence[str]) -> tuple[Lines, dict[str, pa.Array]]:
        """Return the lines of `keys` cut to `span`, and their other columns. An open end becomes that of `built`."""
        start, end = np.maximum(self.lines.start, span.start), np.minimum(self.lines.end, span.end)
        start, end = np.where(start == ALWAYS.start, built.start, start), np.where(end == ALWAYS.end, built.end, end)
        is_chosen = pc.is_in(self.lines.keys, pa.array(keys, pa.string())).to_numpy(zero_copy_only=False)
        kept = np.flatnonzero((start < end) & (is_chosen | (not keys)))
        passed = {name: as_written(column).take(kept) for name, column in self.passed.items()}
        return Lines(self.lines.keys, start, end).take(kept), passed


def read_periods(project: Project, path: Path, key_column: str, also: Sequence[str] = ()) -> Periods:
    """Read a file of periods. It must `also` have these columns, which are passed on under exactly these names."""
    from heat_rollups.connectors.files.columns import match_column
    from heat_rollups.connectors.files.options import ReadOptions
    from heat_rollups.connectors.files.table import read_header, read_table

    options = ReadOptions(dated=False)
    table = read_table(path, options, text_columns=read_header(path, options))
    names = table.column_names
    own = [
        match_column(names, key_column) or match_column(names, "key"),
        *(match_column(names, name) for name in (*_DAYS, *also)),
    ]
    if lacking := [wanted for wanted, found in zip((key_column, *_DAYS, *also), own, strict=True) if not found]:
        raise UserError(f"{path.name} needs a column `{lacking[0]}`; it has {', '.join(names)}")
    cells = [texts(table, str(name)) for name in own]

    def refuse(is_bad: np.ndarray, problem: str) -> None:
        for row in np.flatnonzero(is_bad)[:1]:
            written = ", ".join(column[row].as_py() or "empty" for column in cells)
            raise UserError(f"{path.name}, period {row + 1} ({written}): {problem}")

    refuse(cells[0].is_null().to_numpy(zero_copy_only=False), f"it has no {key_column}")
    try:
        # Both together, since one date may show whether the others put the day or the month first.
        days, is_bad = _read_days(project, pa.concat_arrays(cells[1:3]))
    except UserError:
        raise UserError(
            f"{path.name}: its dates could have the day or the month first; write them as YYYY-MM-DD"
        ) from None
    refuse(
        is_bad[: table.num_rows] | is_bad[table.num_rows :],
        "`from` and `to` are whole days; write them as YYYY-MM-DD, or nothing",
    )
    lines = Lines(cells[0], days[: table.num_rows, 0], days[table.num_rows :, 1])
    refuse(lines.end <= lines.start, "`to` is before `from`")
    others = {name: texts(table, name) for name in names if name not in own}
    return Periods(lines, dict(zip(also, cells[3:], strict=True)) | others)


def _read_days(project: Project, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and end of each cell's day, or ALWAYS for an empty or far-off one, and which cells are bad."""
    from heat_rollups.core.parsing import parse_times

    written = pc.unique(cells).drop_null()
    written = written.filter(pc.invert(pc.match_substring_regex(written, r"\b[29]999\b")))
    parsed, calendar = parse_times(written, project.calendar.zone, keys=np.arange(len(written))), project.calendar
    days, is_bad = np.tile(np.array(ALWAYS), (len(written) + 1, 1)), np.append(~parsed.valid, False)
    for place in np.flatnonzero(parsed.valid):
        instant = int(parsed.ns[place])
        if calendar.local(instant).year < _OPEN_FROM_YEAR:
            days[place] = calendar.cover("day", Span(instant, instant + 1))
            is_bad[place] = days[place, 0] != instant
    places = pc.index_in(cells, written).fill_null(len(written)).to_numpy()
    return days[places], is_bad[places]


def overlapping(lines: Lines) -> np.ndarray:
    """Return a row for each line that overlaps its meter's line before, with the places of the two."""
    codes = lines.keys.dictionary_encode().indices.to_numpy()
    order = np.lexsort((lines.start, codes))
    earlier, later = order[:-1], order[1:]
    return np.column_stack([earlier, later])[
        (codes[earlier] == codes[later]) & (lines.start[later] < lines.end[earlier])
    ]


def mention_overlaps(path: Path, lines: Lines) -> None:
    """Warn of periods that overlap. They are not refused, since a file may list a whole year beside its parts."""
    if keys := pc.unique(lines.keys.take(overlapping(lines)[:, 1])).to_pylist():
        _log.warning(
            "%s: periods of %s%s overlap, so some days count twice. `to` is a period's last day.",
            path.name,
            ", ".join(keys[:5]),
            and_more(keys, 5),
        )
