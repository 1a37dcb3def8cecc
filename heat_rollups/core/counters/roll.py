"""Rolling a batch of counter readings up into hours."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.arrays.aggregates import offsets_of
from heat_rollups.core.arrays.tables import read_only
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.counters.carry import CARRY_SCHEMA, keep_needed_points, pack_carry, unpack_carry
from heat_rollups.core.counters.events import describe_events
from heat_rollups.core.counters.gather import Groups, batches, gather_points
from heat_rollups.core.counters.hours import FIGURES, fill_hours
from heat_rollups.core.counters.inputs import CounterReadings, CounterRules
from heat_rollups.core.counters.judge import judge_points
from heat_rollups.core.counters.limits import limits_by_meter
from heat_rollups.core.counters.revisions import find_first_changes
from heat_rollups.core.time.spans import HOUR


def roll_counter(
    readings: CounterReadings, carry: pa.Table | None, rules: CounterRules, *, hour_origin: int, through: int
) -> tuple[pa.Table, pa.Table]:
    """The rows that these readings make or change, and the carry for the next batch.

    Batches come in time order, and `through` is the instant up to which readings have been given. Hours are
    hour_origin + k * HOUR. Each call decides as if the readings ended here, so its rows may replace earlier ones.
    Wherever the batches are cut, the latest rows and the carry are the same.

    Rows have `time`, `key`, the FIGURES (NaN for none), `final` and `events` (a JSON list, or null).
    """
    carry = CARRY_SCHEMA.empty_table() if carry is None else carry
    given_keys = readings.keys.cast(pa.string())
    keys = pc.unique(pa.concat_arrays([*carry["key"].cast(pa.string()).chunks, given_keys])).sort()
    groups = _groups_by_meter(readings, pc.index_in(given_keys, keys).to_numpy(), len(keys))
    time, value = read_only(readings.time, np.int64), read_only(readings.value, np.float64)
    limits, rulings = limits_by_meter(rules, keys, through)
    carried_states, carried, carried_of = unpack_carry(carry, keys)
    work = groups.readings_by_meter() + np.diff(carried_of) + 1
    origin = int(hour_origin) % HOUR

    def roll(meters: slice) -> tuple[pa.Table, pa.Table]:
        states, known_of = carried_states[meters].copy(), carried_of[meters.start : meters.stop + 1]
        points, points_of, _ = gather_points(
            time, value, groups.of_meters(meters), carried, known_of, states, limits[meters], rulings
        )
        judge_points(points, points_of, states, limits[meters], rulings, origin)

        changed_from = np.empty(len(states), np.int64)
        find_first_changes(points, points_of, states, carried, known_of, carried_states[meters], origin, changed_from)
        first_hour = changed_from - (changed_from - origin) % HOUR
        rows = _make_rows(points, points_of, states, limits[meters], first_hour, keys, meters)

        keep_needed_points(points, points_of, states, origin)
        return rows, pack_carry(keys[meters], states, points[: points_of[-1]].copy(), points_of)

    rows, carries = zip(*map_threaded(roll, batches(work)), strict=True)
    return pa.concat_tables(rows), pa.concat_tables(carries)


def _groups_by_meter(readings: CounterReadings, meter_of_key: np.ndarray, meters: int) -> Groups:
    meter = meter_of_key[readings.meter]
    order = np.argsort(meter, kind="stable")
    starts = np.asarray(readings.starts, np.int64)
    groups_of = offsets_of(np.bincount(meter, minlength=meters))
    return Groups(groups_of, starts[order], starts[order + 1], readings.group_resumes()[order])


def _make_rows(
    points: np.ndarray,
    points_of: np.ndarray,
    states: np.ndarray,
    limits: np.ndarray,
    first_hour: np.ndarray,
    keys: pa.Array,
    meters: slice,
) -> pa.Table:
    """Each meter's rows, from its first changed hour to the hour of its latest reading."""
    counts = np.where(states["heard_at"] >= first_hour, (states["heard_at"] - first_hour) // HOUR + 1, 0)
    rows_of = offsets_of(counts)
    figures, final = np.full((len(FIGURES), rows_of[-1]), np.nan), np.empty(rows_of[-1], bool)
    fill_hours(points, points_of, states, limits, first_hour, rows_of, figures, final)
    meter = np.repeat(np.arange(len(states), dtype=np.int32), counts)
    return pa.table(
        {
            "time": first_hour[meter] + (np.arange(len(meter)) - rows_of[meter]) * HOUR,
            "key": pa.DictionaryArray.from_arrays(meter + meters.start, keys),
            **dict(zip(FIGURES, figures, strict=True)),
            "final": final,
            "events": describe_events(points, points_of, first_hour, rows_of),
        }
    )
