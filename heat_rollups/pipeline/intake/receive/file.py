"""Receiving one file: choosing its measurement, reading it, and checking what it holds."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

import pyarrow as pa

from heat_rollups.connectors.files.readings import ReadingsFile
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import refusals
from heat_rollups.pipeline.intake.receive.layouts import layouts_with_header, refuse_unrecognised_pipe, with_layout
from heat_rollups.pipeline.intake.receive.reading import Survey, layout_for, read_file
from heat_rollups.pipeline.intake.receive.remarks import (
    Flaw,
    flaw_of_rows_set_aside,
    remark_on_absent_fields,
    remark_on_intervals,
    remark_on_strays,
    remark_on_values,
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
    """`known_as` is the name that the file came under, with its folders, if it has been renamed since."""
    layouts = raws[0].project.config.layouts
    typed, options = options, with_layout(layouts, path, known_as or path.absolute(), options)
    raw, file, delivery, survey = _read_as_fitting(options.choose(raws), path, options)
    if options.layout is None and not path.is_file():
        refuse_unrecognised_pipe(layouts, file.header)
    conflicts = delivery.conflicts(raw)
    if not options.trust_counters:
        refusals.refuse_two_series(raw, path, file.unused, options, conflicts)
        refusals.refuse_falling_counters(raw, path, survey.sample)
    if options.layout and not (typed.key or layouts[options.layout].file_name):
        refusals.refuse_another_meters_file(raw, path, options, survey.sample)
    refusals.refuse_early_readings(raw, path, survey)

    name = (known_as or path).name
    delivery = delivery._replace(name=name, digest=file.digest(), flags=options.flags())
    set_aside_name = f"{Path(name).stem[:100].strip('-') or 'input'}.{delivery.digest[:8]}.csv"
    found: list[str | Flaw] = [f"{name} was read with layout {options.layout}."] if options.layout else []
    found += [f"{name}: {note}" for note in file.notes()]
    found += remark_on_intervals(raw, name, delivery.readings)
    # Whoever remembered a layout was told which fields it leaves out.
    found += remark_on_absent_fields(raw, name, file) if not (options.layout or options.wide) else ()
    found += [*remark_on_values(raw, name, survey), *remark_on_strays(raw, name, survey)]
    if conflicts.num_rows:
        found.append(f"{name} has {refusals.describe_conflicts(raw, conflicts)}. The last row counts.")
    remarks = [each.text if isinstance(each, Flaw) else each for each in found]
    flaws = [each for each in found if isinstance(each, Flaw)]
    flaws += flaw_of_rows_set_aside(survey.set_aside.num_rows, delivery.num_rows, set_aside_name)
    conflicting = refusals.count_conflicting(conflicts)
    return Received(raw, path, delivery, survey.set_aside, set_aside_name, conflicting, remarks, flaws)


def has_header(raws: Sequence[RawStep], path: Path) -> bool:
    """Whether the file names the columns of some measurement or layout."""
    if layouts_with_header(raws[0].project.config.layouts, path):
        return True
    for raw in raws:
        with suppress(UserError):
            ReadingsFile(path, layout_for(raw, IngestOptions()), now=raw.project.clock())
            return True
    return False


def _read_as_fitting(
    raws: Sequence[RawStep], path: Path, options: IngestOptions
) -> tuple[RawStep, ReadingsFile, Delivery, Survey]:
    """With several measurements, the file goes to the one whose columns it has."""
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
