"""This module takes in files of readings once they have been received."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from heat_rollups.connectors.files.write import write_table
from heat_rollups.core.time.spans import Span
from heat_rollups.core.words import counted
from heat_rollups.pipeline.intake.imports import Import
from heat_rollups.pipeline.intake.problems import end_mended
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import SET_ASIDE_FOLDER, Received
from heat_rollups.pipeline.project.forgotten import forgotten


class Taken(NamedTuple):
    raw: RawStep
    span: Span
    new: int
    corrected: int
    repeated: int
    conflicting: int  # readings about which rows of one file disagree
    kept_out: int  # readings with a value that had been replaced before
    set_aside: dict[Path, int]  # the files that keep unusable rows, and how many each has
    remarks: list[str]
    imports: dict[Path, Import]

    def __str__(self) -> str:
        counts = [f"{self.corrected:,} corrected", f"{self.repeated:,} repeated"]
        counts += [f"{self.conflicting:,} conflicting"] if self.conflicting else []
        counts += [f"{self.kept_out:,} kept out"] if self.kept_out else []
        counts += [f"{sum(self.set_aside.values()):,} set aside"]
        lines = [f"{self.raw.measurement}: took {counted(self.new, 'new reading')}; {', '.join(counts)}", *self.remarks]
        for path, rows in self.set_aside.items():
            lines.append(f"{SET_ASIDE_FOLDER}/{path.name} has {counted(rows, 'unusable row')}, with the reason.")
        if self.kept_out:
            lines.append(
                f"Kept out: {counted(self.kept_out, 'reading')} with a value that another delivery has replaced. "
                "To make these values count again, run `heat-rollups ingest --again`."
            )
        return "\n".join(lines)


def take(
    files: Sequence[Received],
    *,
    close_day: bool,
    again: bool = False,
    advance: Callable[[int], None] = lambda readings: None,
) -> list[Taken]:
    """Land the files, those of one measurement all or none, and keep the rows that could not be used."""
    results = []
    for raw in dict.fromkeys(file.raw for file in files):
        own = [file for file in files if file.raw is raw]
        pushed = push(raw, [file.delivery for file in own], close_day=close_day, again=again, advance=advance)
        set_aside = {_write_set_aside(file): file.set_aside.num_rows for file in own if file.set_aside.num_rows}
        end_mended(raw.project, own)
        new, corrected, kept_out, sealed = pushed.landed
        conflicting = sum(file.conflicting for file in own)
        gone = forgotten(raw.project.store)
        erased = sum(file.delivery.count_erased(gone) for file in own)
        repeated = (
            sum(file.delivery.num_rows for file in own) - new - corrected - kept_out - sealed - conflicting - erased
        )
        remarks = [remark for file in own for remark in file.remarks]
        if erased:
            remarks.append(f"Left out: {counted(erased, 'reading')} from time that `heat-rollups forget` has erased.")
        if sealed:
            remarks.append(f"Left out: {counted(sealed, 'reading')}. {raw.say_sealed()}")
        filled = [file.path for file in own if not file.delivery.extent().empty]
        imports = dict(zip(filled, pushed.imports, strict=True))
        results.append(
            Taken(raw, pushed.span, new, corrected, repeated, conflicting, kept_out, set_aside, remarks, imports)
        )
    return results


def _write_set_aside(file: Received) -> Path:
    folder = file.raw.project.root / SET_ASIDE_FOLDER
    folder.mkdir(exist_ok=True)
    write_table(file.set_aside, folder / file.set_aside_name)
    return folder / file.set_aside_name
