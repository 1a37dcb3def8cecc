"""One asset for each step. It reads its partition range, builds the step and reports what was built."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
import orjson

from heat_rollups.core.time.spans import ALWAYS, Span, subtract_spans
from heat_rollups.defs.assets.checks import Review, check_outputs, check_specs
from heat_rollups.defs.assets.event_log import events_kept_open
from heat_rollups.defs.assets.partitions import PARTITIONS_PER_RUN, Partitions
from heat_rollups.defs.assets.runs import REPAIR_TAG, wait_for_offset
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.engine.catch_up import Watch
from heat_rollups.pipeline.engine.gate import NotReady, Wait
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.store.manifest import IS_COMPLETE, IS_STALE, IS_UNTOLD, Partition, partitions

_NEIGHBOURS_REPORTED = 200  # the partition_status sensor reports any more


def make_asset(step: Step, keys: Partitions, watch: Watch) -> dg.AssetsDefinition:
    inputs = [shown for source in step.inputs for shown in (source.inputs if source.internal else [source])]

    @dg.asset(
        name=step.name,
        description=step.description,
        group_name=step.measurement,
        deps=[source.name for source in inputs],
        partitions_def=keys.by_grain[step.grain],
        backfill_policy=dg.BackfillPolicy.multi_run(PARTITIONS_PER_RUN[step.grain]),
        kinds={"influxdb" if step.publishes else "parquet"},
        check_specs=check_specs(step, keys),
    )
    def build_partitions(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with events_kept_open(context.instance, context.run.run_id):
            yield from build_and_report(context)

    def build_and_report(context: dg.AssetExecutionContext) -> Iterator[Any]:
        store, span = step.project.store, keys.span(step, *context.partition_key_range)
        # Whatever a person starts re-reads and recomputes; automation builds only what is missing or stale.
        force = REPAIR_TAG not in context.run.tags or context.run.parent_run_id is not None
        wait_for_offset(step, context.run)
        revision = store.revision()
        failure = _try_build(step, span, force, watch)

        changed = (IS_COMPLETE, IS_UNTOLD, ~IS_STALE, partitions.c.revision > revision)
        neighbours = [part for part in store.partitions(step.name, ALWAYS, *changed) if part.span.clip(span).empty]
        reported = neighbours[-_NEIGHBOURS_REPORTED:]
        built = store.partitions(step.name, span, IS_COMPLETE)
        if unfinished := subtract_spans([span], (part.span for part in built)):
            failure = failure or NotReady(
                step, [Wait(step, hours, "its offset has not passed") for hours in unfinished]
            )
        if failure:
            reported += _built_despite(step, built, failure)
        review = Review(step, keys, reported)
        yield from (materialization(step, keys, part, review) for part in reported)
        yield from review.evaluations(context.instance)
        store.mark_told(reported)
        if failure:
            raise dg.Failure(str(failure), allow_retries=False)
        review = Review(step, keys, built)
        for part in built:
            context.add_asset_metadata(metadata(part, review), partition_key=keys.key(step, part.start))
        yield dg.MaterializeResult()
        yield from review.evaluations(context.instance)
        yield from check_outputs(context)
        store.mark_told(built)

    return build_partitions


def materialization(step: Step, keys: Partitions, partition: Partition, review: Review) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(
        step.name, partition=keys.key(step, partition.start), metadata=metadata(partition, review)
    )


def metadata(partition: Partition, review: Review) -> dict[str, Any]:
    return review.pictures(partition) | (orjson.loads(partition.summary) or {"rows": 0})


def _try_build(step: Step, span: Span, force: bool, watch: Watch) -> UserError | None:
    try:
        build(step, span, force=force, advance=watch(step, [span]))
    except UserError as error:
        return error
    return None


def _built_despite(step: Step, stored: list[Partition], failure: UserError) -> list[Partition]:
    """Of a failed run's partitions, those that are in order all the same."""
    if not isinstance(failure, NotReady):
        return [part for part in stored if not part.told and not part.stale]
    held = [step.project.calendar.cover(step.grain, wait.span) for wait in failure.waits]
    return [part for part in stored if not part.stale and subtract_spans([part.span], held)]
