"""What sets InfluxDB 3 Core and the hosted products apart."""

import pytest

from heat_rollups.cli.influxdb import run_check
from heat_rollups.config.influxdb import InfluxTarget
from heat_rollups.connectors.influxdb.client import InfluxClient
from heat_rollups.connectors.influxdb.sink import InfluxSink
from heat_rollups.connectors.influxdb.source import InfluxSource
from heat_rollups.core.time.spans import ALWAYS, DAY, HOUR, MINUTE, Span
from heat_rollups.errors import UserError
from heat_rollups_tests.influx_projects import START, Site, fleet_lines
from heat_rollups_tests.influx_proxy import proxy_to
from heat_rollups_tests.influx_stand_ins import Cloud, core_3, hosted_3


@pytest.fixture
def site(influx, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = Site(influx, tmp_path, create=["raw", "hourly"])
    influx.write(site.raw, *fleet_lines(START, START + 3 * HOUR))
    return site


def source_at(site, url):
    connection = site.influx.connection.model_copy(update={"url": url})
    return InfluxSource(connection, site.raw, "substation", "substation_id", ["energy_kwh"])


def sink_at(site, url):
    client = InfluxClient(site.influx.connection.model_copy(update={"url": url}))
    return InfluxSink(client, InfluxTarget(bucket=site.raw, measurement="substation"), "substation_id")


def test_on_3_no_rows_is_an_answer(site):
    with core_3(site.influx, file_limit=432) as core:
        source, empty = source_at(site, core.url), Span(START - HOUR, START)
        assert (source.fingerprints(empty), source.read(empty).num_rows) == ({}, 0)
        assert sink_at(site, core.url).latest(empty) is None


def test_on_3_core_more_files_than_a_query_may_read_give_the_same_answers(site):
    def answers(url):
        source, sink, day = source_at(site, url), sink_at(site, url), Span(START, START + DAY)
        rows = sorted(zip(*source.read(day).to_pydict().values(), strict=True))
        points = sorted((point.time, point.tags["substation_id"]) for point in sink.read(day))
        return source.earliest(), sink.latest(ALWAYS), source.fingerprints(day), rows, points

    with core_3(site.influx, file_limit=4) as core:
        found = answers(core.url)
    assert found[:2] == (START, START + 170 * MINUTE)
    assert found == answers(site.influx.url)


def test_on_3_core_a_limit_that_no_query_can_keep_is_named(site):
    with core_3(site.influx, file_limit=0) as core, pytest.raises(UserError, match="exceeding the file limit"):
        source_at(site, core.url).read(Span(START, START + HOUR))


def test_check_refuses_the_hosted_products_of_3_by_name(site):
    with hosted_3(site.influx) as hosted:
        site.project(url=hosted.url)
        with pytest.raises(UserError, match=r"is InfluxDB Cloud Serverless, Cloud Dedicated or Clustered.*not support"):
            run_check()


def test_on_cloud_check_maps_the_output_buckets_and_says_how_to_map_the_source(site, capsys):
    cloud = Cloud(site.influx, unmapped=[site.raw, site.hourly])
    with proxy_to(site.influx.url, cloud) as proxy:
        site.project(url=proxy.url)
        with pytest.raises(UserError, match="1 of 3 checks"):
            run_check(create=True)
    report = capsys.readouterr().out
    assert "ok       InfluxDB Cloud at" in report
    assert "influx v1 dbrp create" in report
    assert cloud.mapped == {site.hourly, site.daily}


def test_on_cloud_a_restatement_does_not_wait_for_a_delete(site):
    with proxy_to(site.influx.url, Cloud(site.influx, mapped=[site.raw])) as proxy:
        sink, place = sink_at(site, proxy.url), (START, "a")
        sink.apply(sink.plan({place: {"energy_kwh": 1000.0, "supply_temp_c": 70.0}}, {place: {"energy_kwh": 5.0}}))
        first = sink.read(Span(START, START + 1))[0]
    assert first.fields == {"energy_kwh": 5, "supply_temp_c": 0, "withdrawn": "supply_temp_c"}
