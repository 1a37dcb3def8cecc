"""A seeded fleet whose true use is known: consumers of many kinds under one weather, read through faulty registers.

`python -m heat_rollups_tests.core.counters.known_truth FIRST END` prints how often the rules err or hold.
"""

import sys
from collections import Counter
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from heat_rollups.core.arrays.tables import key_codes, values
from heat_rollups.core.tiers.columns import LOOSE_CLOSE, LOOSE_OPEN
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND, Span
from heat_rollups_tests.core.counters.driving import CALENDAR, START, Rolled

DAYS = 92
CLOSING_DAY = 30
TICK = 5 * MINUTE
GRID = START + np.arange(DAYS * DAY // TICK + 1) * TICK
_DAY = (GRID[:-1] - START) / DAY
SEASONS = {"winter": (0, 0), "spring": (5, 13), "summer": (16, 18), "autumn": (15, 4)}  # °C at the start and the end
CADENCES = (10 * SECOND, 5 * MINUTE, 15 * MINUTE, HOUR, HOUR, HOUR, 6 * HOUR, DAY, DAY)


def heating_demand(rng, season):
    """About 1 in winter."""
    daily = np.zeros(DAYS + 1)
    for day in range(1, DAYS + 1):
        daily[day] = 0.75 * daily[day - 1] + rng.normal(0, 1.8)
    outside = np.interp(_DAY, np.arange(DAYS + 1), daily + np.linspace(*SEASONS[season], DAYS + 1))
    return np.maximum(16 - outside - 2 * np.sin((_DAY - 0.375) * 2 * np.pi), 0) / 16


def _by_hour(rng, spread):
    return np.repeat(rng.lognormal(0, spread, DAYS * 24), HOUR // TICK)


def _draws(rng):
    """Showers and dishes, mostly mornings and evenings."""
    likely = 0.012 * (1 + 0.9 * np.cos((_DAY - 0.3) * 4 * np.pi))
    return (rng.random(len(_DAY)) < likely) * rng.uniform(5, 40, len(_DAY))


def _on_weekdays(first_hour, last_hour):
    return (_DAY % 7 < 5) & (first_hour / 24 <= _DAY % 1) & (last_hour / 24 > _DAY % 1)


def _runs(rng):
    running = np.zeros(len(_DAY))
    for day in np.flatnonzero(rng.random(DAYS) < 0.3):
        running[(day + 0.3 <= _DAY) & (day + 0.3 + rng.uniform(4, 10) / 24 > _DAY)] = 1
    return running


def _at_home(rng):
    """But for a fortnight."""
    leaves = rng.uniform(0, DAYS - 20)
    return (leaves > _DAY) | (leaves + 14 < _DAY)


# kW, from the weather's demand.
CONSUMERS = {
    "house": lambda rng, demand: (0.1 + 2 * demand) * _by_hour(rng, 0.15),
    "house with hot water": lambda rng, demand: 0.05 + 2 * demand * _by_hour(rng, 0.15) + _draws(rng),
    "house with a holiday": lambda rng, demand: (0.05 + 2 * demand * _by_hour(rng, 0.15) + _draws(rng)) * _at_home(rng),
    "hot water only": lambda rng, demand: _draws(rng),
    "heating only": lambda rng, demand: 3 * demand * _by_hour(rng, 0.1),
    "block": lambda rng, demand: (8 + 60 * demand) * _by_hour(rng, 0.08),
    "office": lambda rng, demand: (2 + 30 * demand) * (0.5 + _on_weekdays(6, 18)) * _by_hour(rng, 0.1),
    "factory": lambda rng, demand: rng.choice([0, 2]) + 400 * _on_weekdays(6, 16) * _by_hour(rng, 0.1),
    "plant": lambda rng, demand: 3000 * _by_hour(rng, 0.1) + 21_000 * _runs(rng),
    "constant": lambda rng, demand: np.full(len(_DAY), 10.0),
}


class Meter:
    """Its readings, which faults change in place. A fault begins at the row `at`, and lasts for the rows `during`."""

    def __init__(self, rng, demand, consumer, every):
        self.rng, self.consumer, self.every, self.faults = rng, consumer, every, []
        self.used = np.append(0, np.cumsum(CONSUMERS[consumer](rng, demand) * TICK / HOUR))
        self.day = max(self.used[-1] / DAYS, 1.0)
        self.is_young = rng.random() < 0.15
        first = START + int(rng.integers(20 * DAY if self.is_young else every) // SECOND * SECOND * rng.integers(2))
        self.time = np.arange(first, GRID[-1], every)
        self.tick = 10 ** np.floor(np.log10(self.day / rng.choice([3, 30, 3000, 3000])))
        true = self.use_by(self.time) - self.use_by(first) + (0 if self.is_young else rng.uniform(100, 4000) * self.day)
        self.value, self.sent = self.shown(true), np.ones(len(self.time), bool)
        self.unit = rng.choice([1, 1000, 0.001])
        self.sent[1:-1] = rng.random(len(self.time) - 2) >= rng.choice([0, 0, 0, 0.03]) * (every < DAY)

    def use_by(self, time):
        return np.interp(time - START, GRID - START, self.used)

    def shown(self, register):
        return np.floor(register / self.tick + 1e-9) * self.tick

    def rows(self, duration):
        return max(int(duration // self.every), 1)

    def during(self, at, shortest, longest):
        return slice(at, at + self.rows(shortest * (longest / shortest) ** self.rng.random()))

    def offset(self, fewest_days=5, most_days=3000):
        return self.shown(self.day * fewest_days * (most_days / fewest_days) ** self.rng.random())

    def looks_healthy(self):
        """Whether it never falls, and neither leaps nor pauses beyond what this consumer really does."""
        time, value = self.time[self.sent], self.value[self.sent]
        true = np.diff(self.use_by(time)) / np.diff(time)
        pauses = [
            np.diff([*time[np.flatnonzero(np.diff(each))], time[-1]]).max(initial=0)
            for each in (value, self.shown(self.use_by(time)))
        ]
        rise = np.diff(value)
        return bool(
            np.all((rise >= 0) & (rise <= 2 * true.max() * np.diff(time) + self.tick)) and pauses[0] <= 2 * pauses[1]
        )

    def series(self):
        return self.time[self.sent], np.round(self.value[self.sent] * self.unit, 9)


def dropout(m, at):
    m.value[m.during(at, 10 * SECOND, DAY)] = 0


def spike(m, at):
    m.value[at : at + m.rng.choice([1, 1, 3])] += m.offset(0.2)


def dip(m, at):
    rows = slice(at, at + m.rng.choice([1, 1, 3]))
    m.value[rows] = m.shown(m.value[rows] * m.rng.uniform(0.1, 0.99))


def error_code(m, at):
    m.value[m.during(at, 10 * SECOND, 12 * HOUR)] = m.rng.choice([4294967295, -1, np.nan])


def outage(m, at):
    m.sent[m.during(at, HOUR, DAY)] = False


def long_outage(m, at):
    m.sent[m.during(at, 2 * DAY, 25 * DAY)] = False


def long_dropout(m, at):
    m.value[m.during(at, 2 * DAY, 45 * DAY)] = 0


def garbage(m, at):
    rows = m.during(at, MINUTE, DAY)
    m.value[rows] = m.rng.uniform(0, 1e5 * m.day, len(m.value[rows])).round()


def stuck_digit(m, at):
    m.value[m.during(at, HOUR, 20 * DAY)] += m.offset(2, 300)


def frozen_feed(m, at):
    m.value[m.during(at, 2 * HOUR, 14 * DAY)] = m.value[at]


def stuck(m, at):
    m.value[at:] = m.value[at]


def stuck_then_swapped(m, at):
    rows = m.during(at, DAY, 14 * DAY)
    m.value[rows] = m.value[at]
    m.value[rows.stop :] -= m.shown(m.value[at] * m.rng.uniform(0.3, 1))


def reset(m, at):
    m.value[at:] -= m.value[at - m.rng.integers(2)]


def swap_down(m, at):
    m.value[at:] -= m.shown(m.value[at - 1] * m.rng.uniform(0.05, 0.95))


def swap_up(m, at):
    m.value[at:] += m.offset()


def swap_in_outage(m, at):
    m.sent[m.during(at, DAY, 5 * DAY)] = False
    m.value[at:] += m.offset(30) if m.rng.random() < 0.5 else -m.shown(m.value[at - 1] * m.rng.uniform(0.05, 1))


def step_back(m, at):
    m.value[at:] -= min(m.offset(0.02, 3), m.value[at - 1])


def wh_for_days(m, at):
    m.value[m.during(at, HOUR, 20 * DAY)] *= 1000


def other_unit(m, at):
    m.value[at:] *= m.rng.choice([1000, 0.001, 10, 0.1, 3.6])


def crossed_ids(m, at):
    rows = m.during(at, 2 * DAY, 90 * DAY)
    m.value[rows] = m.shown((m.value[rows] - m.value[at]) * m.rng.choice([0.2, 4]) + m.offset(100))


def clock_back(m, at):
    rows = np.arange(at, min(at + 6, len(m.time)))
    m.sent[rows] = False
    m.time, m.value = np.append(m.time[rows] - 130 * DAY - 5 * m.every, m.time), np.append(m.value[rows], m.value)
    m.sent = np.append(np.ones(len(rows), bool), m.sent)


def stray_zero(m, at):
    m.time, m.value, m.sent = np.append(m.time[0] - 40 * DAY, m.time), np.append(0, m.value), np.append(True, m.sent)


def turns_negative(m, at):
    m.value[at:] -= 2 * m.value[-1] + 1


def daily_reset(m, at):
    day = (m.time[at:] - START) // DAY
    m.value[at:] -= m.value[at:][np.searchsorted(day, day)]


def undeclared_rollover(m, at):
    m.value[:] = np.fmod(m.value, m.offset(3, 40))


def two_registers(m, at):
    m.value[at : at + m.rows(10 * DAY) : 2] = m.shown(m.value[at : at + m.rows(10 * DAY) : 2] * 0.3)


def jitter(m, at):
    m.value[1:] -= m.tick * (m.rng.random(len(m.value) - 1) < 0.01) * (m.value[1:] > m.tick)


PLAIN = (dropout, spike, dip, error_code, outage, jitter)
FAULTS = (
    *PLAIN,
    *(long_outage, long_dropout, garbage, stuck_digit, frozen_feed, stuck, reset, swap_down, swap_up, swap_in_outage),
    *(step_back, wh_for_days, other_unit, crossed_ids, clock_back, stray_zero, turns_negative, daily_reset),
    *(undeclared_rollover, two_registers, stuck_then_swapped),
)
_PAIRED = (dropout, spike, outage, frozen_feed, reset, swap_down, swap_up, wh_for_days, other_unit)


def make_fleet(seed, meters=150, cadences=CADENCES):
    """A third are healthy, and a sixth have a second fault close to the first."""
    rng = np.random.default_rng(seed)
    demand, fleet = heating_demand(rng, list(SEASONS)[seed % len(SEASONS)]), {}
    for number in range(meters):
        every = int(rng.choice(cadences))
        every = MINUTE if every < MINUTE and number % 8 else every  # the densest meters are slow to make
        fleet[f"m{number:03}"] = meter = Meter(rng, demand, str(rng.choice(list(CONSUMERS))), every)
        at = int(rng.integers(meter.rows(4 * DAY), len(meter.time) - meter.rows(16 * DAY)))
        count = rng.choice([0, 0, 1, 1, 1, 2])
        for fault in rng.choice(FAULTS if count == 1 else _PAIRED, count):
            fault(meter, at)
            meter.faults.append(fault.__name__)
            at += int(rng.integers(2, 3 + meter.rows(2 * DAY)))
    return fleet


class Month(NamedTuple):
    key: str
    meter: Meter
    start: int
    true: float
    counted: float
    final: bool  # neither held nor open
    estimated: bool  # one of its edges lies deep in a gap

    @property
    def is_wrong(self):
        is_off = abs(self.counted - self.true) > max(0.02 * self.true, 2 * self.meter.tick, 1.0)
        return bool(self.final and not self.estimated and is_off)

    @property
    def sort(self):
        if not self.meter.faults:
            return "healthy"
        if self.meter.faults == ["stuck"]:
            return "stuck"  # which only the fleet can show, so it is a shortfall and not the judge's
        return "plain" if all(globals()[name] in PLAIN for name in self.meter.faults) else "faulty"


def roll(fleet, **options):
    """The meters count in different units, so none is declared."""
    return Rolled({key: meter.series() for key, meter in fleet.items()}, **options)


def months(fleet, rolled):
    """Those that have ended. A month's true use is taken as a healthy meter with the same readings' times shows it."""
    days = rolled.table("day")
    (codes, names), time = key_codes(days), values(days, "time")
    edges = CALENDAR.edges("month", Span(START, GRID[-1]))[:-1]
    for code, key in enumerate(names.to_pylist()):
        meter = fleet[key]
        read = meter.time[np.argmax(np.append(np.diff(meter.time) == meter.every, True) & (meter.time >= START)) :]
        for start, end in pairwise(edges):
            own = (codes == code) & (time >= start) & (time < end)
            true = np.diff(np.interp(np.array([start, end]) - START, read - START, meter.use_by(read)))[0]
            counted = np.nansum(values(days, "e_sum")[own]) / meter.unit
            final, guessed = bool(own.any() and values(days, "final")[own].all()), values(days, "e_guessed")[own]
            first, last = np.nan_to_num(guessed[[0, -1]]).astype(int) if final else (0, 0)
            yield Month(key, meter, start, true, counted, final, bool(first & LOOSE_OPEN or last & LOOSE_CLOSE))


def main(seeds):
    """Each month is judged at the end of the readings, and January also on 4 February, when finance closes it."""
    tally = Counter()
    for seed in seeds:
        fleet = make_fleet(seed)
        rolled = roll(fleet, cuts=[CLOSING_DAY * 24])
        at_the_close = [month for month in months(fleet, rolled) if month.start <= START]
        rolled.scan_up_to(DAYS * 24)
        for when, judged in (("at the close", at_the_close), ("in the end", months(fleet, rolled))):
            for month in judged:
                is_wrong = month.is_wrong
                figures = True, not month.final, month.estimated, is_wrong, is_wrong and month.meter.looks_healthy()
                tally.update((when, month.sort, what) for what, counts in zip(_FIGURES, figures, strict=True) if counts)
    for when, sort in product(("in the end", "at the close"), ("healthy", "plain", "faulty", "stuck")):
        print(when, sort, {what: tally[when, sort, what] for what in _FIGURES})


_FIGURES = ("months", "held", "estimated", "wrong and final", "of those, with readings like a healthy meter's")

if __name__ == "__main__":
    main(range(*map(int, sys.argv[1:])))
