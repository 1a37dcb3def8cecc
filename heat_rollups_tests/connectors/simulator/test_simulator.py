from collections import Counter

import numpy as np
import pandas as pd
import pytest

from heat_rollups.connectors.simulator import simulate
from heat_rollups.core.readings import lateness
from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND, Span

START = pd.Timestamp("2026-01-05", tz="Europe/Copenhagen").value
FIRST_DAY = Span(START, START + DAY)
MODELS = pytest.mark.parametrize("model", ["heat", "soil", "gps"])


def fleet(model="heat", now=START + 9000 * DAY, **changes):
    return simulate(model, **{"meters": None, "seed": 7, "start": START, "clock": lambda: now} | changes)


def frame(source, span):
    return source.read(span).to_pandas().astype({"key": str})


@MODELS
def test_a_reading_does_not_depend_on_the_span_or_the_size_of_the_fleet(model):
    start = START + 3000 * DAY
    whole = frame(fleet(model, meters=5, every=20 * MINUTE), Span(start, start + 200 * DAY))
    edges = [start, start + 7 * SECOND, start + 77 * HOUR, start + 90 * DAY, start + 200 * DAY]
    parts = pd.concat(frame(fleet(model, meters=9, every=20 * MINUTE), Span(*edges[at : at + 2])) for at in range(4))
    parts = parts[parts.key.isin(whole.key)].sort_values(["key", "time"], ignore_index=True)
    pd.testing.assert_frame_equal(whole, parts, check_exact=True)


@MODELS
def test_the_seed_changes_the_readings(model):
    assert not fleet(model, meters=2).read(FIRST_DAY).equals(fleet(model, meters=2, seed=8).read(FIRST_DAY))


@MODELS
def test_only_readings_from_the_start_that_have_arrived_are_shown(model):
    now = START + 50 * MINUTE
    everything = frame(fleet(model, meters=20), Span(START, now + HOUR))
    arrived = everything[everything.ingest_ts <= now / SECOND].reset_index(drop=True)
    source = fleet(model, now, meters=20)
    pd.testing.assert_frame_equal(frame(source, Span(START - DAY, START + DAY)), arrived)
    assert source.earliest() == arrived.time.min() > START
    assert source.read(Span(START - DAY, START)).num_rows == 0
    assert fleet(model, START - HOUR).earliest() is None


@MODELS
def test_a_fingerprint_changes_exactly_when_its_hour_does(model):
    hour, seen = Span(START, START + HOUR), set()
    for minutes in (0, 20, 21, 60, 60.05, 61, 69, 75, 105, 5000):
        source = fleet(model, START + int(minutes * MINUTE), meters=20)
        seen.add((source.read(hour).num_rows, source.fingerprints(hour).get(START)))
    assert (0, None) in seen
    assert len(seen) == len({rows for rows, _ in seen}) == len({text for _, text in seen}) > 3


@pytest.mark.parametrize("every", [MINUTE, 5 * HOUR])
def test_only_hours_with_readings_have_fingerprints(every):
    source, span = fleet(meters=1, every=every), Span(START - DAY, START + 400 * DAY)
    hours = set((frame(source, span).time // HOUR * HOUR).tolist())
    assert set(source.fingerprints(span)) == hours
    assert len(hours) < 400 * 24


def test_a_healthy_register_advances_by_the_true_energy():
    source = fleet(meters=30, faults=False)
    readings = frame(source, Span(START - MINUTE, START + DAY + MINUTE))
    assert readings.supply_temp_c.between(55, 100).all()
    assert (readings.time % (10 * SECOND) != 0).all()
    inner = Span(START + HOUR, START + DAY)
    for key, meter in readings.groupby("key"):
        assert meter.energy_kwh.is_monotonic_increasing
        opened, closed = np.interp(inner, meter.time, meter.energy_kwh)
        assert closed - opened == pytest.approx(source.true_energy(inner)[key], abs=0.011)


def test_load_peaks_morning_and_evening_and_in_winter():
    def used(start, length):
        return sum(fleet().true_energy(Span(START + start, START + start + length)).values())

    assert min(used(7 * HOUR, HOUR), used(18 * HOUR, HOUR)) > 1.15 * max(used(HOUR, HOUR), used(13 * HOUR, HOUR))
    assert used(0, 7 * DAY) > 2.5 * used(182 * DAY, 7 * DAY)


@pytest.mark.parametrize("seed", range(5))
def test_any_two_days_hold_several_of_each_fault_and_most_meters_are_healthy(seed):
    for day in range(0, 400, 13):
        faults = fleet(seed=seed).faults(Span(START + day * DAY, START + (day + 2) * DAY))
        kinds = Counter(fault.kind for fault in faults)
        assert min(kinds[kind] for kind in ("outage", "dropout", "spike", "reset", "swap")) >= 3
        assert len(faults) < 100


def test_each_fault_shows_in_the_readings():
    source, span = fleet(meters=1), Span(START, START + 192 * DAY)
    swaps = []
    for fault in source.faults(span):
        during = frame(source, fault.span).energy_kwh
        before = frame(source, Span(fault.span.start - MINUTE, fault.span.start)).energy_kwh.iloc[-1]
        after = frame(source, Span(fault.span.end, fault.span.end + MINUTE)).energy_kwh.iloc[0]
        assert during.empty == (fault.kind == "outage")
        if fault.kind == "reset":
            assert 0 <= after < 2 < before
        elif fault.kind == "swap":
            swaps.append(after - before)
        else:
            assert after >= before
            assert ((during == 0) if fault.kind == "dropout" else (during > after + 1e6)).all()
    assert min(swaps) < -10_000 < 10_000 < max(swaps)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("model", "p99_s", "offset"), [("soil", 45, 90 * SECOND), ("gps", 660, 14 * MINUTE)])
def test_a_day_on_the_farm_asks_for_the_template_offsets(model, p99_s, offset, seed):
    readings = fleet(model, seed=seed).read(FIRST_DAY).to_pandas()
    times = readings.time.to_numpy()
    late = lateness.lateness_of(times, readings.ingest_ts.to_numpy())
    assert lateness.find_distortions(times, readings.key.cat.codes.to_numpy(), late) == ([], [])
    profile = lateness.profile(lateness.tally(late))
    assert (profile.p99_s, profile.recommended, profile.count) == (p99_s, offset, len(readings))


def test_trackers_send_stragglers_and_half_fixes():
    fixes = frame(fleet("gps"), FIRST_DAY)
    assert 35 * 60 < (fixes.ingest_ts - fixes.time / SECOND).max() <= 40 * 60
    assert 0 < (fixes.lat.isna() != fixes.lon.isna()).mean() < 0.02
