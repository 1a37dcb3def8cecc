"""Choosing the next batch: where it starts, how far it goes, and under which settings."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.pipeline.engine.gate import ready
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import HAS_CARRY, Partition

_LONGEST_BATCH = 92 * DAY
_REACHES = (6 * DAY, 24 * DAY)


class Plan(NamedTuple):
    drafts: list[Partition]
    stored: dict[int, Partition]
    checkpoint: Partition | None
    upcoming: Span  # what the next batch may reach

    @property
    def span(self) -> Span:
        return Span(self.drafts[0].start, self.drafts[-1].end)


def plan_batch(edit: Edit, step: Step, wanted: Span, forced: Span) -> Plan | None:
    """The first batch toward building `wanted`; None if the gate holds back its first partition.

    A stateful step's batch may start, and even end, before `wanted`.
    """
    calendar = step.project.calendar
    start, end, checkpoint = wanted.start, wanted.end, None
    if step.stateful:
        start, checkpoint = _resume_point(edit, step, wanted.start)
        # Ending where a carry is stored lets the build stop there if it is unchanged.
        following = edit.first(step.name, Span(end - 1, start + _LONGEST_BATCH), HAS_CARRY)
        end = following.end if following else end
    end = min(end, _furthest_end(step, start))
    end = affordable_end(step, Span(start, end))
    open_spans = ready(edit, step, [Span(start, end)])
    if not open_spans or open_spans[0].start != start:
        return None

    span = open_spans[0]
    stored = {partition.start: partition for partition in edit.partitions(step.name, span)}
    known = (
        {} if step.needs_complete else {part.start: part.through for part in edit.partitions(step.inputs[0].name, span)}
    )
    edges = calendar.edges(step.grain, span).tolist()
    adopted = step.adopted()
    drafts: list[Partition] = []
    for first, last in pairwise(edges):
        old = stored.get(first)
        repair = old is not None and old.complete and not forced.start <= first < forced.end
        settings = old.settings if old and repair and old.settings not in adopted else step.settings_hash
        draft = Partition(step.name, first, last, known.get(first, last), settings=settings)
        # An open partition will be built again, so the carry is kept from just before it.
        if drafts and (draft.settings, draft.complete) != (drafts[0].settings, drafts[0].complete):
            break
        drafts.append(draft)
    end = drafts[-1].end
    upcoming = Span(end, max(end, min(wanted.end, _furthest_end(step, end))))
    return Plan(drafts, {start: old for start, old in stored.items() if start < end}, checkpoint, upcoming)


def _furthest_end(step: Step, start: int) -> int:
    return step.project.calendar.ceil("day", start + _LONGEST_BATCH)


def _resume_point(edit: Edit, step: Step, wanted: int) -> tuple[int, Partition | None]:
    """The last stored carry before `wanted`. After hours that have never landed, the state starts afresh."""
    checkpoint = edit.checkpoint(step.name, wanted)
    start = checkpoint.end if checkpoint else min(step.project.lifetime().start, wanted)
    if step.needs_history or start == wanted:
        return start, checkpoint
    leading_up = ready(edit, step, [Span(start, wanted)])
    unbroken = leading_up[-1].start if leading_up and leading_up[-1].end == wanted else wanted
    return unbroken, checkpoint if unbroken == start else None


def affordable_end(step: Step, span: Span) -> int:
    """Where `batch_rows` runs out: at a midnight if one is in reach, and after one partition at least."""
    calendar = step.project.calendar
    # Most batches of a long build end early, so the manifest is read only as far as it has to be.
    for end in sorted({span.end, *(min(span.start + reach, span.end) for reach in _REACHES)}):
        inputs = step.project.store.partitions(step.inputs[0].name, Span(span.start, end))
        affordable = int(np.searchsorted(np.cumsum(step.costs(inputs)), step.batch_rows, "right")) if inputs else 0
        if affordable < len(inputs):
            break
    else:
        return span.end
    limit = inputs[affordable].start
    for grain in ("day", step.grain):
        if calendar.floor(grain, limit) > span.start:
            return calendar.floor(grain, limit)
    return calendar.ceil(step.grain, span.start + 1)
