"""Three simulated years under retention, a month at a time, beside a project that keeps everything.

    python -m benchmarks.retention [--meters 20] [--months 36]

The meters report every quarter of an hour, apart from one that has an outage each month and one that is read each
quarter. Exits non-zero if an invoice or a day differs between the two projects, or if `verify` finds anything.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, MINUTE, Span
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.housekeeping import GRACE, collect_garbage
from heat_rollups.pipeline.operate.retention import expire
from heat_rollups.pipeline.operate.verify import verify
from heat_rollups_tests.billing import close
from heat_rollups_tests.projects import HEAT, Clock, at, deliver, make_project, readings

FIRST_DAY = "2023-01-01"
LIMITS = 'keep_raw = "200d"\nkeep_hours = "400d"\n'


def month_of(meters: int, month: Span, ends_quarter: bool) -> list[pa.Table]:
    times = np.arange(month.start, month.end + 1, 15 * MINUTE)
    hours, tables = (times - at(FIRST_DAY)) / HOUR, []
    for meter in range(meters):
        noise = np.round(np.sin(hours * 977 + meter), 1)
        register = np.round((1 + meter) * (5 * hours + 4000 * np.sin(hours / 1395) + 4 * np.sin(hours / 3.82)), 1)
        table = readings(times, f"m{meter}", energy_kwh=register, supply_temp_c=70 + noise)
        if meter == 0:
            table = table.filter((times < month.start + 9 * DAY) | (times > month.start + 12 * DAY))
        if meter == 1:
            table = table.filter((times == at(FIRST_DAY)) | ((times == month.end) & ends_quarter))
        tables.append(table)
    return tables


def megabytes(project: Pipeline, folders: str) -> float:
    return sum(path.stat().st_size for path in (project.root / "data").glob(f"{folders}/*")) / 1e6


def sweep(project: Pipeline, clock: Clock) -> None:
    expire(project)
    for _ in range(2):
        clock.now += GRACE
        collect_garbage(project)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meters", type=int, default=20)
    parser.add_argument("--months", type=int, default=36)
    arguments, clock = parser.parse_args(), Clock(FIRST_DAY)
    with tempfile.TemporaryDirectory() as folder:
        limited, whole = projects = [
            make_project(Path(folder, name), HEAT + limits, start=FIRST_DAY, clock=clock)
            for name, limits in (("limited", LIMITS), ("whole", ""))
        ]
        edges = whole.calendar.edges("month", Span(clock.now, clock.now + 31 * DAY * arguments.months)).tolist()
        months, same = list(map(Span, edges, edges[1:]))[: arguments.months], True
        print("month     raw MB, limited and whole   all files MB, limited and whole   CPU s of the sweep")
        for number, month in enumerate(months, 1):
            clock.now, ends_quarter = month.end + DAY, number % 3 == 0
            for project in projects:
                deliver(project, *month_of(arguments.meters, month, ends_quarter), close_day=False)
            for due in months[number - 3 : number] if ends_quarter else ():
                statements = [str(close(each, whole.show(due.start)[:7])) for each in projects]
                same &= statements[0] == statements[1]
            sweep(whole, clock)
            began = time.process_time()
            sweep(limited, clock)
            if ends_quarter:
                sizes = "".join(f"{megabytes(each, name):14.2f}" for name in ("*_raw*", "*") for each in projects)
                print(f"{whole.show(month.start)[:7]}{sizes}{time.process_time() - began:20.1f}", flush=True)
        for name in ("daily", "monthly"):
            same &= str(export(limited, name).to_pylist()) == str(export(whole, name).to_pylist())
        problems = verify(limited, ALWAYS)
    print(f"Invoices and days are {'the same' if same else 'DIFFERENT'}. verify: {problems or 'nothing is wrong'}")
    sys.exit(bool(problems) or not same)


if __name__ == "__main__":
    main()
