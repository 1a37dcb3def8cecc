"""Seeded series of readings, and comparing what two projects have made of them."""

import numpy as np
import pyarrow as pa

from heat_rollups.core.time.spans import HOUR, MINUTE, SECOND
from heat_rollups.pipeline.export import export
from heat_rollups_tests.projects import at, readings


def steady(hours, key="a"):
    """10 kWh an hour at 70 degrees, at these hours after 2026-01-05."""
    hours = np.asarray(hours)
    return readings(
        at("2026-01-05") + (hours * 60).round().astype(int) * MINUTE,
        key,
        energy_kwh=1000 + 10 * hours,
        supply_temp_c=70,
    )


def healthy_meter(rng, key, start, hours):
    every = int(rng.choice([7, 15, 20, 60])) * MINUTE
    time = np.arange(
        start + int(rng.integers(0, 2)) * int(rng.integers(every // SECOND)) * SECOND, start + hours * HOUR, every
    )
    energy = np.round(rng.uniform(1e3, 1e6) + np.cumsum(rng.uniform(5, 15, len(time)) * every / HOUR), 3)
    return readings(time, key, energy_kwh=energy, supply_temp_c=np.round(rng.uniform(60, 90, len(time)), 1))


def faulty_meter(rng, key, start, hours):
    meter = healthy_meter(rng, key, start, hours)
    energy, temp = (meter[name].to_numpy().copy() for name in ("energy_kwh", "supply_temp_c"))
    sent = np.ones(len(energy), bool)
    for fault in rng.choice(["outage", "dropout", "spike", "reset", "swap", "frozen", "text", "dies", "new"], 3):
        first = int(rng.integers(1, len(energy) - 1))
        stretch = slice(first, first + int(rng.integers(1, len(energy) // 2)))
        match fault:
            case "outage":
                sent[stretch] = False
            case "dropout":
                energy[stretch] = 0
            case "spike":
                energy[first] += 1e6
            case "reset":
                energy[first:] = np.abs(energy[first:] - np.nan_to_num(energy[first]))
            case "swap":
                energy[first:] += 4e5
            case "frozen":
                energy[stretch] = energy[first]
            case "text":
                energy[stretch], temp[first] = np.nan, -50
            case "dies":
                sent[first:] = False
            case "new":
                sent[:first] = False
    return readings(meter["time"], key, energy_kwh=energy, supply_temp_c=temp).filter(sent)


def fleet(rng, start, hours, *, healthy=1, faulty=3):
    meters = [healthy_meter(rng, f"ok-{i}", start, hours) for i in range(healthy)]
    return pa.concat_tables(meters + [faulty_meter(rng, f"bad-{i}", start, hours) for i in range(faulty)])


def between(table, start, end):
    time = table["time"].to_numpy()
    return table.filter((time >= start) & (time < end))


def records(project, what, **options):
    """Exported rows, with None for NaN so that they compare."""
    rows = export(project, what, **options).to_pylist()
    return [{name: None if cell != cell else cell for name, cell in row.items()} for row in rows]


def tiers(project):
    return {what: records(project, what) for what in ("hourly", "daily", "events")}
