"""A seeded town whose true use is known, and a clerk's year with it.

Homes heat by the weather and draw hot water, some of them only in the heating season. Offices rest at weekends, and
cottages stand empty most of the time. Most meters are read daily, some hourly, and a few by hand. One in thirty fails.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, Span
from heat_rollups.pipeline.billing.holds import holds
from heat_rollups.pipeline.export import export
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups_tests.billing import close, saved
from heat_rollups_tests.fleets import between
from heat_rollups_tests.projects import Clock, at, deliver, make_project, readings

FIRST_DAY = "2025-09-01"
FAULTS = ("seizes", "seizes for a while", "counts slowly", "falls silent")
_VISITS = {"1mo": 30, "1y": 365}


class Town(NamedTuple):
    time: np.ndarray  # the edges of its hours
    use: pd.DataFrame  # true kWh by hour and meter
    meters: pd.DataFrame  # `read_every` and `fault`, by key
    readings: pa.Table


class Score(NamedTuple):
    needless_rows: list[float]  # new rows of the review on healthy meters, in each month, for 1,000 meters
    never_listed: list[str]  # the faults of the meters that it never had
    wrong_and_final: float  # energy, as a share of all
    in_the_wrong_month: dict[str, float]  # of the meters that are read by hand, by `read_every`
    hand_read_months_waiting: int


def make_town(seed, meters, days):
    rng = np.random.default_rng(seed)
    time = at(FIRST_DAY) + HOUR * np.arange(24 * days + 1)
    day, clock = np.divmod(np.arange(24 * days), 24)
    fronts = np.interp(day + clock / 24, 4 * np.arange(days), rng.normal(0, 3, days))
    outdoor = 9 + 9 * np.cos(2 * np.pi * (day + 40) / 365) + 2 * np.sin(2 * np.pi * (clock - 9) / 24) + fronts
    table = pd.DataFrame(index=[f"t{number:05}" for number in range(meters)])
    table["read_every"] = rng.choice(["1h", "1d", "1mo", "1y"], meters, p=[0.1, 0.84, 0.04, 0.02])
    table["kind"] = rng.choice(["home", "heating only", "office", "cottage"], meters, p=[0.78, 0.15, 0.05, 0.02])
    may_fail = np.flatnonzero((table["kind"] == "home") & ~table["read_every"].isin(_VISITS))
    faults = dict(zip(rng.permutation(may_fail)[: max(meters // 30, len(FAULTS))], FAULTS * meters, strict=False))
    table["fault"] = [faults.get(number, "") for number in range(meters)]
    use = {key: _use(rng, kind, outdoor, day, clock) for key, kind in table["kind"].items()}
    sent = [_readings(rng, key, meter, time, use[key]) for key, meter in table.iterrows()]
    time_read, key, register = map(np.concatenate, zip(*sent, strict=True))
    hours = pd.DataFrame(use, pd.to_datetime(time[:-1]))
    return Town(time, hours, table, readings(time_read, key, energy_kwh=register))


def _use(rng, kind, outdoor, day, clock):
    heating = rng.uniform(0.1, 0.3) * np.maximum(rng.uniform(14, 18) - outdoor, 0)
    water = rng.uniform(0.1, 0.4) * rng.gamma(5, 0.2, day[-1] + 1)[day] * (1 + np.isin(clock, (7, 19, 20)))
    if kind == "heating only":
        return heating * ((day < rng.integers(245, 275)) | (day > rng.integers(375, 400)))
    if kind == "office":
        return 12 * (heating + water) * np.where((day % 7 < 5) & (clock > 5) & (clock < 17), 1.4, 0.6)
    if kind == "cottage":
        return (heating + water) * np.where(rng.random(day[-1] + 1)[day // 4] < 0.3, 1, 0.05)
    leaves = rng.integers(day[-1] + 1, size=2)
    is_away = ((day[:, None] >= leaves) & (day[:, None] < leaves + rng.integers(4, 15, 2))).any(axis=1)
    return np.where(is_away, 0.7 * heating, heating + water) * rng.normal(1, 0.1, day[-1] + 1)[day]


def _readings(rng, key, meter, time, use):
    hour, fails = np.arange(len(time)), 24 * rng.integers(35, len(use) // 24 - 60)
    mended = fails + 24 * rng.integers(25, 50) if meter.fault == "seizes for a while" else len(use)
    counts = np.ones(len(use))
    counts[fails:mended] = {"seizes": 0, "seizes for a while": 0, "counts slowly": 0.4}.get(meter.fault, 1)
    register = np.floor(rng.uniform(1e3, 1e5) + np.append(0, np.cumsum(use * counts)))
    if apart := _VISITS.get(meter.read_every):
        visits = np.arange(rng.integers(5, min(apart, 90)), len(use) // 24, apart)
        is_sent = np.isin(hour, 24 * (visits + rng.integers(4, size=len(visits))) + 11)
    else:
        is_sent = (rng.random(len(time)) > 0.015) & ((hour % 24 == 0) | (meter.read_every == "1h"))
        is_sent &= (hour < fails) | (meter.fault != "falls silent")
    is_sent[0] = True
    return time[is_sent], np.full(is_sent.sum(), key), register[is_sent]


def run_the_year(town, folder):
    """The clerk takes in each month three days after its end, reads the review, answers nothing, and closes."""
    by_hand = town.meters["read_every"].where(town.meters["read_every"].isin(_VISITS))
    project = saved(
        make_project(folder, start=FIRST_DAY, clock=Clock("2030-01-01")),
        "devices.csv",
        by_hand.to_csv(index_label="substation_id"),
    )
    edges = project.calendar.edges("month", Span(town.time[0], town.time[-1] - 3 * DAY)).tolist()[:-1]
    listed, ever, needless, sent = set(), set(), [], ALWAYS.start
    for month in map(Span, edges, edges[1:]):
        deliver(project, between(town.readings, sent, sent := month.end + 3 * DAY + 1))
        now = {hold.key for hold in holds(project.graph.only(DailyStep), Span(ALWAYS.start, month.end))}
        needless.append(1000 * sum(not town.meters["fault"][key] for key in now - listed) / len(town.meters))
        listed, ever = now, ever | now
        close(project, project.show(month.start)[:7], estimate=True)
    months = export(project, "monthly", Span(edges[0], edges[-1])).to_pandas()
    return _score(town, months, needless, ever)


def _score(town, months, needless, ever_listed):
    months = months.assign(time=months["time"].dt.tz_localize(None)).set_index(["time", "substation_id"])
    months["true"] = town.use.resample("MS").sum().stack().rename_axis(months.index.names)
    months = months.join(town.meters, on="substation_id").join((24 * town.use.mean()).rename("day"), on="substation_id")
    months["error"] = (months["energy_sum"].fillna(0) - months["true"]).abs()
    is_wrong = months["error"] > np.maximum(0.02 * months["true"], months["day"] / 2).clip(2)
    by_hand = months[
        months["read_every"].isin(_VISITS) & (months["reason"] != "the meter's next reading has not come yet")
    ]
    sums = by_hand.groupby("read_every")[["error", "true"]].sum()
    return Score(
        needless,
        [fault for key, fault in town.meters["fault"].items() if fault and key not in ever_listed],
        months["error"][is_wrong & (months["status"] == "final")].sum() / months["true"].sum(),
        (sums["error"] / sums["true"]).to_dict(),
        int((by_hand["status"] == "provisional").sum()),
    )
