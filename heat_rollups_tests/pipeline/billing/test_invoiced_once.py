"""Over any sequence of closes, late readings, rulings and moves, invoices add up to the energy of closed months."""

import os

import numpy as np
import pandas as pd
import pytest

from heat_rollups.core.time.spans import HOUR
from heat_rollups.pipeline.export import export
from heat_rollups_tests.billing import close, figures, reopen, saved
from heat_rollups_tests.projects import at, deliver, make_project, readings

MONTHS = ["2026-01", "2026-02", "2026-03", "2026-04"]
TIME = np.arange(at("2026-01-20"), at("2026-05-03"), 6 * HOUR)
DAYS = pd.date_range("2026-01-20", "2026-04-30")
KEYS = ["a", "b", "c", "d"]
BILLED_AS = [{}, {"unit": "GJ", "decimals": 2}]


class Utility:
    """Meters whose readings come in any order, and a clerk who keeps every invoice that she has sent."""

    def __init__(self, folder, seed):
        self.rng, self.project = np.random.default_rng(seed), make_project(folder, start="2026-01-20")
        use = np.round(self.rng.uniform(9, 15, (len(KEYS), len(TIME))), 2)
        self.leaps = {key: int(self.rng.integers(30, len(TIME) - 30)) for key in KEYS[2:]}
        for key, place in self.leaps.items():
            use[KEYS.index(key), place] += 600
        self.registers = 5000.37 + np.cumsum(use, axis=1)
        self.known = np.ones(use.shape, bool)
        for meter in range(1, len(KEYS)):
            first = self.rng.integers(10, 250)
            self.known[meter, first : first + self.rng.choice([60, 400])] = False
        self.rulings, self.invoices, self.lines = {}, {}, {}
        self.tenants = {key: {DAYS[0]: f"first of {key}"} for key in KEYS}  # by their first day; "" is a vacancy
        self.move()
        self.send(self.known)

    def send(self, chosen):
        meter, place = np.nonzero(chosen)
        if len(meter):
            deliver(self.project, readings(TIME[place], np.take(KEYS, meter), energy_kwh=self.registers[meter, place]))
        self.known = self.known | chosen

    def late_readings(self):
        chosen = ~self.known & (np.arange(len(TIME)) < self.rng.integers(len(TIME) + 100))
        self.send(chosen & (self.rng.random((len(KEYS), 1)) < 0.6))

    def rule(self):
        self.rulings[self.rng.choice(list(self.leaps))] = self.rng.choice(["real", "swap", None])
        self.save_rulings()

    def save_rulings(self):
        lines = [
            f"{key},{kind},{self.project.show(TIME[self.leaps[key]])}" for key, kind in self.rulings.items() if kind
        ]
        self.project = saved(self.project, "corrections.csv", "\n".join(["substation_id,kind,time", *lines, ""]))

    def move(self):
        """A move may be reported at any time, and a tenant may come back or take a second meter."""
        for key in self.rng.choice(KEYS, 3):
            self.tenants[key][DAYS[self.rng.integers(len(DAYS))]] = self.rng.choice(["Ada", "Ben", "Cy", ""])
        lines = ["substation_id,customer,from,to"]
        for key, tenants in self.tenants.items():
            firsts = sorted(tenants)
            lasts = [f"{first - pd.Timedelta(days=1):%F}" for first in firsts[1:]] + [""]
            stays = zip(firsts, lasts, strict=True)
            lines += [f"{key},{tenants[first]},{first:%F},{last}" for first, last in stays if tenants[first]]
        self.project = saved(self.project, "tenancies.csv", "\n".join(lines))

    def close(self, months=MONTHS[:-1]):
        for month in [month for month in months if month not in self.invoices][:1]:
            close(self.project, month, estimate=self.rng.random() < 0.5)
            self.invoices[month] = [self.statement(options).energy_to_invoice[:, month] for options in BILLED_AS]
            self.lines[month] = [self.lines_of(month, options) for options in BILLED_AS]

    def lines_of(self, month, options):
        rows = export(self.project, "invoices", **options).to_pandas().fillna({"customer": ""})
        return rows[rows.time == month].reset_index(drop=True)

    def reopen(self):
        if self.invoices:
            reopen(self.project, self.invoices.popitem()[0])
            self.lines.popitem()

    def statement(self, options):
        return figures(self.project, **options)

    def check(self):
        for way, options in enumerate(BILLED_AS if self.invoices else ()):
            rows = self.statement(options).query("time in @self.invoices.keys()").fillna({"energy_sum": 0})
            for month, sent in self.invoices.items():
                assert rows.energy_to_invoice[:, month].sub(sent[way], fill_value=0).abs().max() < 1e-9
                lines = self.lines_of(month, options)
                pd.testing.assert_frame_equal(lines, self.lines[month][way])
                by_meter = lines.groupby("substation_id").energy_to_invoice.sum()
                # An estimate that is shared between tenants is rounded for each of them.
                assert by_meter.sub(sent[way], fill_value=0).abs().max() < (0.03 if options else 1e-6)
            sent = pd.concat([each[way] for each in self.invoices.values()]).groupby(level=0).sum()
            totals = rows.groupby(level=0).sum(numeric_only=True)
            on_account = totals.energy_difference.add(sent, fill_value=0) - (totals.energy_sum - totals.energy_doubted)
            # Only the estimate for a month that is still provisional may be invoiced beyond the readings.
            allowed = rows.energy_invoiced_unread.where(~rows.final, 0).groupby(level=0).sum()
            assert ((on_account > -1e-6) & (on_account < allowed + 1e-6)).all(), (options, on_account, allowed)

    def finish(self):
        """With every reading in and every leap ruled real, the invoices are what the registers advanced."""
        self.send(~self.known)
        self.rulings = dict.fromkeys(self.leaps, "real")
        self.save_rulings()
        for _ in MONTHS:
            self.close(MONTHS)
        exact, rounded = (sum(sent[way] for sent in self.invoices.values()) for way in (0, 1))
        first, last = self.registers[:, 0], self.registers[:, np.searchsorted(TIME, at("2026-05-01"))]
        assert list(exact) == pytest.approx(last - first, abs=1e-6)
        assert list(rounded) == pytest.approx(np.round(last * 0.0036, 2) - np.round(first * 0.0036, 2), abs=1e-6)
        midnights = self.registers[:, : 4 * len(DAYS) + 1 : 4]
        for way, registers in enumerate([midnights, np.round(midnights * 0.0036, 2)]):
            lines = pd.concat([each[way] for each in self.lines.values()])
            for key, use in zip(KEYS, np.diff(registers), strict=True):
                due = pd.Series(use, DAYS).groupby(pd.Series(self.tenants[key]).reindex(DAYS).ffill()).sum()
                sent = lines[lines.substation_id == key].groupby("customer").energy_to_invoice.sum()
                assert sent.sub(due, fill_value=0).abs().max() < 1e-6, (key, sent, due)


@pytest.mark.parametrize("seed", range(int(os.environ.get("HEAT_ROLLUPS_SEEDS", 3))))
def test_invoices_add_up_to_the_energy_of_the_closed_months(tmp_path, seed):
    utility = Utility(tmp_path, seed)
    utility.close()
    moves = [utility.close, utility.late_readings, utility.rule, utility.reopen, utility.move]
    for move in utility.rng.choice(moves, 8, p=[0.3, 0.2, 0.2, 0.1, 0.2]):
        move()
        utility.check()
    utility.finish()
    utility.check()
