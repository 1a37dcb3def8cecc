"""This module follows each problem until it is mended, as an incident and as a failed check of one asset."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg
from xxhash import xxh32_intdigest

from heat_rollups.core.time.spans import DAY, MINUTE, Span
from heat_rollups.defs.assets.event_log import latest_evaluation, latest_target
from heat_rollups.defs.assets.holds import link_to_desk, make_holds_asset, show_holds
from heat_rollups.defs.assets.partitions import Partitions
from heat_rollups.pipeline.billing.holds import Hold, held_by_day, held_keys
from heat_rollups.pipeline.engine import alerts
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.mishaps import end_mishap, note_mishap
from heat_rollups.pipeline.operate.problems import Problem, ProblemFinder
from heat_rollups.pipeline.steps.cascade import DailyStep

CHECKS = {
    "sources": "Every source answers, and the hours keep up with it.",
    "corrections": "corrections.csv, devices.csv and tenancies.csv can be read, and every ruling matches a step.",
    "inbox_files": "No file from inbox/ was rejected, or taken in with a flaw.",
    "partitions": "No partition is failing or outdated, or has been missing or stale for an hour.",
    "held_meters": "No meter's figures have been held for more than a day.",
    "runs_and_checks": "No job has failed since it last succeeded, and no other asset's check has an open incident.",
}
_PROBLEMS_SHOWN = 20
_FIRST_DAY = "definitions/first_day"
_TIME_TO_RELOAD = 5 * MINUTE


def problem_definitions(keys: Partitions) -> dg.Definitions:
    project, key, finder = keys.project, keys.problems_asset(), ProblemFinder(keys.project)
    invoiced = [daily for daily in project.graph.of_kind(DailyStep) if daily.tier.counters]

    @dg.asset(
        key=key,
        group_name=keys.name(next(iter(project.config.measurements))),  # the UI folds a graph of several groups
        description="Red while anything needs a person. Its checks say what, as `heat-rollups status` does, and keep "
        "themselves up to date.",
        check_specs=[dg.AssetCheckSpec(name, asset=key, description=text) for name, text in CHECKS.items()],
    )
    def problems() -> dg.MaterializeResult:
        incidents = alerts.open_incidents(project)
        lasting = [each for each in finder.problems() if not each.may_pass or each.incident in incidents]
        results = [dg.AssetCheckResult(**verdict) for verdict in _verdicts(project, lasting)]
        return dg.MaterializeResult(metadata=_page(lasting), check_results=results)

    @dg.sensor(
        name=keys.name("problems"),
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Looks for what `heat-rollups status` would list. Each problem fails a check of the asset "
        f"{key.to_user_string()} until it is mended, and is sent once as an alert.",
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        cursor = json.loads(context.cursor or "{}")
        _note_first_day(keys)
        found = finder.problems()
        lasting = _lasting(found, cursor.setdefault("first_seen", {}), project.clock())
        _follow_incidents(project, lasting, cursor.setdefault("alerted", {}))
        _show(context.instance, project, key, lasting)
        for daily in invoiced:
            show_holds(context.instance, keys, daily, held := finder.holds(daily))
            _check_days_again(daily, held, cursor.setdefault("held", {}))
        context.update_cursor(json.dumps(cursor))
        for refusal in (unsent := alerts.deliver(project)):
            context.log.warning(refusal)
        return dg.SkipReason("\n".join([f"Problems: {len(found)}", *_lines(found), *unsent]))

    return dg.Definitions(
        assets=[problems, *(make_holds_asset(daily, keys, finder) for daily in invoiced)], sensors=[watch]
    )


def _note_first_day(keys: Partitions) -> None:
    """Note a mishap while a moved first day awaits a reload. `serve` reloads by itself, but elsewhere a person must."""
    if keys.outgrown():
        text = "The project's first day has changed, and nothing is built until its code location is reloaded."
        note_mishap(keys.project, _FIRST_DAY, "Reload the code location in Dagster", text, patience=_TIME_TO_RELOAD)
    else:
        end_mishap(keys.project, _FIRST_DAY)


def _lasting(found: Sequence[Problem], first_seen: dict[str, list[int]], now: int) -> list[Problem]:
    """Return the problems that will not pass by themselves, or have had their time to. Progress restarts that time."""
    timed = {each.incident: each for each in found if each.patience and each.incident}
    for incident in first_seen.keys() - timed.keys():
        del first_seen[incident]
    for incident, problem in timed.items():
        if incident not in first_seen or first_seen[incident][1] != problem.progress:
            first_seen[incident] = [now, problem.progress]
    overdue = {incident for incident, problem in timed.items() if now - first_seen[incident][0] >= problem.patience}
    return [each for each in found if not each.may_pass or each.incident in overdue]


def _show(instance: dg.DagsterInstance, project: Pipeline, key: dg.AssetKey, lasting: Sequence[Problem]) -> None:
    """Report changed verdicts with a new materialization, as the UI colours an asset by its latest one's checks."""
    verdicts, target = list(_verdicts(project, lasting)), latest_target(instance, key)

    def is_shown(verdict: dict[str, Any]) -> bool:
        last = latest_evaluation(instance, dg.AssetCheckKey(key, verdict["check_name"]))[0]
        return bool(last and (last.target_materialization_data, last.description) == (target, verdict["description"]))

    if target and all(map(is_shown, verdicts)):
        return
    instance.report_runless_asset_event(dg.AssetMaterialization(key, metadata=_page(lasting)))
    target = latest_target(instance, key)
    for verdict in verdicts:
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(key, target_materialization_data=target, **verdict))


