"""Which meters are out of service: by their `active_to`, or because a swap has taken them out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isclose

from heat_rollups.config.measurements import CascadeMeasurement
from heat_rollups.core.arrays.tables import values, with_keys
from heat_rollups.core.readings.corrections import Correction, retirements
from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.intake.corrections import adopted_corrections
from heat_rollups.store.view import View


def retired_meters(view: View, daily: Step) -> dict[str, int]:
    """By key, the instant from which no reading is expected."""
    corrections = adopted_corrections(view, daily.measurement)
    declared = retirements(corrections)
    swaps = [each for each in corrections if each.old_close is not None and each.key not in declared]
    latest = {each.key: each for each in sorted(swaps, key=lambda each: each.start)}
    without_successor = [swap for swap in latest.values() if swap.new_open is None]
    return declared | {swap.key: swap.end for swap in _ending_their_key(view, daily, without_successor)}


def _ending_their_key(view: View, daily: Step, swaps: Sequence[Correction]) -> Iterator[Correction]:
    """Those whose day is final at `old_close`, and is followed by no other. A later reading would have filled those."""
    config, calendar = daily.project.config.measurements[daily.measurement], daily.project.calendar
    assert isinstance(config, CascadeMeasurement)
    closes = {counter.field: f"{name}_close" for name, counter in config.counters.items()}
    by_day = defaultdict(list)
    for swap in (swap for swap in swaps if swap.field in closes):
        by_day[calendar.floor("day", swap.start - 1)].append(swap)
    for day, of_day in by_day.items():
        both_days = view.partitions(daily.name, Span(day, day + 3 * DAY // 2))
        rows = view.read(both_days, ["time", "key", "final", *closes.values()])
        for swap in of_day if rows.num_rows else ():
            own = with_keys(rows, [swap.key])
            is_last_and_final = values(own, "time").tolist() == [day] and values(own, "final")[0]
            if is_last_and_final and isclose(values(own, closes[swap.field])[0], swap.old_close or 0):
                yield swap
