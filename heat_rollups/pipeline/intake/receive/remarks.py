"""What a person should know about a file that is taken in all the same."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from heat_rollups.config.fields import format_duration
from heat_rollups.config.measurements import interval_fields
from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.connectors.files.readings import ReadingsFile
from heat_rollups.core.arrays.tables import values
from heat_rollups.core.readings.intervals import interval_pairs, intervals_extent
from heat_rollups.core.time.spans import SECOND
from heat_rollups.core.words import counted, list_names
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive.reading import Survey, counter_units

SET_ASIDE_FOLDER = "set_aside"
_MANY_ROWS = 1000
_LARGE_SHARE = 0.05
_TELLING_VALUES = 10  # fewer may all be invalid by chance


class Flaw(NamedTuple):
    """A remark that must not go unseen."""

    kind: str  # a file without a flaw of this kind can mend it
    text: str


def remark_on_absent_fields(raw: RawStep, name: str, file: ReadingsFile) -> Iterator[str | Flaw]:
    counters = counter_units(raw)
    # A file may lack a field, but with other columns to spare it is likelier to have it under another name.
    if (absent := [field for field in raw.columns if field not in file.fields]) and file.unused:
        text = (
            f"{name} has no {' and no '.join(absent)}. If that is one of its other columns "
            f"({list_names(file.unused)}), take it in again with --column {absent[0]}=NAME."
        )
        yield Flaw(f"no {absent[0]}", text) if absent[0] in counters else text


def remark_on_values(raw: RawStep, name: str, survey: Survey) -> Iterator[str | Flaw]:
    counters = counter_units(raw)
    of_intervals = {interval_fields(field)[0]: field for field in counters}
    for column, given in survey.given.items():
        field, invalid = of_intervals.get(column, column), given - survey.valid[column]
        why = f"{'negative, ' if field in counters else ''}outside `valid` or listed in `missing`"
        if given and invalid == given:
            text = (
                f"Every value of {field} in {name} ({given:,}) is invalid: {why}. None of them counts. If it is the "
                f"wrong column, take the file in again with --column {field}=NAME."
            )
            yield Flaw(f"no {field}", text) if given >= _TELLING_VALUES else text
        elif invalid:
            some = counted(invalid, "invalid value")
            yield f"{name} has {some} of {field} ({why}); such a value replaces nothing."


def remark_on_intervals(raw: RawStep, name: str, readings: pa.Table) -> Iterator[str]:
    """Says which length was worked out, so that a person can see if it is the wrong one."""
    for field, (_, length) in interval_pairs(readings.column_names).items():
        seconds = values(readings, length)
        if len(seconds := seconds[seconds > 0]) and (covered := intervals_extent(readings)):
            lengths = dict.fromkeys(format_duration(int(each) * SECOND) for each in (seconds.min(), seconds.max()))
            yield (
                f"{name} has {counted(len(seconds), 'interval')} of {field}, {' to '.join(lengths)} long, from "
                f"{raw.project.show(covered.start)} to {raw.project.show(covered.end)}."
            )


def remark_on_strays(raw: RawStep, name: str, survey: Survey) -> Iterator[str]:
    if survey.strays:
        first, count = min(survey.strays).first, sum(stretch.readings for stretch in survey.strays)
        yield (
            f"Set aside {counted(count, 'stray reading')} of {name}, dated years before the rest, from "
            f"{raw.project.show(first)}. To keep such readings, set start = {raw.project.show_day(first)} in "
            f"{CONFIG_FILE} and take the file in again."
        )


def flaw_of_rows_set_aside(set_aside: int, usable: int, kept_as: str) -> Iterator[Flaw]:
    if set_aside and set_aside >= min(_MANY_ROWS, _LARGE_SHARE * (set_aside + usable)):
        yield Flaw(
            "set aside",
            f"{set_aside:,} of its {counted(set_aside + usable, 'row')} could not be used. Correct them in "
            f"{SET_ASIDE_FOLDER}/{kept_as} and take that in, or take in a corrected file of the same name.",
        )
