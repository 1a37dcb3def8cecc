"""Building a step. A schedule, a sensor, a backfill and the command line all come through here."""

from collections.abc import Callable, Sequence

import numpy as np

from heat_rollups.core.arrays.tables import row_edges, values
from heat_rollups.core.time.spans import ALWAYS, Span, join_spans, subtract_spans
from heat_rollups.pipeline.engine import failures
from heat_rollups.pipeline.engine.carries import keep_carry, thin_carries
from heat_rollups.pipeline.engine.gate import NotReady, Wait, frozen, pending, ready, waits
from heat_rollups.pipeline.engine.plan import Plan, plan_batch
from heat_rollups.pipeline.engine.restatements import log_restatements
from heat_rollups.pipeline.engine.step import Batch, Step
from heat_rollups.pipeline.intake.pull import pull
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.files import CorruptFile
from heat_rollups.store.manifest import IS_STALE
from heat_rollups.store.pieces import ReadAhead

Advance = Callable[[Span], None]

_NOTHING = Span(0, 0)
_CORRUPT_FILES_PASSED = 20


def build(step: Step, span: Span, *, force: bool = False, advance: Advance = lambda span: None) -> None:
    """Bring the partitions of `span` up to date, and any of the step's others that this changes.

    `force` re-reads and recomputes them, stale or not, under today's settings. Partitions that the gate holds back
    raise NotReady, after the rest have been built. `advance` is told of each span that is done.
    """
    project, store = step.project, step.project.store
    span = project.calendar.cover(step.grain, span)
    forced = span if force else _NOTHING
    if isinstance(step, RawStep):
        if step.pulled:
            pull(step, span, advance)
        held = waits(store, step, span)
    else:
        for source in step.internal_inputs:
            # Later readings revise earlier rows, so all of them are taken into account before a row is written.
            onward = Span(span.start, project.lifetime().end)
            _build_spans(source, [forced, *pending(store, source, onward)], forced, advance)
        revised = store.spans(step.name, ALWAYS, IS_STALE) if step.internal_inputs else []
        left = _build_spans(step, [forced, *pending(store, step, span), *revised], forced, advance)
        held = [wait for part in left if not part.clip(span).empty for wait in _explain(step, part.clip(span))]
    if held:
        raise NotReady(step, held)


def _explain(step: Step, span: Span) -> list[Wait]:
    store = step.project.store
    earlier = Span(step.project.lifetime().start, span.end)
    return (
        waits(store, step, span, foresee=True)
        or waits(store, step, earlier if step.needs_history else span)
        or [Wait(step, old, "built under other settings; run a backfill") for old in frozen(store, step, span)]
    )


def _build_spans(step: Step, spans: Sequence[Span], forced: Span, advance: Advance) -> list[Span]:
    """Returns what the gate held back."""
    store = step.project.store
    spans = join_spans(spans)
    unrepeatable = subtract_spans(frozen(store, step, ALWAYS), [forced])
    todo = subtract_spans(ready(store, step, spans), unrepeatable)
    held = subtract_spans(spans, todo)
    corrupt_files = 0
    with ReadAhead() as ahead:
        while todo:
            try:
                outcome = _build_next(step, todo[0], forced, ahead)
            except CorruptFile as error:
                # Reading it has marked its users, so a lost carry is replayed and a lost internal input is rebuilt.
                corrupt_files += 1
                if corrupt_files > _CORRUPT_FILES_PASSED or not _mend(step, error):
                    raise
                continue
            if outcome is None:
                first = Span(todo[0].start, step.project.calendar.ceil(step.grain, todo[0].start + 1))
                held.append(first)
                todo = ready(store, step, subtract_spans(todo, [first]))
                continue
            done, following = outcome
            advance(done)
            todo = subtract_spans([*todo, following], [done])
    return join_spans(held)


def _mend(step: Step, error: CorruptFile) -> bool:
    owner = error.name.partition("/")[0]
    for source in step.internal_inputs:
        if source.name == owner:
            _build_spans(source, step.project.store.spans(owner, ALWAYS, IS_STALE), _NOTHING, lambda span: None)
            return True
    return owner == step.name


def _build_next(step: Step, wanted: Span, forced: Span, ahead: ReadAhead) -> tuple[Span, Span] | None:
    """Build one batch. Returns its span, and the partition after it if the changed carry has made that stale."""
    attempted = wanted

    def work(edit: Edit) -> tuple[Span, Span] | None:
        nonlocal attempted
        plan = plan_batch(edit, step, wanted, forced)
        if plan is None or not step.can_repeat(step.settings_for(plan.drafts[0].settings)):
            return None
        attempted = plan.span
        return plan.span, _run_batch(edit, step, plan, not plan.span.clip(forced).empty, ahead)

    try:
        outcome = step.project.store.change(work)
    except Exception as error:
        failures.record(step, attempted, error)
        raise
    if outcome:
        failures.record(step, attempted, None)
    return outcome


def _run_batch(edit: Edit, step: Step, plan: Plan, forced: bool, ahead: ReadAhead) -> Span:
    drafts, stored = plan.drafts, plan.stored
    carry_file = plan.checkpoint.carry_file if plan.checkpoint else None
    batch = Batch(
        edit,
        edges=np.array([draft.start for draft in drafts] + [drafts[-1].end]),
        through=drafts[-1].through,
        settings=step.settings_for(drafts[0].settings),
        carry=edit.read_file(carry_file) if carry_file else None,
        stored=list(stored.values()),
        forced=forced,
        upcoming=plan.upcoming,
        ahead=ahead,
    )
    output = step.compute(batch)
    rows = row_edges(output.rows, batch.edges)
    if rows[0]:
        drafts[0] = drafts[0]._replace(reach=int(values(output.rows[: rows[0]], "time").min()))
        rows[0] = 0
    summaries = step.summaries(output.rows, rows)
    drafts = [draft._replace(summary=summary) for draft, summary in zip(drafts, summaries, strict=True)]
    following = _NOTHING
    if step.stateful:
        assert output.carry is not None
        drafts[-1], following = keep_carry(edit, step, drafts[-1], stored.get(drafts[-1].start), output.carry)
        thin_carries(edit, step, batch.span)
    changed = edit.write(drafts, output.rows, rows, stored, afresh=forced)
    step.mark_dependants(edit, changed, stored)
    step.join_inputs(edit)
    if step.restates:
        log_restatements(step, batch, output.rows, [new for new in changed if new.start in stored])
    if drafts[0].settings == step.settings_hash and step.project.store.note(f"settings/{step.settings_hash}") is None:
        edit.set_note(f"settings/{step.settings_hash}", step.settings_json)
    return following
