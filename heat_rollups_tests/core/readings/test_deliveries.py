import numpy as np

from heat_rollups.core.readings.deliveries import is_echo, numbered
from heat_rollups_tests.projects import readings

TIMES = np.array([10, 20, 30])


def log(delivery, key="a", times=TIMES, energy=(1.0, 2.0, 3.0)):
    return numbered(readings(times, key, energy_kwh=np.array(energy)), delivery)


def test_only_the_same_readings_from_the_source_again_are_an_echo():
    assert is_echo(log(-1), log(-2).take([2, 0, 1]))
    assert not is_echo(log(1), log(-2)), "the source's first word on a file's reading is news"
    for other in (log(2), log(-2, "b"), log(-2, times=TIMES + 1), log(-2, energy=(1.0, 3.0, 2.0)), log(-2)[:2]):
        assert not is_echo(log(-1), other)
