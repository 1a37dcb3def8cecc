"""The daily sweep finds old changes at the sources, and drops the rows, files and runs that are no longer needed."""

from collections.abc import Sequence

import dagster as dg

from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import RUNS_KEPT, forget_old_runs, may_start
from heat_rollups.defs.automation.jobs import op_job
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.housekeeping import collect_garbage, needs_sweep, sweep_history
from heat_rollups.pipeline.operate.mishaps import has_mishap, run_incident
from heat_rollups.pipeline.operate.retention import expire

_JOB = "daily_sweep_job"
_RETRY_S = 600
_DAY_S = 24 * 3600
_CHORES = (
    "Looks for older readings that have changed at a source, drops what is past its `keep_` setting, joins small "
    f"files, and deletes unused files and this project's runs after {RUNS_KEPT.days} days."
)


def make_sweep_sensor(sources: Sequence[RawStep], keys: Partitions) -> dg.SensorDefinition:
    """Make the sweep's sensor. A schedule would not make up for a day on which the daemon was down."""
    project = keys.project

    @dg.op(name=keys.name("drop_expired"))
    def drop_expired(context: dg.OpExecutionContext) -> None:
        context.log.info("\n".join(expire(project)) or "Nothing has expired.")

    @dg.op(name=keys.name("tidy_up"))
    def tidy_up(context: dg.OpExecutionContext) -> None:
        files, runs = collect_garbage(project), forget_old_runs(context.instance, keys)
        context.log.info(f"Deleted {files} unused files and {runs} old runs.")

    @dg.op(name=keys.name("sweep_sources"))
    def sweep_sources(context: dg.OpExecutionContext) -> None:
        errors = []
        for raw in sources:
            try:
                changed = ", ".join(map(project.show_span, sweep_history(raw)))
                context.log.info(f"Changed at the source of {raw.name}: {changed or 'nothing'}.")
            except UserError as error:
                errors.append(f"{raw.name}: {error}")
        if errors:
            raise dg.Failure("\n".join(errors))

    job = op_job(_JOB, _CHORES, [drop_expired, sweep_sources, tidy_up], keys)

    @dg.sensor(
        name=keys.name("daily_sweep"),
        job=job,
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Runs once a day, and {_RETRY_S // 60} minutes after a failure. {_CHORES}",
    )
    def daily_sweep(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        is_due = any(map(needs_sweep, sources)) or has_mishap(project, run_incident(_JOB))
        source_is_down = any(has_mishap(project, run_incident(raw.name)) for raw in sources)
        pause = _RETRY_S if is_due and not source_is_down else _DAY_S
        if may_start(context.instance, keys, job.name, pause_s=pause):
            return dg.RunRequest()
        return dg.SkipReason("The last sweep is recent.")

    return daily_sweep
