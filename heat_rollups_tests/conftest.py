from heat_rollups_tests.influx_server import influx, influx_server  # noqa: F401
