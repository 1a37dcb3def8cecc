"""The monthly statement of a large fleet, and the error of the estimate for silent meters.

python -m benchmarks.billing [statement] [estimate]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.timing import COMMAND, START, day, fleet, new_project, timed
from heat_rollups.connectors.simulator import Substations
from heat_rollups.core.arrays.tables import key_codes, values
from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.pipeline.billing.closing import close_month, parse_month, reopen_month
from heat_rollups.pipeline.billing.export import export
from heat_rollups.pipeline.engine.catch_up import catch_up
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.steps.cascade import DailyStep

YEAR = Span(START, START + 367 * DAY)


def with_silent_meters(folder: Path, source: Substations, silent_from: np.ndarray) -> Pipeline:
    """A built year in which the first meters fall silent for good, on these days."""
    project, readings = new_project(folder), source.read(YEAR).drop_columns("ingest_ts")
    codes, names = key_codes(readings)
    ends = dict(zip(source.keys, START + silent_from * DAY, strict=False))
    heard = values(readings, "time") < np.array([ends.get(key, YEAR.end) for key in names.to_pylist()])[codes]
    push(project.graph.only(RawStep), [Delivery(readings.filter(pa.array(heard)))], close_day=True)
    assert not catch_up(project.graph.assets())
    return project


def statement(folder: Path, meters: int = 20_000) -> None:
    source = fleet(meters, DAY, faults=False)
    assert isinstance(source, Substations)
    project = with_silent_meters(folder, source, np.linspace(20, 360, meters // 100).astype(int))
    devices = (f"{key},customer-{number // 4}\n" for number, key in enumerate(source.keys))
    (folder / "devices.csv").write_text("".join(["substation_id,customer\n", *devices]))
    daily = (project := Pipeline.open(folder)).graph.only(DailyStep)

    def december(label: str, *options: str) -> None:
        line = [*COMMAND, "export", "monthly", "--from", day(364), "--to", day(364), *options, "-o", "december.csv"]
        print(f"  {label:48} {timed(line, folder, times=3)}", flush=True)

    print(f"December's statement for {meters:,} meters that are read daily, 1% of them silent. Whole process.")
    for month in range(1, 12):
        close_month(daily, parse_month(project, f"2023-{month}"), estimate=True)
    december("after eleven closes")
    december("by customer", "--by", "customer")
    print(f"  {'review of the year':48} {timed([*COMMAND, 'review'], folder, times=3)}")
    print(f"  {'close --estimate':48} {timed([*COMMAND, 'close', '2023-12', '--estimate'], folder)}")
    reopen_month(daily, parse_month(project, "2023-12"))
    december("with all eleven months to compare again")


def estimate(folder: Path, meters: int = 400) -> None:
    source, days = fleet(meters, HOUR), np.linspace(20, 275, meters // 2).astype(int)
    assert isinstance(source, Substations)
    with_silent_meters(folder, source, days)
    config = folder / "heat_rollups.toml"
    print(f"{len(days)} of {meters} simulated meters fall silent between January and October. Error of the estimate:")
    for gaps in ("fleet", "line"):
        config.write_text(
            config.read_text().replace('# gaps = "fleet"', 'gaps = "line"' if gaps == "line" else '# gaps = "fleet"')
        )
        for length in (7, 30, 90):
            periods = {
                "key": source.keys[: len(days)],
                "from": map(day, days.tolist()),
                "to": map(day, (days + length - 1).tolist()),
            }
            pd.DataFrame(periods).to_csv(path := folder / "periods.csv", index=False)
            guessed = values(export(Pipeline.open(folder), "statement", periods=path), "energy_unread")
            spans = (Span(START + first * DAY, START + (first + length) * DAY) for first in days.tolist())
            true = np.array([source.true_energy(span)[key] for key, span in zip(source.keys, spans, strict=False)])
            median, high = np.percentile(np.abs(guessed / true - 1), [50, 95])
            total = guessed.sum() / true.sum() - 1
            print(f"  {gaps:5} {length:2} days: median {median:.1%}, 95th percentile {high:.1%}, in all {total:+.1%}")


def main(arguments: list[str] | None = None) -> None:
    parts = {part.__name__: part for part in (statement, estimate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    for name in parser.parse_args(arguments).parts or parts:
        with TemporaryDirectory() as folder:
            parts[name](Path(folder, "project"))


if __name__ == "__main__":
    main()
