"""The monthly statement of a large fleet, its close and invoices, its review, and the repair of a late reading.

python -m benchmarks.billing [METERS]
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.timing import COMMAND, START, day, fleet, new_project, timed
from heat_rollups.connectors.simulator import Substations
from heat_rollups.core.arrays.tables import key_codes, values
from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.pipeline.billing.closing import close_month, parse_month, reopen_month
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.delivery import Delivery
from heat_rollups.pipeline.intake.push import push
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.steps.cascade import DailyStep

YEAR = Span(START, START + 400 * DAY)


def with_silent_meters(folder: Path, source: Substations, silent_from: np.ndarray) -> Pipeline:
    """A built year in which the first meters fall silent for good, on these days."""
    project, readings = new_project(folder), source.read(YEAR).drop_columns("ingest_ts")
    codes, names = key_codes(readings)
    ends = dict(zip(source.keys, START + silent_from * DAY, strict=False))
    heard = values(readings, "time") < np.array([ends.get(key, YEAR.end) for key in names.to_pylist()])[codes]
    push(project.graph.only(RawStep), [Delivery(readings.filter(pa.array(heard)))], close_day=True)
    assert not catch_up(project.graph.assets())
    return project


def write_tenancies(folder: Path, keys: Sequence[str]) -> None:
    """Every tenth meter has a move in the year."""
    lines = ["substation_id,customer,from,to"]
    for number, key in enumerate(keys):
        last = number // 10 % 365
        moves = [f"{key},first-{number},,{day(last)}", f"{key},second-{number},{day(last + 1)},"]
        lines += [f"{key},only-{number},,"] if number % 10 else moves
    (folder / "tenancies.csv").write_text("\n".join(lines))


def statement(folder: Path, meters: int = 20_000) -> None:
    source = fleet(meters, DAY, faults=False)
    assert isinstance(source, Substations)
    project = with_silent_meters(folder, source, np.linspace(20, 360, meters // 100).astype(int))
    devices = (f"{key},customer-{number // 4}\n" for number, key in enumerate(source.keys))
    (folder / "devices.csv").write_text("".join(["substation_id,customer\n", *devices]))
    write_tenancies(folder, source.keys)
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
    invoices = [*COMMAND, "export", "invoices", "--from", day(364), "-o", "invoices.csv"]
    print(f"  {'its invoices':48} {timed(invoices, folder, times=3)}")
    print(f"  {'with --compare':48} {timed([*invoices, '--compare'], folder)}")
    reopen_month(daily, parse_month(project, "2023-12"))
    december("with all eleven months to compare again")
    late_reading(project, source.keys[-1])


def late_reading(project: Pipeline, key: str) -> None:
    """One reading of half a year ago is corrected."""
    day_row = export(project, "daily", Span(START + 180 * DAY, START + 181 * DAY), [key]).to_pylist()[0]
    (project.root / "late.csv").write_text(
        f"time,substation_id,energy_kwh\n{day_row['time'].isoformat()},{key},{day_row['energy_open'] + 1}\n"
    )
    print(f"  {'ingest of a late reading':48} {timed([*COMMAND, 'ingest', 'late.csv'], project.root)}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        statement(Path(scratch, "project"), *map(int, sys.argv[1:]))
