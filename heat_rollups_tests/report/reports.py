"""A town with something for every section of the report, and writing reports in process."""

from contextlib import chdir
from unittest.mock import patch

import numpy as np

from heat_rollups.cli import build_app, figures
from heat_rollups.core.time.spans import HOUR
from heat_rollups.pipeline.billing.closing import close_month, parse_month
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups_tests.billing import hours
from heat_rollups_tests.projects import HEAT, at, deliver, make_project, readings

LONG_NAME = "Andelsboligforeningen_Solsikkehaven_II"
ODD_NAME = "</script><b>{{ 1 }}&Ærø #1"
ODD_ADDRESS = "<img src=x> `a`"
CONFIG = HEAT + (
    'counters.volume = { field = "volume_m3", unit = "m3" }\n'
    'gauges.return_temp = { field = "return_temp_c", weight = "volume" }\n'
)
_START, _END = "2026-01-01", "2026-03-01"


def meter(key, rate, *, last=_END, cooling=40, jump=None, gap=None):
    """Uses `rate` kWh an hour. `jump` is a time, and what the energy register gains then."""
    time = np.setdiff1d(hours(_START, last), hours(*gap) if gap else [])
    used = (time - at(_START)) / HOUR * rate
    energy = 100_000 + used + (jump[1] * (time >= at(jump[0])) if jump else 0)
    volume = 500 + used / 1.15 / cooling
    return readings(time, key, energy_kwh=energy, volume_m3=volume, supply_temp_c=70, return_temp_c=70 - cooling)


def make_town(folder):
    """Hourly readings up to 1 March 00:00. m1 to m11 use 1 to 11 kWh an hour, and January is closed and has moved."""
    meters = {f"m{n}": meter(f"m{n}", n) for n in range(1, 12)}
    meters |= {
        "m3": meter("m3", 3, gap=("2026-02-10T01:00", "2026-02-12T23:00")),
        "m5": meter("m5", 5, cooling=20),
        "dead": meter("dead", 2, last="2026-01-18T12:00"),
        "leaps": meter("leaps", 2, jump=("2026-02-20T10:00", 900)),
        LONG_NAME: meter(LONG_NAME, 2, jump=("2026-01-15T11:00", -99_000)),
        ODD_NAME: meter(ODD_NAME, 2),
        "plant": meter("plant", 60_000),
    }
    addresses = {f"m{n}": f"Nørregade {n}" for n in range(1, 12)} | {ODD_NAME: ODD_ADDRESS}
    lines = [f"{key},{addresses.get(key, '')},North,{'supply' * (key == 'plant')}\n" for key in meters]
    (folder / "devices.csv").write_text("substation_id,address,district,role\n" + "".join(lines), encoding="utf-8")
    # The register read 100,692 at 10:00, and 1,694 at 11:00: 8 on the old meter and 6.6 on the new.
    swap = f"{LONG_NAME},swap,2026-01-15 10:30,100700,1687.4,energy\n"
    (folder / "corrections.csv").write_text("substation_id,kind,time,old_close,new_open,field\n" + swap)
    project = make_project(folder, CONFIG, start=_START)
    deliver(project, *meters.values())
    close_month(project.graph.only(DailyStep), parse_month(project, "2026-01"))
    deliver(project, readings([at("2026-02-01")], "m4", energy_kwh=100_000 + 4 * 744 + 1))
    return project


def write_report(project, path, *flags):
    """Returns what the command says."""
    said = []
    with chdir(project.root), patch.object(figures, "say", said.append), patch.object(type(project), "open") as opened:
        opened.return_value = project
        build_app()(["report", "-o", str(path), *flags], standalone_mode=False)
    return "\n".join(said)
