"""The desk's pages and answers in a large fleet, from the request to the whole response.

python -m benchmarks.desk [METERS]
"""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.billing import with_silent_meters
from benchmarks.timing import fleet
from heat_rollups.connectors.simulator import Substations
from heat_rollups.core.time.spans import DAY
from heat_rollups.pipeline.billing.closing import close_month, parse_month
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups_tests.desk.desks import Clerk, Reply
from heat_rollups_tests.serving import serving

MONTH = "2023-12"


def build(folder: Path, meters: int = 20_000) -> Sequence[str]:
    """Return the meters that fall silent, in a year of which eleven months are closed."""
    source = fleet(meters, DAY, faults=False)
    assert isinstance(source, Substations)
    with_silent_meters(folder, source, np.linspace(20, 360, meters // 100).astype(int))
    lines = "".join(f"{key},Name {number},,\n" for number, key in enumerate(source.keys))
    (folder / "devices.csv").write_text(f"substation_id,address,district,note\n{lines}")
    (folder / "tenancies.csv").write_text(f"substation_id,customer,from,to\n{lines}")
    project = Pipeline.open(folder)
    for month in range(1, 12):
        close_month(project.graph.only(DailyStep), parse_month(project, f"2023-{month}"), estimate=True)
    return source.keys[: meters // 100]


def run_the_month(folder: Path, silent: Sequence[str]) -> None:
    with serving(folder, ("heat_rollups", "desk")) as server:
        clerk, process = Clerk(server.url), psutil.Process(server.process.pid)

        def timed(label: str, ask: Callable[..., Reply], *path: str, **fields: object) -> Reply:
            began, used = time.perf_counter(), sum(process.cpu_times()[:2])
            reply = ask(*path, **fields)
            seconds, cpu = time.perf_counter() - began, sum(process.cpu_times()[:2]) - used
            assert reply.status == 200, reply.text
            print(f"  {label:56} {seconds:6.2f} s, with {cpu:6.2f} s of CPU", flush=True)
            return reply

        def month_page() -> Reply:
            while "One moment" in (reply := clerk.get("/", month=MONTH)).text:
                pass
            return reply

        page = timed("the month's page, for the first time", month_page)
        timed("and again", month_page)
        page = timed("a hold's page", clerk.get, page.link("/hold"))
        timed("its charts, for the first time", clerk.get, page.link("/figures"))
        timed("a meter's page", clerk.get, "/meter", key=silent[0])
        timed("its charts", clerk.get, "/figures", key=silent[0])
        timed("a search", clerk.get, "/meters", q="name")
        timed("200 holds to answer together", clerk.get, "/together", cause="silent")
        for choice, key in (("retire", silent[-1]), ("estimate", silent[-2])):
            fields = clerk.hold(key, MONTH)
            timed(f"from `{choice}` to the next hold's page", clerk.do, "/answer", choice=choice, **fields)
            timed("from there to the month's page, with the answer in force", month_page)
        version = month_page().field("version")
        timed("the close", clerk.do, "/close", month=MONTH, version=version, estimate=1)
        timed("its invoices", clerk.get, "/invoices", month=MONTH)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        project_folder = Path(scratch, "project")
        run_the_month(project_folder, build(project_folder, *map(int, sys.argv[1:])))
