"""This module reports each partition to Dagster, in a run or without one: its page and, for a day, its checks."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

import dagster as dg

from heat_rollups.core.time.spans import DAY, Span, intersect_spans
from heat_rollups.defs.assets.event_log import as_target, events_kept_open
from heat_rollups.defs.assets.holds import link_to_desk
from heat_rollups.defs.assets.pages import explain_outdated, figures, outdated_inputs, total
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import project_tag, span_tag
from heat_rollups.pipeline.billing.holds import held_by_day, held_keys, held_message, holds
from heat_rollups.pipeline.engine.step import NOTHING, Step
from heat_rollups.pipeline.intake.late import late_changes, say_late
from heat_rollups.pipeline.operate.mishaps import Troubles
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.pipeline.steps.checks import Check, CheckedDay, Verdict, check_days, checks_of
from heat_rollups.pipeline.steps.closed_months import month_name
from heat_rollups.report.load_curve import load_curve
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Partition

HELD = Check("held_meters", "No meter's figure for the day is held; see `heat-rollups review`.", withholds=False)

_CONCERNS_SHOWN = 15
_STILL_NEWS = 3 * DAY  # a warning about a day that ended longer ago is history


def check_specs(step: Step, keys: Partitions) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(
            check.name, asset=keys.asset(step), description=check.description, partitions_def=keys.by_grain[step.grain]
        )
        for check in (*checks_of(step), *([HELD] if _is_invoiced(step) else []))
    ]


def _is_invoiced(step: Step) -> TypeGuard[DailyStep]:
    return isinstance(step, DailyStep) and bool(step.tier.counters)


def check_outputs(context: dg.AssetExecutionContext) -> Iterator[dg.Output]:
    """Yield an empty output for each selected check, which Dagster demands of a run that succeeds."""
    for name, spec in context.assets_def.check_specs_by_output_name.items():
        if spec.key in context.selected_asset_check_keys:
            yield dg.Output(None, name)


class PartitionReport:
    """A review is what Dagster is told of some partitions: their pages, and the results of their checks."""

    def __init__(self, step: Step, keys: Partitions, partitions: Sequence[Partition]) -> None:
        self._step, self._keys = step, keys
        checked = check_days(step, [partition.span for partition in partitions])
        self._days = {keys.key(step, each.day.start): each for each in checked}
        if self._days and _is_invoiced(step):
            _judge_holds(step, list(self._days.values()))
        self._extent = NOTHING
        if partitions:
            self._extent = Span(min(part.start for part in partitions), max(part.end for part in partitions))
        self._outdated = outdated_inputs(step, self._extent) if partitions and step.grain == "day" else {}
        self._late = late_changes(step, self._extent) if partitions else []

    def materialization(self, partition: Partition) -> dg.AssetMaterialization:
        key = self._keys.key(self._step, partition.start)
        return dg.AssetMaterialization(self._keys.asset(self._step), partition=key, metadata=self.page(partition))

    def page(self, partition: Partition) -> dict[str, Any]:
        behind = {source: intersect_spans(spans, [partition.span]) for source, spans in self._outdated.items()}
        behind = {source: spans for source, spans in behind.items() if spans}
        warning = {"outdated": explain_outdated(self._step, behind)} if behind else {}
        why = {"changed_by": late} if (late := say_late(self._step, self._late, partition.span)) else {}
        return total(self._step, partition) | warning | why | self._pictures(partition) | figures(partition)

    def _pictures(self, partition: Partition) -> dict[str, Any]:
        checked = self._days.get(self._keys.key(self._step, partition.start)) if self._days else None
        if not checked:
            return {}
        daily = self._keys.project.graph.only(DailyStep, self._step.measurement)
        pictures: dict[str, Any] = {}
        if curve := load_curve(daily, checked):
            pictures["load_curve"] = dg.MetadataValue.md(curve)
        return pictures | _concerns(daily, checked)

    def report(self, instance: dg.DagsterInstance) -> None:
        """Report the checks of partitions that were materialized without a run.

        Dagster keeps one result for each check, partition and run, and takes all that have no run for one run. So these
        get a run of their own, which does nothing else. They outlast it.
        """
        if not self._days:
            return
        job, done = self._keys.name(f"check_{self._step.name}"), dg.DagsterRunStatus.SUCCESS
        tags = project_tag(self._keys) | span_tag(self._step, self._extent)
        run_id = instance.add_run(dg.DagsterRun(job, status=done, tags=tags)).run_id
        with events_kept_open(instance, run_id):
            for evaluation in self.evaluations(instance):
                kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
                instance.report_dagster_event(dg.DagsterEvent(kind, job, event_specific_data=evaluation), run_id)

    def evaluations(self, instance: dg.DagsterInstance) -> Iterator[dg.AssetCheckEvaluation]:
        """Yield the checks' evaluations, after the materializations. An AssetCheckResult cannot name a partition."""
        if not self._days:
            return
        targets, asset = self._targets(instance), self._keys.asset(self._step)
        self._step.project.store.change(self._note_troubles)
        for key, day in self._days.items():
            for check, (passed, text, measured) in day.verdicts.items():
                yield dg.AssetCheckEvaluation(
                    asset,
                    check.name,
                    passed,
                    severity=dg.AssetCheckSeverity.ERROR if check.withholds else dg.AssetCheckSeverity.WARN,
                    description=f"{key}: {text}",
                    metadata=measured | (link_to_desk(self._step.project) if check == HELD else {}),
                    partition=key,
                    target_materialization_data=targets.get(key),
                )

    def _note_troubles(self, edit: Edit) -> None:
        """For each check, keep the days that hold its incident open.

        That is any day which cannot be published. A warning is about the newest day alone, and only while it is news.
        """
        step = self._step
        newest = step.project.store.last(step.name)
        recent = newest and newest.end > step.project.clock() - _STILL_NEWS
        news = self._keys.key(step, newest.start) if newest and recent else None
        for check in checks_of(step):
            kept = edit.get(Troubles, step.name, check.name)
            verdicts = {key: day.verdicts[check] for key, day in self._days.items()}
            before = kept.by_day if kept else {}
            troubles = before | {key: "" if verdict.passed else verdict.text for key, verdict in verdicts.items()}
            # Until the newest day is reported, the one before it still speaks for a warning.
            heeded = troubles if check.withholds else [news] if news in verdicts else before if news else []
            troubles = {key: text for key, text in troubles.items() if text and key in heeded}
            if troubles and troubles != before:
                edit.keep(Troubles(by_day=troubles), step.name, check.name)
            elif kept and not troubles:
                edit.drop(Troubles, step.name, check.name)

    def _targets(self, instance: dg.DagsterInstance) -> dict[str | None, Any]:
        """Return each day's latest materialization, since the UI shows a check's result only if it names that one."""
        chosen = dg.AssetRecordsFilter(self._keys.asset(self._step), asset_partitions=list(self._days))
        records = instance.fetch_materializations(chosen, limit=len(self._days)).records
        return {record.partition_key: as_target(record) for record in reversed(records)}


