"""Taking in the files that are dropped into the inbox."""

import dagster as dg

from heat_rollups.defs.assets.runs import may_start
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.inbox import empty_inbox, whole_files

_LOOK_AGAIN_S = 15


def make_inbox_sensor(project: Pipeline) -> dg.SensorDefinition:
    @dg.op
    def take_in_files(context: dg.OpExecutionContext) -> None:
        taken, rejected = empty_inbox(project)
        for each in taken:
            context.log.info(str(each))
        if rejected:
            raise dg.Failure("\n".join(f"Moved {name} to inbox/rejected: {why}" for name, why in rejected.items()))

    @dg.job(description="Lands the whole files in inbox/. The repair sensors then build what they touch.")
    def inbox_job() -> None:
        take_in_files()

    @dg.sensor(job=inbox_job, minimum_interval_seconds=5, default_status=dg.DefaultSensorStatus.RUNNING)
    def inbox(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Starts a run when inbox/ holds files that nothing is writing to."""
        names = sorted(path.name for path in whole_files(project))
        if not names:
            return dg.SkipReason("No whole file is waiting.")
        # Files that the last run left behind are tried again, but not at every tick.
        pause = _LOOK_AGAIN_S if context.cursor == str(names) else 0
        if not may_start(context.instance, inbox_job.name, pause_s=pause):
            return dg.SkipReason("Waiting for the last run, or pausing after it.")
        context.update_cursor(str(names))
        return dg.RunRequest()

    return inbox
