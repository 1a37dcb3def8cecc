"""From reduced readings to the scan's rows and the next carry."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.tables import align, concat, key_codes, keyed_table, pick_columns, source_rows, values
from heat_rollups.core.counters import CounterRules, roll_counter
from heat_rollups.core.counters.carry import unpack_carry
from heat_rollups.core.tiers.columns import COUNTER_PARTS
from heat_rollups.core.tiers.scan.reduce import Reduced
from heat_rollups.core.time.spans import ALWAYS


def stitch(
    reduced: Reduced, carry: pa.Table | None, rules: Mapping[str, CounterRules], start: int, through: int
) -> tuple[pa.Table, pa.Table]:
    """A counter's `final` is 1 or 0 in the rows that say something about that counter, and NaN in the others."""
    counted, carries = {}, []
    for name, its_rules in rules.items():
        counted[name], kept = roll_counter(
            reduced.counters[name], _carry_of(carry, name), its_rules, hour_origin=start, through=through
        )
        carries.append(kept.append_column("counter", pa.repeat(name, kept.num_rows)))
        if its_rules.rulings:
            carries.append(_waiting_rulings(name, its_rules, kept, through))
    gauges = keyed_table(reduced.hours, reduced.meter, reduced.keys, reduced.gauges)
    return _join(gauges, counted), concat(carries)


def without_retired(rows: pa.Table, retired_at: dict[str, int]) -> pa.Table:
    """A reading at the very end of a meter's last hour closes that hour, and opens no other."""
    if not retired_at:
        return rows
    codes, names = key_codes(rows)
    ends = np.array([retired_at.get(name, ALWAYS.end) - 1 for name in names.to_pylist()], np.int64)
    return rows.filter(values(rows, "time") < ends[codes])


def _carry_of(carry: pa.Table | None, counter: str) -> pa.Table | None:
    if carry is None or "counter" not in carry.column_names:
        return None
    return carry.filter(pc.equal(carry["counter"], counter)).drop_columns("counter")


def _waiting_rulings(counter: str, rules: CounterRules, kept: pa.Table, through: int) -> pa.Table:
    """Rows for the carry, which keep a repair going until a ruling's step is settled, however long the silence."""
    keys = pa.array(sorted({ruling.key for ruling in rules.rulings}))
    settled = dict(zip(keys.to_pylist(), unpack_carry(kept, keys)[0]["read_at"].tolist(), strict=True))
    waiting = sorted({(each.key, repr(each)) for each in rules.rulings if settled[each.key] < each.time < through})
    rows = [
        {"key": key, "state": text.encode(), "points": b"", "counter": f"{counter} ruling"} for key, text in waiting
    ]
    return pa.Table.from_pylist(rows, kept.schema.append(pa.field("counter", pa.string())))


def _join(gauges: pa.Table, counted: dict[str, pa.Table]) -> pa.Table:
    rows, (gauge_places, *counter_places) = align(gauges, *counted.values())
    own = source_rows(gauge_places, rows.num_rows)
    wanted, events = {name: (gauges, name, own) for name in gauges.column_names[2:]}, {}
    for (name, table), places in zip(counted.items(), counter_places, strict=True):
        source = source_rows(places, rows.num_rows)
        wanted |= {f"{name}_{part}": (table, part, source) for part in (*COUNTER_PARTS, "coverage", "final")}
        events[f"{name}_events"] = table["events"].take(pa.array(source, mask=source < 0))
    return pa.table({"time": rows["time"], "key": rows["key"], **pick_columns(wanted), **events})
