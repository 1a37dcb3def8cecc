"""This module's sensor takes in the files that are dropped into the inbox.

Each run and each sensor on the way to a day costs seconds. So the tick itself takes in small files, and whoever has
landed a file builds its hours and days too, where that is little work. All else is left to runs and the other sensors.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import dagster as dg
from xxhash import xxh3_64_hexdigest

from heat_rollups.config.project import load_config
from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import may_start
from heat_rollups.defs.automation.jobs import op_job
from heat_rollups.defs.automation.patience import Errand
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.inbox import Emptied, empty_inbox, whole_files
from heat_rollups.pipeline.intake.ingest import Taken
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.mishaps import end_mishap, run_incident
from heat_rollups.pipeline.project.devices import load_devices

_LOOK_AGAIN_S = 15
_MOST_BYTES_IN_A_TICK = 2 * 2**20
_MOST_READINGS_BUILT = 30_000_000
INBOX_JOB = "inbox_job"


def make_inbox_sensor(keys: Partitions) -> dg.SensorDefinition:
    project = keys.project

    @dg.op(name=keys.name("take_in_files"))
    def take_in_files(context: dg.OpExecutionContext) -> None:
        emptied = empty_inbox(project.graph.of_kind(RawStep))
        for line in _what_became_of(emptied):
            context.log.info(line)
        _build_tiers(project, emptied.taken)

    description = "Takes in the files in inbox/, and builds their hours and days unless that is long work."
    job = op_job(INBOX_JOB, description, [take_in_files], keys)
    shortcut = _Shortcut(project)

    @dg.sensor(
        name=keys.name("inbox"),
        job=job,
        minimum_interval_seconds=1,  # so every round of the daemon, which come 5 s apart
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Watches the project's inbox/ folder, and takes in each file once it has stopped changing. "
        "Small files need no run.",
    )
    def inbox(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        files = whole_files(project, wait=True)  # sooner than the next tick
        if not files:
            end_mishap(project, run_incident(INBOX_JOB))  # whatever a run failed on has gone
            return dg.SkipReason("No whole file is waiting.")
        # Files that the last run left behind are tried again, but not at every tick.
        pause = _LOOK_AGAIN_S if context.cursor == _listed(files) else 0
        if shortcut.busy or not may_start(context.instance, keys, job.name, pause_s=pause):
            return dg.SkipReason("Waiting for the last files to be taken in, or pausing after them.")
        for line in (said := shortcut.take(files)):
            context.log.info(line)
        if shortcut.busy or not (left := set(files) & set(whole_files(project))):
            return dg.SkipReason("\n".join(said))
        context.update_cursor(_listed(list(left)))
        return dg.RunRequest()

    return inbox


class _Shortcut:
    """A shortcut takes in small files within the sensor's tick, without a run."""

    def __init__(self, project: Pipeline) -> None:
        self.busy = False
        self._project = project

    def take(self, files: Sequence[Path]) -> list[str]:
        """Take in the files if allowed, and return what to tell. Work that outlasts the tick goes on, as `busy`."""
        said: list[str] = []
        with suppress(OSError, UserError):  # the run meets it again, and reports it
            if self._may_take(files):
                self.busy = True
                Errand(lambda: self._work(files, said)).run()
        return said or ["Still taking in files."] * self.busy

    def _may_take(self, files: Sequence[Path]) -> bool:
        """Return whether a tick may take the files: they are small, no workers exist, and its settings are current."""
        project = self._project
        if project.config.workers or sum(path.stat().st_size for path in files) > _MOST_BYTES_IN_A_TICK:
            return False
        same_config = load_config(project.root) == project.config
        return same_config and load_devices(project.root, project.config.key_columns) == project.graph.devices

    def _work(self, files: Sequence[Path], said: list[str]) -> None:
        try:
            emptied = empty_inbox(self._project.graph.of_kind(RawStep), files)
            said += _what_became_of(emptied)
            _build_tiers(self._project, emptied.taken)
        finally:
            self.busy = False


def _what_became_of(emptied: Emptied) -> list[str]:
    """Return a line for each result. A rejected file is an incident of its own, so it fails no run."""
    rejected = (f"Moved {name} to inbox/rejected: {why}" for name, why in emptied.rejected.items())
    return [*map(str, emptied.taken), *rejected]


def _build_tiers(project: Pipeline, taken: Sequence[Taken]) -> None:
    """Build the tiers around new readings, if that is little work. A failure is retried by a sensor, in a run."""
    for each in () if project.config.workers else taken:
        # A reading also bears on the day before it, and on the one after.
        days = project.calendar.cover("day", Span(each.span.start - DAY, each.span.end + DAY))
        readings = sum(hour.rows for hour in project.store.partitions(each.raw.name, days))
        if not each.span.empty and readings <= _MOST_READINGS_BUILT:
            catch_up(project.graph.tiers(each.raw.measurement), patient=True, within=days)


def _listed(files: Sequence[Path]) -> str:
    """Return a hash of the paths for the cursor, since a file may be named after a meter."""
    return xxh3_64_hexdigest(str(sorted(files)).encode(errors="replace"))
