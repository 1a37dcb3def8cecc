"""A cluster that is set up wrongly says what to mend, and shows no password."""

import subprocess
import sys

import pytest

from heat_rollups.config.project import parse_config
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.errors import UserError
from heat_rollups_tests.defs.cluster.clusters import WORKERS, make_cluster, store_table
from heat_rollups_tests.defs.cluster.servers import SECRET, require_module
from heat_rollups_tests.projects import HEAT, command, make_project

require_module("dagster_celery")


def refusal(action):
    with pytest.raises(UserError) as raised:
        action()
    assert "s3cret" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("tables", "mend"),
    [
        (WORKERS, "set `manifest_env` under [store]"),
        (store_table(f"s3://key:{SECRET}@heat/rollups"), "leave the credentials out"),
        (store_table().replace("HEAT_DATABASE", f"postgresql://u:{SECRET}@db/heat"), "name of an environment variable"),
        (store_table() + WORKERS.replace("HEAT_BROKER", f"redis://:{SECRET}@db"), "name of an environment variable"),
        (store_table() + WORKERS.replace("10s", "1s"), "at least 10s"),
    ],
)
def test_a_wrong_table(tables, mend):
    assert mend in refusal(lambda: parse_config(HEAT + tables))


@pytest.mark.parametrize(
    ("url", "mend"),
    [
        ("", "set the environment variable HEAT_DATABASE"),
        ("postgresql://heat:s3cret@127.0.0.1/heat", "must start with postgresql+psycopg2://"),
        ("postgresql+psycopg2://heat:a@s3cret@127.0.0.1/heat", "%40"),
        ("postgresql+psycopg2://heat:s3cret/a@127.0.0.1/heat", "%2F"),
        ("postgresql+psycopg2://heat:12#s3cret@127.0.0.1/heat", "%23"),
        ("postgresql+psycopg2://heat@127.0.0.1/heat?password=s3cret", "USER:PASSWORD@HOST"),
    ],
)
def test_a_url_that_cannot_be_read(tmp_path, monkeypatch, url, mend):
    monkeypatch.setenv("HEAT_DATABASE", url)
    assert mend in refusal(make_cluster(tmp_path).config.store.manifest_url)


def test_a_wrong_password(tmp_path, monkeypatch, caplog, database, broker):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEAT_DATABASE", database.replace(SECRET, "s3cret-mistyped"))
    monkeypatch.setenv("HEAT_BROKER", broker.replace(SECRET, "s3cret-mistyped"))
    project = make_cluster(tmp_path)
    assert "password authentication failed" in refusal(lambda: project.store)
    assert "HEAT_DATABASE cannot be used" in refusal(lambda: open_instance(project))
    said = command(tmp_path, "worker", check=False).stderr
    assert said.startswith("error: the Redis server in HEAT_BROKER cannot be used")
    assert "s3cret" not in said + caplog.text


@pytest.mark.parametrize("storage", [None, "storage:\n  postgres:\n    postgres_url: postgresql://u:s3cret@/heat\n"])
def test_dagster_storage_that_is_local_or_holds_the_password(tmp_path, monkeypatch, storage):
    monkeypatch.chdir(tmp_path)
    assert "{env: VARIABLE}" in refusal(lambda: open_instance(make_cluster(tmp_path, storage=storage)))


def test_a_worker_in_a_project_without_workers(tmp_path):
    assert "add a [workers] table" in refusal(make_project(tmp_path).workers)


@pytest.mark.parametrize("name", ["worker", "serve", "status"])
def test_a_missing_extra(tmp_path, name):
    make_cluster(tmp_path)
    absent = "dict.fromkeys(['psycopg2', 'celery', 'redis', 'dagster_celery', 'dagster_postgres'])"
    program = f"import sys; sys.modules.update({absent}); from heat_rollups.cli import main; main()"
    said = subprocess.run([sys.executable, "-c", program, name], cwd=tmp_path, capture_output=True, text=True).stderr
    assert 'pip install ".[cluster]"' in said and "Traceback" not in said
