"""Seeded series of readings: healthy meters of several sorts, and the faults that real ones show."""

import numpy as np

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND
from heat_rollups_tests.core.counters.driving import START

SORTS = ("smooth", "coarse", "draws", "large")
CADENCES = (10 * SECOND, MINUTE, 15 * MINUTE, HOUR, 7 * HOUR, DAY)


def healthy(rng, sort, every, count):
    time = START + rng.integers(HOUR) + np.arange(count) * every + rng.integers(every // 20, size=count)
    hours = np.diff(time, prepend=time[0]) / HOUR
    power = rng.uniform(0.7, 1.3, count) * (1 + 0.5 * np.sin(time / DAY * 2 * np.pi))
    if sort == "draws":
        used = np.where(rng.random(count) < max(0.1, 10 / count), rng.uniform(1, 60, count), 0) * np.minimum(hours, 1)
    else:
        used = power * hours * (8000 if sort == "large" else rng.choice([2, 40, 400]))
    register = rng.uniform(5e4, 5e6) + np.cumsum(used)
    resolution = rng.choice([1, 10, 100]) if sort == "coarse" else 0.001
    return time, np.floor(register / resolution) * resolution


def faulty(rng, every, count):  # noqa: C901  (one case for each kind of fault)
    """Faults of every kind, often on top of each other."""
    time, value = healthy(rng, rng.choice(SORTS), every, count)
    present = np.ones(count, bool)
    for _ in range(rng.integers(1, 9)):
        at = rng.integers(count) if rng.random() < 0.85 else 0
        during = slice(at, at + rng.choice([1, 1, 2, 4, 7, count // 4]))
        match rng.integers(12):
            case 0:
                value[during] = 0
            case 1:
                value[during] += rng.choice([-150, -3, -0.4, 0.6, 40, 1500, 9e6])
            case 2:
                value[during] = rng.choice([np.nan, np.inf, -1, 4294967295])
            case 3:
                value[during] = value[at]
            case 4:
                present[during] = False
            case 5 if np.isfinite(value[at]):
                value[at:] -= value[at] - rng.choice([0, 0.01])
            case 6:
                value[at:] += rng.choice([-30000, -40, -0.9, 1500, 400000])
            case 7:
                value[during] = rng.uniform(0, 1e7, len(value[during]))
            case 8:
                present &= rng.random(count) < 0.7
            case 9:
                value[during] -= rng.random(len(value[during]))
            case 10:  # no fault, but a large consumer's run
                value[at:] += 5000 * every / HOUR * np.minimum(np.arange(count - at), rng.integers(1, 30))
    present[rng.integers(count)] = True
    return time[present], value[present]


def faulty_fleet(rng, every, meters=12):
    count = {10 * SECOND: 1500, MINUTE: 500, 15 * MINUTE: 120, HOUR: 60}.get(every, 25)
    return {f"m{(i * 7) % meters}": faulty(rng, every, count) for i in range(meters)}
