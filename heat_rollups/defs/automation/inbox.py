"""Taking in the files that are dropped into the inbox."""

import dagster as dg

from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import may_start
from heat_rollups.defs.automation.jobs import op_job
from heat_rollups.pipeline.intake.inbox import empty_inbox, whole_files
from heat_rollups.pipeline.intake.raw import RawStep

_LOOK_AGAIN_S = 15


def make_inbox_sensor(keys: Partitions) -> dg.SensorDefinition:
    project = keys.project

    @dg.op(name=keys.name("take_in_files"))
    def take_in_files(context: dg.OpExecutionContext) -> None:
        taken, rejected = empty_inbox(project.graph.of_kind(RawStep))
        for each in taken:
            context.log.info(str(each))
        if rejected:
            raise dg.Failure("\n".join(f"Moved {name} to inbox/rejected: {why}" for name, why in rejected.items()))

    description = "Takes in the files in inbox/. Their hours and days are then built by other runs."
    job = op_job("inbox_job", description, [take_in_files], keys)

    @dg.sensor(
        name=keys.name("inbox"),
        job=job,
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Watches the project's inbox/ folder, and takes in each file once nothing is writing to it.",
    )
    def inbox(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        names = sorted(path.name for path in whole_files(project))
        if not names:
            return dg.SkipReason("No whole file is waiting.")
        # Files that the last run left behind are tried again, but not at every tick.
        pause = _LOOK_AGAIN_S if context.cursor == str(names) else 0
        if not may_start(context.instance, keys, job.name, pause_s=pause):
            return dg.SkipReason("Waiting for the last run, or pausing after it.")
        context.update_cursor(str(names))
        return dg.RunRequest()

    return inbox
