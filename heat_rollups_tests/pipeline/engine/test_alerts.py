import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.alerts import RETRY_AFTER, Alert, alert, deliver, open_incidents, resolve
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups_tests.projects import HEAT, command, make_project
from heat_rollups_tests.webhook import ALERTS


@pytest.fixture
def project(tmp_path, webhook):
    return make_project(tmp_path / "north", HEAT + ALERTS)


def retry(project):
    project.clock.now += RETRY_AFTER
    return deliver(project)


def test_an_incident_is_sent_once_until_it_is_resolved(project, webhook):
    assert [alert(project, "pump", "Pump down", "Since noon") for _ in range(2)] == [True, False]
    retry(project)
    assert webhook.received == [
        {
            "project": "north",
            "incident": "pump",
            "time": "2026-12-01T00:00:00+00:00",
            "title": "Pump down",
            "text": "Pump down\nSince noon",
        }
    ]
    resolve(project, "pump")
    assert project.store.every(Alert) == {}
    alert(project, "pump", "Pump down again", "")
    assert len(webhook.received) == 2


def test_several_writers_send_one_alert(project, webhook):
    def raise_it(_):
        own = Pipeline.open(project.root, project.clock)
        alert(own, "pump", "Pump down", "")
        deliver(own)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(raise_it, range(8)))
    assert len(webhook.received) == 1


@pytest.mark.parametrize("status", [500, 302])
def test_a_failed_send_is_retried_even_after_the_incident_has_ended(project, webhook, status):
    webhook.status = status
    alert(project, "pump", "Pump down", "")
    resolve(project, "pump")
    assert f"HTTP {status}" in retry(project)[0]
    webhook.status = 200
    assert retry(project) == retry(project) == []
    assert [message["title"] for message in webhook.received] == ["Pump down"]
    assert project.store.every(Alert) == {}


def test_an_alert_waits_for_its_variable(project, webhook, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("TEST_HOOK")
        alert(project, "pump", "Pump down", "")
        assert "set the environment variable TEST_HOOK" in retry(project)[0]
    retry(project)
    assert len(webhook.received) == 1


def test_apprise_delivers_and_a_broken_channel_neither_repeats_it_nor_shows_a_secret(
    tmp_path, webhook, monkeypatch, caplog
):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("TEST_APPRISE", f"nosuch://{webhook.address} json://{webhook.address}")
    monkeypatch.setenv("TEST_HOOK", webhook.address)
    project = make_project(tmp_path, HEAT + ALERTS + 'apprise_env = "TEST_APPRISE"')
    alert(project, "pump", "Pump down", "Since noon")
    problems = retry(project)
    assert [(message["title"], message["message"]) for message in webhook.received] == [("Pump down", "Since noon")]
    assert len(problems) == 2
    assert "s3cret" not in caplog.text + str(problems) + str(project.store.every(Alert))


@pytest.mark.parametrize("status", [301, 302, 303])
def test_a_redirect_of_apprise_is_no_delivery(tmp_path, webhook, monkeypatch, status):
    monkeypatch.setenv("TEST_APPRISE", f"json://{webhook.address}")
    project, webhook.status = make_project(tmp_path, HEAT + '[alerts]\napprise_env = "TEST_APPRISE"'), status
    alert(project, "pump", "Pump down", "")
    webhook.status = 200
    assert retry(project) == []
    assert [message["title"] for message in webhook.received] == ["Pump down"]


def test_a_url_in_the_configuration_is_refused_without_quoting_it(tmp_path):
    with pytest.raises(UserError, match="environment variable") as refusal:
        make_project(tmp_path, HEAT + '[alerts]\nwebhook_env = "http://127.0.0.1/s3cret"')
    assert "s3cret" not in str(refusal.value)


def test_without_a_channel_incidents_are_only_listed(tmp_path):
    project = make_project(tmp_path)
    alert(project, "pump", "Pump down", "Since noon")
    assert "Pump down\n  Since noon" in command(tmp_path, "alerts").stdout
    resolve(project, "pump")
    assert open_incidents(project) == {}


def test_the_command_tests_each_channel(project, webhook):
    command(project.root, "alerts", "--test")
    assert [message["title"] for message in webhook.received] == ["Test alert"]
    webhook.status = 404
    refused = command(project.root, "alerts", "--test", check=False)
    assert refused.returncode == 1
    assert "HTTP 404" in refused.stderr
