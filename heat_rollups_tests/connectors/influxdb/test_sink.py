import pytest

from heat_rollups.config.influxdb import InfluxTarget
from heat_rollups.connectors.influxdb.sink import InfluxSink
from heat_rollups.core.time.spans import ALWAYS, HOUR
from heat_rollups_tests.influx_projects import START


@pytest.mark.parametrize("bucket", ["db", "db/policy"])
@pytest.mark.parametrize(
    ("measurement", "tag", "key"), [("m", "id", "a"), ("m 1,x", "the id", "a b,c=d"), ("m=1", "a=b", "it's \"Å\\水")]
)
def test_only_the_point_that_loses_a_field_is_deleted(influx, bucket, measurement, tag, key):
    influx.require_deletes()
    target = InfluxTarget(bucket=influx.bucket(bucket), measurement=measurement)
    sink = InfluxSink(influx.client, target, tag)
    held = {(START + hour * HOUR, name): {"e": 1.5, "t": 70.5} for hour in range(3) for name in (key, "other")}
    sink.apply(sink.plan({}, held))
    wanted = held | {(START + HOUR, key): {"e": 2.5}}
    sink.apply(sink.plan(held, wanted))
    assert {(point.time, point.tags[tag]): point.fields for point in sink.read(ALWAYS)} == wanted
