"""The project's jobs. Each carries the project's tag and its own executor, so it can sit among another team's."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import project_tag
from heat_rollups.pipeline.engine.step import Step


def job_name(step: Step) -> str:
    """The list of runs shows only a name's first fourteen letters, so the tier comes before the measurement."""
    tier = step.name.removeprefix(f"{step.measurement}_")
    return f"build_{step.name}" if tier == step.name else f"{tier}_of_{step.measurement}"


def asset_job(name: str, description: str, assets: Sequence[dg.AssetKey], keys: Partitions) -> Any:
    return dg.define_asset_job(
        keys.name(name), assets, description=description, tags=project_tag(keys), executor_def=asset_executor(keys)
    )


def op_job(name: str, description: str, ops: Sequence[dg.OpDefinition], keys: Partitions) -> dg.JobDefinition:
    """These never go to the workers: they read inbox/ and corrections.csv, which only the serving machine need have."""

    @dg.job(name=keys.name(name), description=description, tags=project_tag(keys), executor_def=dg.in_process_executor)
    def job() -> None:
        for op in ops:
            op()

    return job


def asset_executor(keys: Partitions) -> dg.ExecutorDefinition:
    if not keys.project.config.workers:
        return dg.in_process_executor
    keys.project.workers()  # says what is missing before the import can fail
    from heat_rollups.defs.cluster.executor import make_executor

    return make_executor(keys)
