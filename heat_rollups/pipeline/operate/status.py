"""This module finds each asset's partitions that are failing, stale, missing, waiting or outdated."""

from collections import defaultdict
from typing import NamedTuple

from heat_rollups.core.time.spans import ALWAYS, MINUTE, Span, intersect_spans, join_spans, subtract_spans
from heat_rollups.pipeline.engine.failures import failing
from heat_rollups.pipeline.engine.gate import describe, expected, frozen, outdated, ready, wanted
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.store.manifest import IS_STALE

_TIME_TO_RUN = 2 * MINUTE  # a partition is not late while its scheduled run may be under way


class Backlog(NamedTuple):
    state: str
    spans: list[Span]
    why: str
    behind: bool = True


class Standing(NamedTuple):
    step: Step
    findings: list[Backlog]


def standing(step: Step) -> Standing:
    project, store = step.project, step.project.store
    parts = [step, *step.internal_inputs]
    span = expected(step, project.clock() - _TIME_TO_RUN)
    span = span.clip(Span(span.start, step.horizon(project.clock() - _TIME_TO_RUN)))
    findings = [
        Backlog("failing", [each.span], f"{each.message} (tried {each.tries}x, last at {project.show(each.at)})")
        for part in parts
        for each in failing(part)
    ]
    stale = defaultdict(list)
    for partition in (found for part in parts for found in store.partitions(part.name, ALWAYS, IS_STALE)):
        stale[str(partition.stale)].append(partition.span)
    held = frozen(store, step, ALWAYS)
    for reason, spans in stale.items():
        if spans := subtract_spans(intersect_spans(spans, [span]), held):
            findings.append(Backlog("stale", spans, reason))
    named = [each for finding in findings for each in finding.spans]
    missing = subtract_spans(intersect_spans(wanted(step, span.end), [span]), named + held)
    buildable = ready(store, step, missing, foresee=True)
    if buildable:
        findings.append(Backlog("missing", buildable, "due, and not built yet"))
    if blocked := subtract_spans(missing, buildable):
        reasons = describe([wait for each in blocked[:3] for wait in step.waits(store, each, foresee=True)][:3])
        findings.append(Backlog("waiting", blocked, f"for {reasons or 'earlier partitions'}"))
    within_reach = project.published_span() if step.publishes else ALWAYS  # elsewhere a backfill changes nothing
    if older := join_spans(outdated(store, step, within_reach) + held):
        first, last = project.show_day(older[0].start), project.show_day(older[-1].end - 1)
        mend = (
            f"built under other settings or rules; `heat-rollups backfill --from {first} --to {last}` applies today's"
        )
        if project.config.measurements[step.measurement].source:
            mend += " (quicker with --keep-raw, unless a field is new)"
        findings.append(Backlog("outdated", older, mend, behind=bool(held)))
    return Standing(step, findings)
