"""Keeping a stateful step's carries, and working out how far a changed one reaches."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import concat
from heat_rollups.core.time.spans import ALWAYS, DAY, Span
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import HAS_CARRY, IS_COMPLETE, Partition, Stale

_HOURLY_CARRIES_KEPT = 2 * DAY
_STRIDE = 31 * DAY


def keep_carry(
    edit: Edit, step: Step, last: Partition, old: Partition | None, carry: pa.Table
) -> tuple[Partition, Span]:
    """Store the carry with a batch's last partition. Returns that, and any partition that it makes stale."""
    carry = carry.combine_chunks()
    digest = edit.hasher.whole(carry)
    if old and old.carry_hash == digest:
        return last._replace(carry_file=old.carry_file or edit.write_file(step.name, carry), carry_hash=digest), Span(
            0, 0
        )
    end = last.end
    if old and old.carry_file and step.carry_by_meter:
        end = _pass_over_silence(edit, step, old, carry)
    following = edit.first(step.name, Span(end, end + 1))
    if following:
        edit.mark_stale(step.name, [following.span], Stale.CARRY)
    kept = last._replace(carry_file=edit.write_file(step.name, carry), carry_hash=digest)
    return kept, following.span if following else Span(0, 0)


def thin_carries(edit: Edit, step: Step, built: Span) -> None:
    """Of older carries one a day is kept: late readings are rare there, and replaying a day is cheap."""
    calendar = step.project.calendar
    ageing = Span(built.start - _HOURLY_CARRIES_KEPT - DAY, min(built.start, built.end - _HOURLY_CARRIES_KEPT))
    kept = edit.partitions(step.name, ageing, HAS_CARRY)
    for _, of_day in groupby(kept, lambda partition: calendar.floor("day", partition.start)):
        edit.put(map(_without_carry, list(of_day)[:-1]))


def _pass_over_silence(edit: Edit, step: Step, old: Partition, carry: pa.Table) -> int:
    """While the meters whose state has changed send nothing, later rows stand, and only the carries need the change.

    So a dead meter's last reading can be corrected without replaying all the history since. Returns how far that holds.
    """
    end, keys, sleeping = old.end, None, None
    for passed in _strides(edit, step, old):
        if keys is None:
            before = edit.read_file(str(old.carry_file))
            keys = _differing_keys(edit, before, carry)
            sleeping = edit.hasher.whole(before.filter(pc.is_in(before["key"], keys)))
            if step.woken(edit, old.end).intersection(keys.to_pylist()):
                break
        later = edit.read_file(str(passed[-1].carry_file))
        theirs = pc.is_in(later["key"], keys)
        if passed[-1].settings != old.settings or edit.hasher.whole(later.filter(theirs)) != sleeping:
            break
        mended = concat([later.filter(pc.invert(theirs)), carry.filter(pc.is_in(carry["key"], keys))]).sort_by("key")
        edit.put(map(_without_carry, passed[:-1]))
        edit.put(
            [passed[-1]._replace(carry_file=edit.write_file(step.name, mended), carry_hash=edit.hasher.whole(mended))]
        )
        end = passed[-1].end
    return end


def _strides(edit: Edit, step: Step, first: Partition) -> Iterator[list[Partition]]:
    """The partitions with a carry that follow `first` without a hole, in groups that double up to a month."""
    if not (following := edit.first(step.name, Span(first.end, first.end + 1))):
        return
    start, length = following.start, DAY
    while after := edit.first(step.name, Span(start, ALWAYS.end), HAS_CARRY, IS_COMPLETE):
        passed = edit.partitions(step.name, Span(start, max(start + length, after.end)), HAS_CARRY, IS_COMPLETE)
        if edit.spans(step.name, Span(start, passed[-1].end)) != [Span(start, passed[-1].end)]:
            return
        yield passed
        start, length = passed[-1].end, min(2 * length, _STRIDE)


def _differing_keys(edit: Edit, before: pa.Table, after: pa.Table) -> pa.Array:
    both = concat([before, after])
    hashes = np.array(edit.hasher.stretches(both, np.arange(both.num_rows + 1)))
    _, which, uses = np.unique(hashes, return_inverse=True, return_counts=True)
    return pc.unique(both["key"].filter(uses[which] == 1))


def _without_carry(partition: Partition) -> Partition:
    return partition._replace(carry_file=None, carry_hash=None)