def _page(lasting: Sequence[Problem]) -> dict[str, Any]:
    return {"problems": len(lasting), "to_do": _describe(lasting)}


def _verdicts(project: Pipeline, lasting: Sequence[Problem]) -> Iterator[dict[str, Any]]:
    """Yield each check's verdict, as arguments for a result or an evaluation. A mere warning would leave it green."""
    for topic in CHECKS:
        own = [each for each in lasting if each.topic == topic]
        yield {
            "check_name": topic,
            "passed": not own,
            "severity": dg.AssetCheckSeverity.ERROR,
            "description": _describe(own),
            "metadata": {"problems": len(own)} | (link_to_desk(project) if topic == "held_meters" else {}),
        }


def _describe(found: Sequence[Problem]) -> str:
    return "\n".join(_lines(found)) or "Nothing needs a person."


def _lines(found: Sequence[Problem]) -> list[str]:
    lines = [f"{each.asset} {each.text}".strip() for each in found[:_PROBLEMS_SHOWN]]
    return lines + ["`heat-rollups status` lists the rest."] * (len(found) > _PROBLEMS_SHOWN)


def _follow_incidents(project: Pipeline, lasting: Sequence[Problem], alerted: dict[str, list[int]]) -> None:
    """Open and end incidents. `alerted` has, for each, when it was sent and when its newest part had begun.

    A large fleet always has some meter held, so an open incident with a new part is sent again, at most once a day.
    """
    now, by_incident = project.clock(), defaultdict(list)
    for each in (each for each in lasting if each.incident):
        by_incident[each.incident].append(each)
    for incident in (alerts.open_incidents(project).keys() | alerted.keys()) - by_incident.keys():
        alerts.resolve(project, incident)
        alerted.pop(incident, None)
    for incident, parts in by_incident.items():
        sent_at, began = alerted.setdefault(incident, [now, parts[0].began])
        if parts[0].began > began and now - sent_at >= DAY:
            alerts.resolve(project, incident)
            alerted[incident] = [now, parts[0].began]
        alerts.open_incident(project, incident, parts[0].title, _describe(parts))


def _check_days_again(daily: DailyStep, held: Sequence[Hold], seen: dict[str, dict[str, int]]) -> None:
    """Report a day again if its held meters have changed, as retiring or listing a meter changes none of its rows."""
    store = daily.project.store
    first, last = store.first(daily.name), store.last(daily.name)
    if not first or not last:
        return
    edges = daily.project.calendar.edges("day", Span(first.start, last.end))
    digests = (xxh32_intdigest(repr(sorted(held_keys(own))).encode()) for own in held_by_day(held, edges))
    now = dict(zip(map(str, edges.tolist()), digests, strict=False))
    before = seen.get(daily.name, {})
    if changed := [Span(int(day), int(day) + 1) for day, each in now.items() if before.get(day, each) != each]:
        store.mark_untold(daily.name, changed)
    seen[daily.name] = now
