"""Rounding energy that no register shows."""

import pytest

from heat_rollups.config.measurements import interval_fields
from heat_rollups.core.time.spans import DAY, SECOND, Span
from heat_rollups.pipeline.engine import stored
from heat_rollups_tests.billing import close, figures, hours, saved, steady
from heat_rollups_tests.projects import at, deliver, make_project, readings

TIME = hours("2026-01-01", "2026-02-03")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("project"), start="2026-01-01")
    values = dict(zip(interval_fields("energy_kwh"), (0.6, 3600), strict=True))
    deliver(project, readings(TIME[1:] - SECOND, "intervals", **values), steady("agreed", TIME, opening=9000))
    lines = "substation_id,kind,time,until,value\nagreed,estimate,2026-01-01,2026-01-31,1100\n"
    close(project := saved(project, "corrections.csv", lines))
    return project


@pytest.mark.parametrize(
    ("unit", "decimals", "expected"), [("kWh", 0, [1100, 446]), ("MWh", 2, [1.1, 0.45]), ("GJ", 1, [4.0, 1.6])]
)
def test_a_month_is_rounded_as_a_whole_and_its_days_add_up_to_it(project, unit, decimals, expected):
    january = {"span": Span(at("2026-01-01"), at("2026-02-01")), "unit": unit, "decimals": decimals}
    month, days = figures(project, **january), figures(project, "daily", **january)
    for rounded in (month["energy_sum"], month["energy_to_invoice"], days["energy_sum"].groupby(level=0).sum()):
        assert list(rounded) == pytest.approx(expected)


@pytest.mark.parametrize("tier", ["hourly", "daily"])
def test_a_row_is_the_same_under_any_range_and_in_pieces_of_any_size(project, tier, monkeypatch):
    whole = figures(project, tier, decimals=0)
    monkeypatch.setattr(stored, "PIECE_ROWS", 5)
    part = figures(project, tier, decimals=0, span=Span(at("2026-01-30"), at("2026-01-30") + 3 * DAY))
    assert list(part["energy_sum"]) == list(whole.loc[part.index, "energy_sum"])
    assert part.loc["intervals", "energy_sum"].sum() == pytest.approx(3 * 14.4, abs=1.5)
