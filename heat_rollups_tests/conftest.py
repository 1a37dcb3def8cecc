import gc

from heat_rollups_tests.influx_server import influx, influx_server  # noqa: F401
from heat_rollups_tests.webhook import webhook  # noqa: F401


def pytest_collection_finish():
    """Collecting garbage would otherwise walk every imported library again and again."""
    gc.freeze()
    gc.set_threshold(50_000)
