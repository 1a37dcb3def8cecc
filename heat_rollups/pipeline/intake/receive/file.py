"""This module receives one file, and words what a person should know about it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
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
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import refusals
from heat_rollups.pipeline.intake.receive.layouts import layouts_with_header, refuse_unrecognised_pipe, with_layout
from heat_rollups.pipeline.intake.receive.reading import FileFacts, counter_units, layout_for, read_file

SET_ASIDE_FOLDER = "set_aside"
_MANY_ROWS = 1000
_LARGE_SHARE = 0.05
_TELLING_VALUES = 10  # fewer may all be invalid by chance


class Flaw(NamedTuple):
    """A flaw is a remark on a file that must not go unseen, so the inbox reports it as a problem."""

    kind: str  # a file without a flaw of this kind can mend it
    text: str


def _remark_on_absent_fields(raw: RawStep, name: str, file: ReadingsFile) -> Iterator[str | Flaw]:
    counters = counter_units(raw)
    # A file may lack a field, but with other columns to spare it is likelier to have it under another name.
    if (absent := [field for field in raw.columns if field not in file.fields]) and file.unused:
        text = (
            f"{name} has no {' and no '.join(absent)}. If that is one of its other columns "
            f"({list_names(file.unused)}), take it in again with --column {absent[0]}=NAME."
        )
        yield Flaw(f"no {absent[0]}", text) if absent[0] in counters else text


def _remark_on_values(raw: RawStep, name: str, facts: FileFacts) -> Iterator[str | Flaw]:
    counters = counter_units(raw)
    of_intervals = {interval_fields(field)[0]: field for field in counters}
    for column, given in facts.given.items():
        field, invalid = of_intervals.get(column, column), given - facts.valid[column]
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


def _remark_on_intervals(raw: RawStep, name: str, readings: pa.Table) -> Iterator[str]:
    """Say which lengths of interval were worked out, so that a person can see if they are wrong."""
    for field, (_, length) in interval_pairs(readings.column_names).items():
        seconds = values(readings, length)
        if len(seconds := seconds[seconds > 0]) and (covered := intervals_extent(readings)):
            lengths = dict.fromkeys(format_duration(int(each) * SECOND) for each in (seconds.min(), seconds.max()))
            yield (
                f"{name} has {counted(len(seconds), 'interval')} of {field}, {' to '.join(lengths)} long, from "
                f"{raw.project.show(covered.start)} to {raw.project.show(covered.end)}."
            )


def _remark_on_strays(raw: RawStep, name: str, facts: FileFacts) -> Iterator[str]:
    if facts.strays:
        first, count = min(facts.strays).first, sum(stretch.readings for stretch in facts.strays)
        yield (
            f"Set aside {counted(count, 'stray reading')} of {name}, dated years before the rest, from "
            f"{raw.project.show(first)}. To keep such readings, set start = {raw.project.show_day(first)} in "
            f"{CONFIG_FILE} and take the file in again."
        )


def _flaw_of_rows_set_aside(set_aside: int, usable: int, kept_as: str) -> Iterator[Flaw]:
    if set_aside and set_aside >= min(_MANY_ROWS, _LARGE_SHARE * (set_aside + usable)):
        yield Flaw(
            "set aside",
            f"{set_aside:,} of its {counted(set_aside + usable, 'row')} could not be used. Correct them in "
            f"{SET_ASIDE_FOLDER}/{kept_as} and take that in, or take in a corrected file of the same name.",
        )


class Received(NamedTuple):
    raw: RawStep
    path: Path
    delivery: Delivery
    set_aside: pa.Table
    set_aside_name: str  # of the file that is to keep those rows
    conflicting: int  # readings about which its rows disagree
    remarks: list[str]
    flaws: list[Flaw]


def receive(raws: Sequence[RawStep], path: Path, options: IngestOptions, known_as: PurePath | None = None) -> Received:
    """Read and check a file. `known_as` is the path that it came under, if it has been renamed since."""
    layouts = raws[0].project.config.layouts
    typed, options = options, with_layout(layouts, path, known_as or path.absolute(), options)
    raw, file, delivery, facts = _read_as_fitting(options.choose(raws), path, options)
    if options.layout is None and not path.is_file():
        refuse_unrecognised_pipe(layouts, file.header)
    conflicts = delivery.conflicts(raw)
    if not options.trust_counters:
        refusals.refuse_two_series(raw, path, file.unused, options, conflicts)
        refusals.refuse_falling_counters(raw, path, facts.sample)
    if options.layout and not (typed.key or layouts[options.layout].file_name):
        refusals.refuse_another_meters_file(raw, path, options, facts.sample)
    refusals.refuse_early_readings(raw, path, facts)

    name = (known_as or path).name
    delivery = delivery._replace(name=name, digest=file.digest(), flags=options.flags())
    set_aside_name = f"{Path(name).stem[:100].strip('-') or 'input'}.{delivery.digest[:8]}.csv"
    found: list[str | Flaw] = [f"{name} was read with layout {options.layout}."] if options.layout else []
    found += [f"{name}: {note}" for note in file.notes()]
    found += _remark_on_intervals(raw, name, delivery.readings)
    # Whoever remembered a layout was told which fields it leaves out.
    found += _remark_on_absent_fields(raw, name, file) if not (options.layout or options.wide) else ()
    found += [*_remark_on_values(raw, name, facts), *_remark_on_strays(raw, name, facts)]
    if conflicts.num_rows:
        found.append(f"{name} has {refusals.describe_conflicts(raw, conflicts)}. The last row counts.")
    remarks = [each.text if isinstance(each, Flaw) else each for each in found]
    flaws = [each for each in found if isinstance(each, Flaw)]
    flaws += _flaw_of_rows_set_aside(facts.set_aside.num_rows, delivery.num_rows, set_aside_name)
    conflicting = refusals.count_conflicting(conflicts)
    return Received(raw, path, delivery, facts.set_aside, set_aside_name, conflicting, remarks, flaws)


def has_header(raws: Sequence[RawStep], path: Path) -> bool:
    """Return whether the file names the columns of some measurement or layout."""
    if layouts_with_header(raws[0].project.config.layouts, path):
        return True
    for raw in raws:
        with suppress(UserError):
            ReadingsFile(path, layout_for(raw, IngestOptions()), now=raw.project.clock())
            return True
    return False


def _read_as_fitting(
    raws: Sequence[RawStep], path: Path, options: IngestOptions
) -> tuple[RawStep, ReadingsFile, Delivery, FileFacts]:
    """Read the file as the one measurement whose columns it has, and refuse it if none or several fit."""
    fitting, misfits = [], []
    for raw in raws:
        try:
            file = ReadingsFile(path, layout_for(raw, options), options.read, now=raw.project.clock())
            fitting.append((raw, file, *read_file(raw, file, options)))
        except UserError as error:
            if len(raws) == 1 or str(path) == "-":
                raise
            misfits.append(f"\n  as {raw.measurement}: {error}")
    if not fitting:
        raise UserError(f"{path} fits no measurement:{''.join(misfits)}")
    if len(fitting) > 1:
        names = " and ".join(raw.measurement for raw, *_ in fitting)
        raise UserError(f"{path} fits both {names}; choose with `heat-rollups ingest --measurement`")
    return fitting[0]
