"""This module makes the demo's project, and compares its figures with what the simulator knows."""

import shutil
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from heat_rollups.connectors.simulator import Substations
from heat_rollups.core.arrays.tables import key_codes, values
from heat_rollups.core.time.spans import HOUR, MINUTE, Span
from heat_rollups.core.time.windows import Calendar
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.stored import rows
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups.pipeline.steps.cascade import DailyStep

_ZONE = "Europe/Copenhagen"
_MARKER = ".demo"
_LONGEST_OFFSET = 15 * MINUTE


class Totals(NamedTuple):
    truth: float
    ours: float
    estimated: float
    hourly_increase: float


def make_demo(folder: Path, template: str, days: int, now: int) -> tuple[Pipeline, Span]:
    """Make a simulated project that starts `days` whole days ago, replacing any demo. Return it and those days."""
    if (folder / _MARKER).is_file():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} holds something else than a demo; name another folder with --dir")
    calendar = Calendar(ZoneInfo(_ZONE))
    today = calendar.local(now - _LONGEST_OFFSET).date()
    first = today - timedelta(days=days)
    write_project(folder, timezone=_ZONE, template=template, start=first, simulated=True)
    (folder / _MARKER).touch()
    return Pipeline.open(folder), Span(calendar.midnight(first), calendar.midnight(today))


def energy_totals(project: Pipeline, span: Span) -> Totals:
    raw, daily = project.graph.only(RawStep), project.graph.only(DailyStep)
    assert isinstance(raw.source, Substations)
    [(name, counter)] = daily.config.counters.items()
    days = rows(daily, span)
    readings = project.store.scan(raw.name, span, ["time", "key", counter.field])
    return Totals(
        truth=sum(raw.source.true_energy(span).values()),
        ours=float(np.nansum(values(days, f"{name}_sum"))),
        estimated=float(np.nansum(values(days, f"{name}_estimated"))),
        hourly_increase=sum(
            hourly_increase(values(piece, "time") - span.start, key_codes(piece)[0], values(piece, counter.field))
            for piece in readings
        ),
    )


def hourly_increase(time: np.ndarray, meter: np.ndarray, register: np.ndarray) -> float:
    """Return what Flux's increase() books hour by hour: each rise within an hour, and after a fall the new value."""
    present = ~np.isnan(register)
    hour, meter, register = time[present] // HOUR, meter[present], register[present]
    rise = np.diff(register)
    return float(np.where(rise < 0, register[1:], rise)[(hour[1:] == hour[:-1]) & (meter[1:] == meter[:-1])].sum())
