"""What must stay true of the manifest as history grows, and of the stored format from release to release."""

import zlib

import numpy as np
import pytest

from heat_rollups.core.arrays.hashing import RowHasher
from heat_rollups.core.counters import outline, records
from heat_rollups.core.tiers.columns import TierColumns
from heat_rollups.core.time.spans import ALWAYS, HOUR
from heat_rollups.pipeline.engine.recipes import Recipe
from heat_rollups.store.manifest import FORMAT, HAS_CARRY, IS_OPEN, IS_STALE, IS_UNTOLD, Partition
from heat_rollups.store.store import Store
from heat_rollups_tests.projects import readings


@pytest.mark.parametrize("rare", [IS_STALE, IS_OPEN, IS_UNTOLD, HAS_CARRY], ids=["stale", "open", "untold", "carry"])
def test_finding_rare_partitions_does_not_walk_the_history(tmp_path, rare):
    store, steps = Store.open(tmp_path), []
    hours = (Partition("step", start, start + HOUR, start + HOUR, told=True) for start in range(0, 5000 * HOUR, HOUR))
    store.change(lambda edit: edit.put(hours))
    with store.manifest.connect() as connection:
        connection.connection.set_progress_handler(lambda: steps.append(1), 100)

    assert (store.spans("step", ALWAYS, rare), store.partitions("step", ALWAYS, rare)) == ([], [])
    assert store.last("step", ALWAYS, rare) is None
    assert len(steps) < 10
    assert len(store.partitions("step")) == 5000 and len(steps) > 500


def test_stored_hashes_keep_their_meaning():
    """If this fails, stores that users have will not open whole: raise FORMAT and migrate them."""
    rows = readings([0, 1], ["a", "b"], value=[1.5, np.nan])
    columns = TierColumns(counters=("energy",), gauges={"temp": {"count": "sample_count"}})
    assert (FORMAT, RowHasher().whole(rows), Recipe.of(columns, 1).hash()) == (
        4,
        "71b0fa8626a99bb5",
        "ef3b598c2d3af5d4",
    )


def test_the_records_in_a_carry_change_only_with_the_rules():
    """If this fails, raise VERSION in thresholds.py so that no old carry is read, and pin the new sum."""
    layout = repr([outline.STATE, outline.POINT, records.SPAN])
    assert zlib.crc32(layout.encode()) == 1907407468
