"""This module defines each measurement's lateness asset, with its two checks, its schedule and its sensor."""

import time
from base64 import b64encode
from functools import partial
from typing import Any

import dagster as dg

from heat_rollups.config.fields import format_duration
from heat_rollups.config.project import CONFIG_FILE
from heat_rollups.core.readings.lateness import ALARM_PERCENT
from heat_rollups.core.time.spans import SECOND
from heat_rollups.defs.assets.event_log import latest_evaluation, latest_target
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.defs.assets.runs import may_start
from heat_rollups.defs.automation.jobs import asset_job
from heat_rollups.defs.automation.patience import Errand
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.alerts import open_incidents
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.freshness import freshness, sample_lag, trailing_incident
from heat_rollups.pipeline.operate.lateness import LatenessFinding, last_day, measure
from heat_rollups.pipeline.operate.mishaps import end_mishap, has_mishap, note_mishap, run_incident
from heat_rollups.pipeline.project.project import Project
from heat_rollups.report.histogram import lateness_histogram

P99_CHECK = "p99_within_offset"
FRESHNESS_CHECK = "keeps_up"

_WARN = dg.AssetCheckSeverity.WARN
_TICK_S = 67  # no whole minute, so that the samples fall all over a meter's reporting cycle
_REPEAT_VERDICT_S = 3600  # an unchanged verdict is recorded no more often, which keeps the event log small
_REMEASURE_PAUSE_S = 300


def lateness_definitions(raw: RawStep, tier: Step, keys: Partitions) -> dg.Definitions:
    """Return the definitions that watch a measurement's lateness. `tier` is the first one made from `raw`."""
    project, key = raw.project, keys.lateness_asset(raw.measurement)

    @dg.asset(
        key=key,
        group_name=keys.name(raw.measurement),
        deps=[keys.asset(raw)],
        description="How late the last 24 hours' readings arrived, and so how long to wait before building an hour.",
        check_specs=[
            dg.AssetCheckSpec(
                P99_CHECK,
                asset=key,
                description=f"99% of the readings arrive within {ALARM_PERCENT}% of the configured wait, `offset`.",
            ),
            dg.AssetCheckSpec(
                FRESHNESS_CHECK,
                asset=key,
                description=f"{keys.name(tier.name)} is no further behind the clock than `every` plus `offset`.",
            ),
        ],
    )
    def lateness() -> dg.MaterializeResult:
        finding = measure(raw, last_day(project))
        p99, incident = _judge_p99(finding), f"check/{raw.measurement}_lateness/{P99_CHECK}"
        if p99.passed:
            end_mishap(project, incident)
        else:
            note_mishap(project, incident, f"The offset of {raw.measurement} is too short", str(p99.description))
        checks = [p99, dg.AssetCheckResult(**_judge_freshness(raw, tier))]
        return dg.MaterializeResult(metadata=_metadata(finding), check_results=checks)

    job = asset_job(f"{raw.measurement}_lateness_job", "Measures how late readings arrive.", [key], keys)
    return dg.Definitions(
        assets=[lateness],
        jobs=[job],
        schedules=[_schedule(project, key.to_user_string(), job)],
        sensors=[_sensor(raw, tier, keys, job)],
    )


def _schedule(project: Project, name: str, job: Any) -> dg.ScheduleDefinition:
    cron = project.config.lateness.schedule
    try:
        return dg.ScheduleDefinition(
            name=f"{name}_schedule",
            job=job,
            cron_schedule=cron,
            execution_timezone=project.config.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description="Measures how late readings arrive, to see whether the configured wait still fits.",
        )
    except dg.DagsterInvalidDefinitionError:
        raise UserError(
            f'{CONFIG_FILE}: lateness.schedule: {cron!r} is not a cron schedule; Mondays at 06:00 is "0 6 * * 1"'
        ) from None


def _sensor(raw: RawStep, tier: Step, keys: Partitions, job: Any) -> dg.SensorDefinition:
    key, sampling = keys.lateness_asset(raw.measurement), Errand(partial(sample_lag, raw))

    @dg.sensor(
        name=keys.name(f"{raw.measurement}_freshness"),
        job=job,
        minimum_interval_seconds=_TICK_S,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Checks every minute that {keys.name(tier.name)} keeps up with the clock, and notes how old the "
        "newest readings are.",
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        instance, verdict = context.instance, _judge_freshness(raw, tier)
        last, recorded_at = latest_evaluation(instance, dg.AssetCheckKey(key, FRESHNESS_CHECK))
        if not last or last.passed != verdict["passed"] or time.time() - recorded_at > _REPEAT_VERDICT_S:
            target = latest_target(instance, key)
            instance.report_runless_asset_event(
                dg.AssetCheckEvaluation(key, target_materialization_data=target, **verdict)
            )
        try:
            sampling.run()
        except UserError as error:
            return dg.SkipReason(f"Could not sample freshness lag: {error}")
        failed = has_mishap(raw.project, run_incident(keys.own_name(job.name)))
        unmeasured = failed or _offset_measured(instance, key) != raw.offset // SECOND
        if (
            unmeasured
            and not freshness(raw, tier).problem
            and may_start(instance, keys, job.name, pause_s=_REMEASURE_PAUSE_S)
        ):
            return dg.RunRequest()
        return dg.SkipReason(verdict["description"])

    return watch


def _offset_measured(instance: dg.DagsterInstance, key: dg.AssetKey) -> object:
    event = instance.get_latest_materialization_event(key)
    offset = event.asset_materialization.metadata.get("offset_s") if event and event.asset_materialization else None
    return offset.value if offset else None


def _metadata(finding: LatenessFinding) -> dict[str, Any]:
    metadata: dict[str, Any] = {name: value for name, value in finding.row().items() if value is not None}
    if finding.profile:
        image = b64encode(lateness_histogram(finding.profile, finding.raw.offset).encode()).decode()
        metadata["histogram"] = dg.MetadataValue.md(f"![Lateness histogram](data:image/svg+xml;base64,{image})")
    return metadata | ({"notes": ". ".join(finding.notes)} if finding.notes else {})


def _judge_p99(finding: LatenessFinding) -> dg.AssetCheckResult:
    profile, passed = finding.profile, finding.status in ("ok", "no data")
    description = "There is nothing to measure yet."
    if profile:
        offset, recommended = format_duration(finding.raw.offset), format_duration(profile.recommended)
        description = f"p99 by {finding.basis} is {profile.p99_s:g} s, and the offset is {offset}."
        if not passed:
            description += f" The recommended offset is {recommended}; see `heat-rollups lateness`."
    return dg.AssetCheckResult(check_name=P99_CHECK, passed=passed, severity=_WARN, description=description)


def _judge_freshness(raw: RawStep, tier: Step) -> dict[str, Any]:
    """Return the freshness check's verdict, as arguments for either a check's result or a runless evaluation."""
    trailing, allowed, problem, in_order, behind = freshness(raw, tier)
    if problem and behind and trailing_incident(raw) not in open_incidents(raw.project):
        problem, in_order = None, "is catching up"
    figures = {"allowed_s": allowed // SECOND} | ({} if trailing is None else {"trailing_s": trailing // SECOND})
    return {
        "check_name": FRESHNESS_CHECK,
        "passed": problem is None,
        "severity": _WARN,
        "description": problem or f"{tier.name} {in_order}.",
        "metadata": figures,
    }
