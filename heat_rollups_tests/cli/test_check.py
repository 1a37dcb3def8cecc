import os
import pty

import pytest

from heat_rollups.connectors.influxdb import catalog
from heat_rollups_tests.influx_projects import START, Site, fleet_lines
from heat_rollups_tests.influx_proxy import proxy_to
from heat_rollups_tests.projects import HEAT, command, make_project


@pytest.fixture
def site(influx, tmp_path):
    site = Site(influx, tmp_path, create=["raw"])
    influx.write(site.raw, *fleet_lines())
    site.project()
    return site


def failure(site):
    done = command(site.folder, "check", check=False, input="")
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def test_missing_output_buckets_are_only_created_when_asked(site):
    assert f"no bucket '{site.hourly}' to publish to" in failure(site)
    assert site.hourly not in catalog.buckets(site.influx.client)
    report = command(site.folder, "check", "--create-buckets").stdout
    assert "readings from 2026-01-05 00:00, kept for ever" in report
    assert report.count("created") == 2
    assert {site.hourly, site.daily} <= set(catalog.buckets(site.influx.client))


def test_at_a_terminal_it_offers_to_create_them(site):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\nn\n")
    command(site.folder, "check", check=False, stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert {site.hourly, site.daily} & set(catalog.buckets(site.influx.client)) == {site.hourly}


def test_a_wrong_name_comes_with_those_that_exist(site):
    site.project(body=HEAT.replace('"energy_kwh"', '"energy"'))
    assert "has no field 'energy'. It has: 'energy_kwh', 'supply_temp_c'" in failure(site)
    real, site.raw = site.raw, "nowhere"
    site.project()
    assert f"'{real}'" in failure(site).partition("no bucket 'nowhere'")[2].splitlines()[0]


def test_an_unreachable_server_and_a_refused_token_are_told_apart(site, monkeypatch):
    with proxy_to(site.influx.url) as proxy:
        site.project(url=proxy.url)
    assert "unreachable" in failure(site)
    site.project()
    monkeypatch.setenv("INFLUXDB_TOKEN", "wrong-secret")
    report = failure(site)
    assert "refused the token in INFLUXDB_TOKEN" in report
    assert "wrong-secret" not in report


def test_foreign_points_are_found_before_anything_is_published(site):
    site.influx.write(site.influx.bucket("daily"), f"substation_daily,substation_id=a energy_sum=1 {START}")
    assert "publish_from = 2026-01-06" in failure(site)
    site.project(publish_from="2026-01-06")
    assert "problem" not in command(site.folder, "check", "--create-buckets").stdout


def test_credentials_that_can_only_read_are_enough_for_the_source_only(site, monkeypatch):
    buckets = [site.raw, site.influx.bucket("hourly"), site.influx.bucket("daily")]
    with site.influx.reader(buckets) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        report = failure(site)
    assert "ok       reads" in report
    assert report.count("Grant it read and write access") == 2


def test_a_project_without_a_server_passes(tmp_path):
    make_project(tmp_path)
    assert "names no InfluxDB server" in command(tmp_path, "check").stdout
