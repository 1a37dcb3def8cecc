"""Finding the unused column that tells apart rows of one file which disagree about a reading."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import as_text
from heat_rollups.connectors.files.columns import holds_dates
from heat_rollups.connectors.files.readings import ReadingsFile
from heat_rollups.core.parsing.text import matches
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive.reading import layout_for

_EXAMINED = 200  # conflicts
_MOST_NUMBERED_REGISTERS = 8


def telling_column(
    raw: RawStep, path: Path, unused: list[str], options: IngestOptions, conflicts: pa.Table
) -> tuple[str, list[str]] | None:
    """The first unused column whose labels differ between the rows of half the conflicts or more, and those labels."""
    examined = conflicts[:: -(-conflicts.num_rows // _EXAMINED)]
    for column in unused:
        with suppress(UserError):  # a column that cannot be read as keys holds no labels
            labels = _labels(raw, path, column, options, examined)
            sides = [
                [labels[row["time"], row["field"], row[side]] for side in ("lowest", "highest")]
                for row in examined.to_pylist()
            ]
            apart = [one | other for one, other in sides if one != other and one.isdisjoint(other)]
            if 2 * len(apart) >= len(sides):
                return column, sorted(set().union(*apart))
    return None


def _labels(
    raw: RawStep, path: Path, column: str, options: IngestOptions, conflicts: pa.Table
) -> dict[tuple[int, str, float], set[str]]:
    """By time, field and value, what the column says. For that the file is read with this column as its key."""
    as_key = IngestOptions(column=(f"{raw.config.key}={column}",)).filled_from(replace(options, key=None))
    layout = layout_for(raw, as_key)
    labels: dict[tuple[int, str, float], set[str]] = defaultdict(set)
    fields = pc.unique(conflicts["field"]).to_pylist()
    for readings in _in_pieces(ReadingsFile(path, layout, options.read, now=raw.project.clock())):
        if not _holds_labels(readings["key"]):
            return defaultdict(set)
        at_those_times = readings.filter(pc.is_in(readings["time"], conflicts["time"].combine_chunks()))
        for field in fields:
            of_field = conflicts.filter(pc.equal(conflicts["field"], field))
            disputed = pa.chunked_array(of_field["lowest"].chunks + of_field["highest"].chunks).combine_chunks()
            rows = at_those_times.filter(pc.is_in(at_those_times[field], disputed))
            for time, label, value in zip(*(rows[name].to_pylist() for name in ("time", "key", field)), strict=True):
                labels[time, field, value].add(label)
    return labels


def _in_pieces(file: ReadingsFile) -> Iterator[pa.Table]:
    for part in file.parts():
        yield part().readings
    yield file.finish().readings


def _holds_labels(column: pa.ChunkedArray) -> bool:
    """Row numbers, times of export and other measurements differ between rows too, but name no register."""
    distinct = pc.unique(as_text(column))
    repeats = len(distinct) <= max(2, len(column) // 2)
    if not matches(distinct, r"[-+]?\d+([.,]\d+)?").all():
        is_register_code = matches(distinct, r"[\d:*-]*\d\.\d\d?\.\d+(\*\d+)?").all()  # OBIS, such as 1.8.0
        return bool(repeats and (is_register_code or not holds_dates(distinct)))
    return bool(repeats and len(distinct) <= _MOST_NUMBERED_REGISTERS and matches(distinct, r"\d+").all())
