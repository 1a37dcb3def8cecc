from heat_rollups_tests.influx_server import influx, influx_server  # noqa: F401
from heat_rollups_tests.webhook import webhook  # noqa: F401