def _judge_holds(daily: DailyStep, days: Sequence[CheckedDay]) -> None:
    """Add the verdict on held meters to each of these days, which are sorted by time."""
    span = Span(days[0].day.start, days[-1].day.end)
    edges = daily.project.calendar.edges("day", span)
    by_day = dict(zip(edges.tolist(), held_by_day(holds(daily, span), edges), strict=False))
    for checked in days:
        found = by_day[checked.day.start]
        desk = daily.project.config.desk.address(month_name(daily, checked.day.span))
        text = held_message(found, desk) or "No meter is held."
        checked.verdicts[HELD] = Verdict(not found, text, {"held_meters": len(held_keys(found))})


def _concerns(daily: DailyStep, checked: CheckedDay) -> dict[str, Any]:
    """Return the metadata on meters of concern. It is a table and not Markdown, so that a meter's name stays text."""
    shown: dict[str, Any] = {"meters_to_look_at": checked.meters_of_concern}
    records = [
        dg.TableRecord({"meter": key, "why": why} | ({"coverage": f"{coverage:.0%}"} if daily.tier.counters else {}))
        for key, coverage, why in checked.concerns[:_CONCERNS_SHOWN]
    ]
    if records:
        schema = dg.TableSchema([dg.TableColumn(name) for name in records[0].data])
        shown["needs_attention"] = dg.MetadataValue.table(records, schema)
    return shown
