"""Taking a meter out of what has been published. This goes round the gate, which may hold old days back for ever."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.time.spans import ALWAYS, Span
from heat_rollups.pipeline.engine.recipes import Recipe
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps.publishing.folder import Published
from heat_rollups.pipeline.steps.publishing.influxdb import PublishStep
from heat_rollups.pipeline.steps.publishing.month_files import MonthFiles, is_within
from heat_rollups.store.erasing import Subject


def folders(project: Pipeline) -> list[MonthFiles]:
    """Every folder that has ever been published to, and is still there."""
    notes = project.store.every(Published).values()
    return [folder for note in notes for folder in note.opened(project) if folder.path.is_dir()]


def erase_from_folders(project: Pipeline, subject: Subject) -> Iterator[str]:
    """Yields what is out of reach."""
    erased, known = Span(ALWAYS.start, subject.before), folders(project)

    def without_subject(rows: pa.Table) -> pa.Table:
        return rows.filter(pc.invert(pc.and_(pc.equal(rows.column(1), subject.key), is_within(rows, erased))))

    for folder in known:
        folder.rename_earlier_subfolders()
        with folder.locked():
            for file in (file for file in folder.files() if file.span.start < subject.before):
                if folder.owns(file):
                    folder.change(file, without_subject)
                elif not any(map(partial(MonthFiles.owns, file=file), known)):
                    yield f"{file.path}, which is damaged or was not written by this project"


def erase_from_influxdb(project: Pipeline, subject: Subject) -> Iterator[str]:
    """Yields what is out of reach."""
    steps = project.graph.of_kind(PublishStep)
    for step in steps:
        ours = step.claimed().clip(project.lifetime()).clip(Span(ALWAYS.start, subject.before))
        if not step.sink.erase(subject.key, ours):
            yield f"the key in {step.sink}: points cannot be deleted there, so their values were set to zero"
        if step.claimed().start > ALWAYS.start and not step.claimed().empty:
            yield f"points from before `publish_from` in {step.sink}, which this project did not write"
    recipes = project.store.every(Recipe).values()
    once = {tuple(sorted(recipe.settings["target"].items())) for recipe in recipes if "target" in recipe.settings}
    for bucket, measurement in sorted(once - {tuple(sorted(step.target)) for step in steps}):
        yield f"measurement {measurement[1]!r} in InfluxDB's bucket {bucket[1]!r}, which is no longer published to"
