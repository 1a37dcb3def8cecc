"""This module makes each step's asset, which reads its partition range, builds the step and reports what was built."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from heat_rollups.core.time.spans import ALWAYS, HOUR, Span, subtract_spans
from heat_rollups.defs.assets.checks import PartitionReport, check_outputs, check_specs
from heat_rollups.defs.assets.event_log import events_kept_open
from heat_rollups.defs.assets.pages import describe_asset, explain_outdated, outdated_inputs
from heat_rollups.defs.assets.partitions import PARTITIONS_PER_RUN, Partitions
from heat_rollups.defs.assets.runs import EXPLAINED, failing_within, span_tag, started_by_hand, wait_for_offset, work_of
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import Watch, build
from heat_rollups.pipeline.engine.gate import NotReady, Wait, expected
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.late import late_changes, say_late
from heat_rollups.store.manifest import IS_COMPLETE, IS_STALE, IS_UNTOLD, Partition, partitions

_WHY = "why"  # a tag, which the list of runs shows
_NEIGHBOURS_REPORTED = 200  # the partition_status sensor reports any more


class Outdated(UserError):
    """A step was built as asked, but from inputs that today's settings have not reached."""


def make_asset(step: Step, keys: Partitions, watch: Watch) -> dg.AssetsDefinition:
    # A project's first month may begin before its first day does.
    by_time = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)

    @dg.asset(
        key=keys.asset(step),
        description=describe_asset(step, keys.end),
        group_name=keys.name(step.measurement),
        deps=[dg.AssetDep(keys.asset(each), partition_mapping=by_time) for each in step.shown_inputs],
        partitions_def=keys.by_grain[step.grain],
        backfill_policy=dg.BackfillPolicy.multi_run(PARTITIONS_PER_RUN[step.grain]),
        output_required=False,
        kinds=None if step.publishes else {"parquet"},  # a badge would cut their long names to look alike
        check_specs=check_specs(step, keys),
    )
    def build_partitions(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with events_kept_open(context.instance, context.run.run_id):
            wait_for_offset(step, context.run)
            yield from _Materializing(context, keys, watch).run(step)

    return build_partitions


class _Materializing:
    def __init__(self, context: dg.AssetExecutionContext, keys: Partitions, watch: Watch) -> None:
        self._context, self._keys, self._watch = context, keys, watch
        # Whatever a person starts re-reads and recomputes; automation builds only what is missing or stale.
        self._by_hand = started_by_hand(context.run)

    def run(self, step: Step) -> Iterator[Any]:
        context, project = self._context, step.project
        asked = self._keys.span(step, *context.partition_key_range)
        span = self._with_readings(step, asked)
        parts = (step, *step.internal_inputs)
        reasons = {str(old.stale) for part in parts for old in project.store.partitions(part.name, span, IS_STALE)}
        context.instance.add_run_tags(context.run.run_id, span_tag(step, asked))
        built, neighbours, failure = self._build(step, span)
        self._say_why(step, span, reasons)
        self._say_limits(step, asked, span)
        if not failure and span == asked:
            yield from self._report(step, neighbours)
            yield from self._succeed(step, built)
            return
        yield from self._report(step, neighbours + built)
        refused = isinstance(failure, NotReady | Outdated)
        if not failure or (refused and self._by_hand):
            # Dagster skips whatever follows this step, though most of the range may be there to build from.
            for later in self._later_steps(step):
                built, neighbours, _ = self._build(later, span)
                yield from self._report(later, neighbours + built)
        if failure:
            raise dg.Failure(str(failure), EXPLAINED if refused else {}, allow_retries=False)
        yield from check_outputs(context)

    def _with_readings(self, step: Step, asked: Span) -> Span:
        """Return the part of `asked` to build. Time without readings stays missing, as a failure would turn it red."""
        project = step.project
        has_source = project.config.measurements[step.measurement].source
        end = asked.end if has_source else expected(step, project.clock()).end
        return asked.clip(Span(step.first_instant(project.store), end)) if self._by_hand else asked

    def _say_limits(self, step: Step, asked: Span, span: Span) -> None:
        project = step.project
        if self._by_hand and asked.start < (unsealed_from := step.backfills_from(project.store)):
            self._say(f"The days before {project.show_day(unsealed_from)} are sealed, so they stay as they are.")
        elif span != asked:
            self._say(
                f"The readings end at {project.show(step.readings_end(project.clock()))}, so nothing later was built."
            )

    def _say(self, why: str) -> None:
        self._context.log.info(why)
        self._context.instance.add_run_tags(self._context.run.run_id, {_WHY: why})

    def _say_why(self, step: Step, span: Span, reasons: set[str]) -> None:
        """Log and tag why a repair runs: late readings if they have only just come, or else why it was stale."""
        if reasons and not self._by_hand:
            fresh = [each for each in late_changes(step, span) if each.at > step.project.clock() - HOUR]
            self._say(say_late(step, fresh, span) or "; ".join(sorted(reasons)))

    def _build(self, step: Step, span: Span) -> tuple[list[Partition], list[Partition], UserError | None]:
        """Build `span`. Return its partitions that are in order, others that changed with them, and any error."""
        if span.empty:
            return [], [], None
        store = step.project.store
        revision = store.revision()
        failure: UserError | None = None
        try:
            build(step, span, force=self._by_hand, advance=self._watch(step, [span]))
        except UserError as error:
            failure = error
        changed = (IS_COMPLETE, IS_UNTOLD, ~IS_STALE, partitions.c.revision > revision)
        neighbours = [part for part in store.partitions(step.name, ALWAYS, *changed) if part.span.clip(span).empty]
        built = store.partitions(step.name, span, IS_COMPLETE)
        failure = failure or self._lacking(step, span, built)
        return _built_despite(step, built, failure), neighbours[-_NEIGHBOURS_REPORTED:], failure

    def _lacking(self, step: Step, span: Span, built: list[Partition]) -> UserError | None:
        """Return why a build that raised nothing is still not what was asked for, or None if it is."""
        if unfinished := subtract_spans([span], (part.span for part in built)):
            return NotReady(step, [Wait(step, hours, "its offset has not passed") for hours in unfinished])
        # Publishing is asked only to copy what is stored.
        expects_new_figures = self._by_hand and not step.publishes
        if expects_new_figures and (inputs := outdated_inputs(step, span)):
            return Outdated(explain_outdated(step, inputs))
        return None

    def _later_steps(self, step: Step) -> list[Step]:
        in_run = work_of(self._context.instance, self._context.run, self._keys)
        return [later for later in self._keys.project.graph.assets() if later in in_run and later in step.descendants()]

    def _report(self, step: Step, built: list[Partition]) -> Iterator[Any]:
        review = PartitionReport(step, self._keys, built)
        yield from map(review.materialization, built)
        yield from review.evaluations(self._context.instance)
        step.project.store.mark_told(built)

    def _succeed(self, step: Step, built: list[Partition]) -> Iterator[Any]:
        context, review = self._context, PartitionReport(step, self._keys, built)
        for part in built:
            context.add_asset_metadata(review.page(part), partition_key=self._keys.key(step, part.start))
        yield dg.MaterializeResult()
        yield from review.evaluations(context.instance)
        yield from check_outputs(context)
        step.project.store.mark_told(built)


def _built_despite(step: Step, stored: list[Partition], failure: UserError | None) -> list[Partition]:
    """Return those of a run's partitions that are in order, even if the run failed."""
    if failure is None or isinstance(failure, Outdated):
        return stored
    if not isinstance(failure, NotReady):
        stored, held = [part for part in stored if not part.told], failing_within(step, ALWAYS)
    else:
        held = [step.project.calendar.cover(step.grain, wait.span) for wait in failure.waits]
    return [part for part in stored if not part.stale and subtract_spans([part.span], held)]
