import gc

import pytest

from heat_rollups_tests.influx_server import influx, influx_server  # noqa: F401
from heat_rollups_tests.webhook import webhook  # noqa: F401

MARKS_BY_FIXTURE = dict.fromkeys(("influx_server", "postgres", "broker", "bucket", "silent_server"), "server") | {
    "chromium": "browser"
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need a server or a browser, by the fixtures that they use."""
    for item in items:
        for fixture in MARKS_BY_FIXTURE.keys() & set(item.fixturenames):
            item.add_marker(MARKS_BY_FIXTURE[fixture])


def pytest_collection_finish():
    """Collecting garbage would otherwise walk every imported library again and again."""
    gc.freeze()
    gc.set_threshold(50_000)
