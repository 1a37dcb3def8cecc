"""This turns reduced readings into what the scan stores: its rows, the spans between them, and the next carry."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import concat, keyed_table, values, with_columns
from heat_rollups.core.counters.carry import CARRY_SCHEMA
from heat_rollups.core.counters.follow import follow
from heat_rollups.core.counters.inputs import CounterRules
from heat_rollups.core.counters.spans import no_spans
from heat_rollups.core.tiers.scan.holds import hold
from heat_rollups.core.tiers.scan.intervals import with_intervals
from heat_rollups.core.tiers.scan.reduce import Reduced
from heat_rollups.core.tiers.scan.settings import ScanSettings
from heat_rollups.core.time.spans import ALWAYS, Span

_NO_CARRY = CARRY_SCHEMA.append(pa.field("of", pa.string())).empty_table()


class Scanned(NamedTuple):
    """This is what a scan stores. In the spans and the carry, `of` names the counter or the gauge."""

    rows: pa.Table  # one for each meter and hour with a reading
    spans: pa.Table  # as `follow` gives them
    carry: pa.Table


def stitch(
    reduced: Reduced, carry: pa.Table | None, settings: ScanSettings, rules: Mapping[str, CounterRules], batch: Span
) -> Scanned:
    """Run the counter rules and the held gauges on from a carry. `batch` ends where the known readings do."""
    carry = _NO_CARRY if carry is None else carry
    rows = keyed_table(reduced.hours, reduced.meter, reduced.keys, reduced.columns)
    spans, carries = {"": no_spans()}, {}

    def carry_of(name: str) -> pa.Table:
        return carry.filter(pc.equal(carry["of"], name)).drop_columns("of")

    for name, its_rules in rules.items():
        readings = with_intervals(reduced.counters[name], reduced.intervals[name], its_rules.retired_at)
        spans[name], carries[name] = follow(readings, carry_of(name), its_rules, batch)
    for name in (name for name, gauge in settings.gauges.items() if gauge.weight == "time"):
        mean, spans[name], carries[name] = hold(rows, name, carry_of(name))
        helping = [f"{name}_{part}" for part in ("first", "last", "before") if rows.num_rows]
        rows = with_columns(rows, {f"{name}_mean": mean}).drop_columns(helping)
    named = [table.append_column("of", pa.repeat(name, table.num_rows)) for name, table in carries.items()]
    empty = [name for name in rows.column_names[2:] if np.isnan(values(rows, name)).all()]
    return Scanned(rows.drop_columns(empty), _named(spans), concat([_NO_CARRY, *named]))


def without_retired(rows: pa.Table, retired_at: dict[str, int]) -> pa.Table:
    """Return the rows without counting readings after a retirement. One at that instant still closes its hour."""
    if not retired_at or not rows.num_rows:
        return rows
    key = rows["key"].combine_chunks()
    ends = np.array([retired_at.get(name, ALWAYS.end) - 1 for name in key.dictionary.to_pylist()], np.int64)
    in_service = rows["time"].to_numpy() < ends[key.indices.to_numpy()]
    return with_columns(rows, {"reading_count": rows["reading_count"].to_numpy() * in_service})


def _named(spans: dict[str, pa.Table]) -> pa.Table:
    names = pa.array(list(spans))
    which = np.repeat(np.arange(len(spans), dtype=np.int32), [table.num_rows for table in spans.values()])
    return concat(list(spans.values())).append_column("of", pa.DictionaryArray.from_arrays(which, names))
