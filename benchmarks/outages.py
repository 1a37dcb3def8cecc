"""How much of an outage's energy lands in the wrong hour or day, by the fleet's shape and by a straight line.

    python -m benchmarks.outages [FILE]

Outages of 6 hours to 14 days are cut from meters that report, and the figures compared with the true ones.
FILE has the columns time, substation_id and energy_kwh. Without it, the fleets are simulated.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.timing import COMMAND, START, fleet, new_project, timed
from heat_rollups import read
from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups_tests.core.counters import known_truth

_PARTS = 5  # of the meters; one part has outages at a time


def simulator() -> pd.DataFrame:
    rows = fleet(100, HOUR, faults=False).read(Span(START, START + 90 * DAY)).to_pandas()
    time = pd.to_datetime(rows["time"], utc=True)
    return pd.DataFrame({"time": time, "substation_id": rows["key"].astype(str), "energy_kwh": rows["energy_kwh"]})


def mixed_consumers(season: str) -> pd.DataFrame:
    """Houses, blocks and offices under one weather, each with noise and draws of its own."""
    rng = np.random.default_rng(1)
    demand, kinds = (
        known_truth.heating_demand(rng, season),
        ("house", "house with hot water", "heating only", "block", "office"),
    )
    every = HOUR // known_truth.TICK
    time = pd.to_datetime(known_truth.GRID[::every] + HOUR // 2, utc=True)
    registers = {
        f"{kind} {number}": 1000 + np.append(0, np.cumsum(known_truth.CONSUMERS[kind](rng, demand)))[::every] / every
        for kind in kinds
        for number in range(20)
    }
    return (
        pd.DataFrame(registers, time.rename("time"))
        .melt(ignore_index=False, var_name="substation_id", value_name="energy_kwh")
        .reset_index()
    )


def hours(readings: pd.DataFrame, folder: Path, gaps: str) -> pd.DataFrame:
    root = new_project(folder / "project", start=None).root
    config = root / "heat_rollups.toml"
    config.write_text(config.read_text().replace("\nkey = ", f'\ngaps = "{gaps}"\nkey = ', 1))
    readings.to_parquet(folder / "readings.parquet")
    timed([*COMMAND, "ingest", folder / "readings.parquet"], root)
    return read("hourly", project=root).set_index(["substation_id", "time"])


def with_outages(readings: pd.DataFrame, keys: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """One outage in each 20 days of these meters."""
    period = (readings["time"] - readings["time"].min()) / pd.Timedelta(days=20)
    which = readings.groupby(["substation_id", period.astype(int)]).ngroup().to_numpy()
    length = 0.25 * 56 ** rng.random(which.max() + 1) / 20
    start, place = rng.uniform(0.1, 0.95 - length), period % 1
    lost = (place >= start[which]) & (place < (start + length)[which]) & readings["substation_id"].isin(keys)
    return readings[~lost]


def measure(name: str, readings: pd.DataFrame, folder: Path) -> None:
    truth, keys = hours(readings, folder, "line"), readings["substation_id"].unique()
    for gaps in ("fleet", "line"):
        errors = []
        for part in range(_PARTS):
            cut = hours(with_outages(readings, keys[part::_PARTS], np.random.default_rng(part)), folder, gaps)
            both = cut.join(truth.add_suffix("_true"))
            errors.append(both[(both["coverage"] < 1) & (both["coverage_true"] == 1)])
        inside = pd.concat(errors).reset_index()
        error, total = inside["energy_sum"] - inside["energy_sum_true"], inside["energy_sum_true"].sum()
        by_day = error.groupby([inside["substation_id"], inside["time"].dt.date]).sum()
        print(f"  {name:28}{gaps:7}{error.abs().sum() / total:8.1%}{by_day.abs().sum() / total:8.1%}")


if __name__ == "__main__":
    print(f"  {'':35}{'by hour':>8}{'by day':>8}")
    with TemporaryDirectory() as scratch:
        for file in sys.argv[1:]:
            given = pd.read_csv(file)
            measure(Path(file).name, given.assign(time=pd.to_datetime(given["time"], utc=True)), Path(scratch))
        if not sys.argv[1:]:
            measure("the simulator", simulator(), Path(scratch))
            for season in ("winter", "spring"):
                measure(f"mixed consumers, {season}", mixed_consumers(season), Path(scratch))
