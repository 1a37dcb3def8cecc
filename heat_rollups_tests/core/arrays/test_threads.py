import pytest

from heat_rollups.core.arrays.threads import map_threaded


def test_results_keep_their_order_when_calls_are_nested():
    assert map_threaded(lambda n: map_threaded(lambda m: n * m, range(9)), range(30)) == [
        [n * m for m in range(9)] for n in range(30)
    ]


def test_the_first_error_is_raised_and_later_work_is_dropped():
    begun = []

    def work(n):
        begun.append(n)
        if n >= 3:
            raise IndexError(n)

    with pytest.raises(IndexError, match="3"):
        map_threaded(work, range(1000))
    assert len(begun) < 20
