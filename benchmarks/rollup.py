"""`rollup()` against pandas `resample`, and the command on a small file.

    python -m benchmarks.rollup [--rows N] [--interval 20m]

Exits non-zero if the two disagree on any answer.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import COMMAND, best_time, timed
from heat_rollups import rollup

PANDAS_METHODS = {
    "average": "mean",
    "sum": "sum",
    "min": "min",
    "max": "max",
    "count": "count",
    "first": "first",
    "last": "last",
    "sorted_median": "median",
}
PANDAS_INTERVALS = {"1m": "1min", "20m": "20min", "1h": "h", "1d": "D", "1mo": "MS"}


def build_frames(rows: int) -> dict[str, pd.DataFrame]:
    """A reading every ten seconds."""
    chance = np.random.default_rng(0)
    times = pd.date_range("2024-01-01", periods=rows, freq="10s")
    frame = pd.DataFrame({"time": times, "value": chance.normal(70, 5, rows)})
    return {
        "sorted": frame,
        "sorted, 1% null": frame.assign(value=frame["value"].mask(chance.random(rows) < 0.01)),
        "shuffled": frame.sample(frac=1, random_state=0, ignore_index=True),
    }


def resample(frame: pd.DataFrame, interval: str, method: str) -> pd.Series:
    return frame.resample(PANDAS_INTERVALS[interval], on="time")["value"].agg(PANDAS_METHODS[method])


def compare(label: str, frame: pd.DataFrame, interval: str, method: str) -> None:
    repeats = 2 if label == "shuffled" else 5
    ours, result = best_time(partial(rollup, frame, interval, "time", "value", method), repeats)
    theirs, expected = best_time(partial(resample, frame, interval, method), repeats)
    np.testing.assert_array_equal(result["time"], expected.index)
    np.testing.assert_allclose(result["value"], expected, rtol=1e-12)
    report(label, method, ours, "resample", theirs)


def report(label: str, method: str, ours: float, peer: str, theirs: float) -> None:
    print(f"{label:16} {method:14} {ours * 1000:7.0f} ms   {peer:16} {theirs * 1000:7.0f} ms   {theirs / ours:5.1f}x")


def build_fleets(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """500 meters that each read once a minute."""
    minute, meter = np.divmod(np.arange(len(frame)), 500)
    fleet = frame.assign(time=pd.to_datetime(minute, unit="m"), meter=pd.Series(meter).astype("str"))
    by_meter = fleet.take(np.argsort(meter, kind="stable")).reset_index(drop=True)
    return {"keys, by time": fleet, "keys, by meter": by_meter}


def compare_by_key(label: str, fleet: pd.DataFrame) -> None:
    ours, result = best_time(partial(rollup, fleet, "1h", by="meter"), 3)
    peers = {
        "groupby.resample": lambda: fleet.set_index("time").groupby("meter")["value"].resample("h").mean(),
        "groupby(Grouper)": lambda: fleet.groupby(["meter", pd.Grouper(key="time", freq="h")])["value"].mean(),
    }
    for name, work in peers.items():
        theirs, expected = best_time(work, 3)
        np.testing.assert_allclose(result["value"], expected.sort_index(level=["time", "meter"]), rtol=1e-12)
        report(label, "average", ours, name, theirs)


def time_command(frame: pd.DataFrame) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "small.csv")
        frame.to_csv(path, index=False)
        return timed([*COMMAND, "rollup", path], path.parent, times=3).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--interval", choices=PANDAS_INTERVALS, default="20m")
    options = parser.parse_args()

    frames = build_frames(options.rows)
    print(f"{options.rows:,} rows into {options.interval} intervals")
    for label, frame in frames.items():
        for method in PANDAS_METHODS:
            compare(label, frame, options.interval, method)
    print("500 keys into hours, with the rows in two orders")
    for label, fleet in build_fleets(frames["sorted"]).items():
        compare_by_key(label, fleet)

    counter = frames["sorted"].assign(value=lambda frame: (frame["value"].cumsum() / 1000).round(1))
    for method in ("median", "concat", "concat_unique", "increase"):
        seconds, _ = best_time(partial(rollup, counter, options.interval, "time", "value", method), 2)
        print(f"{'sorted':16} {method:14} {seconds * 1000:7.0f} ms   (resample has no such method)")
    print(f"heat-rollups rollup on 1,000 rows: {time_command(frames['sorted'].head(1000)):.2f} s")


if __name__ == "__main__":
    main()
