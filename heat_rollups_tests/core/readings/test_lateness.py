import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heat_rollups.core.readings import lateness
from heat_rollups.core.time.spans import SECOND

NOW = 1_780_000_000
HOUR_S = 3600


@pytest.mark.parametrize(("p99_s", "offset_s"), [(0, 45), (45, 90), (46, 105), (240, 300), (241, 360), (660, 840)])
def test_the_recommendation_adds_a_margin_and_rounds_up(p99_s, offset_s):
    assert lateness.recommend_offset(p99_s) == offset_s * SECOND


@settings(derandomize=True)
@given(st.integers(0, 10**8))
def test_a_recommended_offset_never_trips_the_alarm(milliseconds):
    assert lateness.status(milliseconds / 1000, lateness.recommend_offset(milliseconds / 1000)) == "ok"


@pytest.mark.parametrize(("p99_s", "status"), [(72, "ok"), (72.001, "tight"), (90, "tight"), (91, "late")])
def test_the_alarm_sounds_past_80_percent_of_the_offset(p99_s, status):
    assert lateness.status(p99_s, 90 * SECOND) == status


@pytest.mark.parametrize("count", [1, 2, 100, 1000, 12345])
def test_quantiles_are_exact(count):
    values = np.random.default_rng(count).lognormal(3, 2, count)
    profile = lateness.profile(lateness.merge([lateness.tally(part) for part in np.array_split(values, 3)]))
    expected = np.quantile(values, [0.5, 0.99, 0.999], method="inverted_cdf")
    assert [profile.p50_s, profile.p99_s, profile.p999_s] == expected.tolist()
    assert profile.histogram == tuple(np.histogram(values, [*lateness.HISTOGRAM_EDGES_S, np.inf])[0])


def test_a_tail_is_heavy_when_p999_is_far_past_p99_and_the_margin():
    assert lateness.profile(lateness.tally(np.repeat([600.0, 2400.0], [995, 5]))).heavy_tail
    assert not lateness.profile(lateness.tally(np.repeat([1.0, 9.0], [995, 5]))).heavy_tail


def test_ingest_ts_that_is_not_unix_seconds_gives_no_lateness():
    stamps = np.array([NOW + 45.0, NOW * 1000.0, 0, np.nan])
    np.testing.assert_array_equal(lateness.lateness_of(np.full(4, NOW * SECOND), stamps), [45, np.nan, np.nan, np.nan])


class Fleet:
    """Twenty meters that report every minute, 1 to 30 s late."""

    def __init__(self, days=1):
        self.taken = np.tile(NOW + np.arange(days * 1440) * 60, 20)
        self.meters = np.repeat(np.arange(20), days * 1440)
        self.late = np.random.default_rng(1).integers(1, 31, len(self.taken)).astype(float)
        self.hours = (self.taken - NOW) / HOUR_S

    def deliver(self, which, at):
        self.late[which] = (at - self.taken)[which]

    def distortions(self):
        return lateness.find_distortions(self.taken * SECOND, self.meters, self.late)

    def p99_s(self):
        imports, skewed = self.distortions()
        aside = lateness.arrived_during(imports, self.taken * SECOND, self.late) | np.isin(self.meters, skewed)
        profile = lateness.profile(lateness.tally(self.late[~aside]))
        return profile and profile.p99_s


@pytest.mark.parametrize("skew_s", [-7200, -60, 300, 3600, 86400 * 3])
def test_a_meter_with_a_wrong_clock_is_set_aside(skew_s):
    fleet = Fleet()
    fleet.late[fleet.meters == 3] += skew_s
    assert fleet.distortions().skewed_meters == [3]
    assert fleet.p99_s() == 30


def test_a_fleet_whose_clocks_all_run_ahead_is_on_time():
    fleet = Fleet()
    fleet.late -= 600
    assert fleet.p99_s() == 0


def test_meters_on_a_slow_link_still_count():
    varying, many = Fleet(), Fleet()
    varying.late[varying.meters == 3] = np.linspace(480, 720, 1440)
    many.late[many.meters < 8] += 600
    assert varying.p99_s() > 600
    assert many.p99_s() > 600


@pytest.mark.parametrize("hours", [0.5, 3, 20])
@pytest.mark.parametrize("minutes_to_import", [0, 5])
def test_a_one_off_import_is_set_aside(hours, minutes_to_import):
    fleet = Fleet()
    fleet.deliver(fleet.hours < hours, NOW + hours * HOUR_S + fleet.hours / hours * minutes_to_import * 60)
    assert fleet.p99_s() == 30


def test_an_import_is_found_beside_a_wrong_clock():
    fleet = Fleet()
    fleet.late[fleet.meters == 3] += HOUR_S
    fleet.deliver(fleet.hours < 6, NOW + 6 * HOUR_S)
    assert fleet.p99_s() == 30


def test_imported_history_alone_gives_no_profile():
    fleet = Fleet()
    fleet.deliver(fleet.hours >= 0, NOW + 900 * HOUR_S)
    assert fleet.p99_s() is None


@pytest.mark.parametrize(("days", "batch_h"), [(1, 1), (1, 6), (7, 24)])
def test_batches_that_recur_are_real_lateness(days, batch_h):
    fleet = Fleet(days)
    fleet.deliver(fleet.hours >= 0, NOW + (fleet.hours // batch_h + 1) * batch_h * HOUR_S)
    assert fleet.distortions().imports == []
    assert fleet.p99_s() > 0.98 * batch_h * HOUR_S


@pytest.mark.parametrize("hours", [2, 24])
def test_a_congested_link_is_real_lateness(hours):
    fleet = Fleet()
    fleet.late[fleet.hours < hours] += 1800
    assert fleet.p99_s() > 1800


def test_one_outage_is_left_out_of_freshness_lag_but_hourly_batches_are_not():
    sampled = np.arange(1440) * 60.0
    newest = sampled - 20
    newest[600:780] = newest[600]
    assert lateness.without_stalls(newest, sampled - newest).max() == 20
    newest = sampled // HOUR_S * HOUR_S
    assert len(lateness.without_stalls(newest, sampled - newest)) == 1440
