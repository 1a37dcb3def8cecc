"""Readings that were buffered during an outage, and stamped when they arrived."""

import numpy as np
import pytest

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, SECOND
from heat_rollups_tests.core.counters.driving import START, Rolled, hours_spanned, house, roll_one


def metered(every, days, tick, kw=60):
    time = START + np.arange(days * DAY // every + 1) * every
    used = np.random.default_rng(every).uniform(0.8, 1.2, len(time)) * kw * every / HOUR
    return time, np.floor((80_000 + np.cumsum(used)) / tick) * tick


def buffered(time, since, until, apart):
    """Return the stamps if what is read after `since` leaves from `until` on, one reading each `apart`."""
    first = np.searchsorted(time, since, "right")
    stamps = time.copy()
    stamps[first:] = np.maximum(time[first:], until + apart * np.arange(len(time) - first))
    return stamps


@pytest.mark.parametrize("tick", [0.001, 1, 100])
@pytest.mark.parametrize(
    ("every", "silence", "apart"),
    [
        (10 * SECOND, 3 * DAY, SECOND // 1000),
        (10 * SECOND, 3 * DAY, SECOND),
        (MINUTE, 12 * HOUR, SECOND // 10),
        (15 * MINUTE, 2 * DAY, SECOND),
        (HOUR, 3 * HOUR, SECOND),
        (HOUR, 8 * DAY, MINUTE),
        (DAY, 2 * DAY, SECOND),
        (DAY, 5 * DAY, SECOND),
    ],
)
def test_a_backlog_is_shared_over_its_outage_wherever_the_batches_end(every, silence, apart, tick):
    time, value = metered(every, 20, tick)
    since = START + 10 * DAY - HOUR // 2 * (every < HOUR)
    fleet = {"true": (time, value), "late": (buffered(time, since, since + silence, apart), value)}
    rolled = Rolled(fleet)
    days = rolled.rows("day")
    true, late = ([row for (own, _), row in days.items() if own == key] for key in fleet)
    usual_day = 60 * 24
    swing = 0.3 if every == DAY else 0.1
    assert [row["sum"] for row in late] == pytest.approx([row["sum"] for row in true], abs=swing * usual_day + tick)
    assert sum(row["sum"] or 0 for row in late) == pytest.approx(value[-1] - value[0])
    assert max(row["peak"] or 0 for row in late) <= 1.01 * max(row["peak"] or 0 for row in true)
    assert (rolled.kinds("late"), rolled.doubts()) == (["outage"], [])

    back = (since + silence - START) // HOUR
    cut = Rolled(fleet, [*range(back - 1, back + 10), hours_spanned(fleet)])
    assert (cut.events(), cut.rows()) == (rolled.events(), rolled.rows())
    assert cut.carry.equals(rolled.carry)


def test_a_leap_inside_a_backlog_is_still_held():
    time, value = house(30)
    value[24 * 16 :] += 9000
    rolled = roll_one((buffered(time, START + 15 * DAY, START + 18 * DAY, SECOND), value))
    assert rolled.doubts()
    assert rolled.total() == pytest.approx(2 * 24 * 30, abs=2)


def test_a_meter_that_is_read_more_often_after_an_outage_keeps_its_hours():
    time, value = house(20, every=MINUTE)
    is_sent = np.where(time < START + 10 * DAY, (time - START) % HOUR == 0, time >= START + 13 * DAY)
    rows = roll_one((time[is_sent], value[is_sent])).rows()
    assert [rows["m", hour]["estimated"] for hour in range(24 * 13, 24 * 14)] == [0] * 24


def test_a_meter_that_sends_only_when_it_moves_keeps_its_draws_in_their_hours():
    rng = np.random.default_rng(0)
    hours = np.cumsum(rng.integers(2, 12, 100))
    draws = [START + hour * HOUR + MINUTE + 10 * SECOND * np.arange(rng.integers(2, 40)) for hour in hours]
    time = np.concatenate(draws)
    rows = roll_one((time, 500 + 0.1 * np.arange(len(time)))).rows()
    measured = [rows["m", hour]["sum"] - rows["m", hour]["estimated"] for hour in hours]
    assert measured == pytest.approx([0.1 * (len(draw) - 1) for draw in draws])
