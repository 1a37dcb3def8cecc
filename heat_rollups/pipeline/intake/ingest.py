"""Taking in files of readings once they have been received, and taking one back."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from heat_rollups.connectors.files.content import open_content
from heat_rollups.connectors.files.write import write_table
from heat_rollups.core.time.spans import Span
from heat_rollups.core.words import counted
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.imports import Undone, take_back
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import IngestOptions, Received, candidates

SET_ASIDE_FOLDER = "set_aside"


class Taken(NamedTuple):
    raw: RawStep
    span: Span
    new: int
    corrected: int
    repeated: int
    overruled: int
    set_aside: dict[Path, int]  # the files that keep unusable rows, and how many each has
    notes: list[str]

    def __str__(self) -> str:
        counts = f"{self.corrected:,} corrected, {self.repeated:,} repeated, {sum(self.set_aside.values()):,} set aside"
        lines = [f"{self.raw.measurement}: took {counted(self.new, 'new reading')}; {counts}", *self.notes]
        for path, rows in self.set_aside.items():
            lines.append(f"{SET_ASIDE_FOLDER}/{path.name} has {counted(rows, 'unusable row')}, with the reason.")
        if self.overruled:
            lines.append(
                f"Not applied: {counted(self.overruled, 'reading')} that a later delivery has corrected since these "
                "were first taken in. To make these values count again, run `heat-rollups ingest --again`."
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
        kept = {_keep(file): file.set_aside.num_rows for file in own if file.set_aside.num_rows}
        new, corrected, overruled = pushed.landed
        repeated = sum(file.delivery.readings.num_rows for file in own) - new - corrected - overruled
        notes = [file.note for file in own if file.note]
        results.append(Taken(raw, pushed.span, new, corrected, repeated, overruled, kept, notes))
    return results


def undo(project: Pipeline, path: Path, options: IngestOptions) -> Undone:
    """Take a file back. The file itself need not exist any more."""
    digest = open_content(path).digest if path.is_file() and path.stat().st_size else None
    return take_back(candidates(project, options), path.name, digest, options.key)


def _keep(file: Received) -> Path:
    folder = file.raw.project.root / SET_ASIDE_FOLDER
    folder.mkdir(exist_ok=True)
    path = folder / f"{Path(file.delivery.name).stem[:100].strip('-') or 'input'}.{file.delivery.digest[:8]}.csv"
    write_table(file.set_aside, path)
    return path
