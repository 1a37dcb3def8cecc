"""This repairs the scan's stored carries across time in which the meters concerned sent nothing."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import concat
from heat_rollups.core.time.spans import ALWAYS, DAY, Span
from heat_rollups.pipeline.engine.stateful import without_carry
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import HAS_CARRY, IS_COMPLETE, Partition

_STRIDE = 31 * DAY


def pass_over_silence(edit: Edit, step: Step, old: Partition, carry: pa.Table, woken: set[str]) -> int:
    """While the meters whose state has changed send nothing, later rows stand, and only the carries need the change.

    So a dead meter's last reading can be corrected without replaying all the history since. Returns how far that holds.
    `woken` are the meters whose state may change after `old` even in silence.
    """
    end, keys, sleeping = old.end, None, None
    for passed in _strides(edit, step, old):
        if keys is None:
            before = edit.read_file(str(old.carry_file))
            keys = _differing_keys(edit, before, carry)
            sleeping = edit.hasher.whole(before.filter(pc.is_in(before["key"], keys)))
            if woken.intersection(keys.to_pylist()):
                break
        later = edit.read_file(str(passed[-1].carry_file))
        theirs = pc.is_in(later["key"], keys)
        if passed[-1].settings != old.settings or edit.hasher.whole(later.filter(theirs)) != sleeping:
            break
        mended = concat([later.filter(pc.invert(theirs)), carry.filter(pc.is_in(carry["key"], keys))]).sort_by("key")
        edit.put(map(without_carry, passed[:-1]))
        edit.put(
            [passed[-1]._replace(carry_file=edit.write_file(step.name, mended), carry_hash=edit.hasher.whole(mended))]
        )
        end = passed[-1].end
    return end


def _strides(edit: Edit, step: Step, first: Partition) -> Iterator[list[Partition]]:
    """Yield the partitions with a carry that follow `first` without a hole, in groups that double up to a month."""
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
