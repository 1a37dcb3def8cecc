"""A real InfluxDB for tests: ask for the fixture `influx`.

By default the `influxd` on the PATH is started, with authentication, on loopback. TEST_INFLUXD names another binary
(1.x, 2.x or 3.x). TEST_INFLUXDB_URL names a running server instead, with TEST_INFLUXDB_TOKEN and TEST_INFLUXDB_ORG,
or TEST_INFLUXDB_USERNAME and TEST_INFLUXDB_PASSWORD. There, tests only touch buckets that they create.
"""

import json
import os
import secrets
import shutil
import subprocess
import time
from contextlib import contextmanager
from typing import NamedTuple

import pytest
import urllib3

from heat_rollups.config.influxdb import InfluxConnection
from heat_rollups.connectors.influxdb import catalog
from heat_rollups.connectors.influxdb.client import InfluxClient
from heat_rollups.connectors.influxdb.syntax import identifier
from heat_rollups_tests.serving import free_port

CREDENTIALS = ("INFLUXDB_TOKEN", "INFLUXDB_USERNAME", "INFLUXDB_PASSWORD")

CONFIGURATION_1 = """
reporting-disabled = true
bind-address = "127.0.0.1:{rpc_port}"
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
query-log-enabled = false
[monitor]
store-enabled = false
[http]
bind-address = "127.0.0.1:{port}"
auth-enabled = true
log-enabled = false
"""


class Server(NamedTuple):
    url: str
    org: str | None
    environment: dict


def find_influxd():
    return shutil.which(os.environ.get("TEST_INFLUXD", "influxd"))


@contextmanager
def run_influxd(binary, folder, settings=None):
    """`settings` are the server's own environment variables."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    clean = {name: value for name, value in os.environ.items() if not name.startswith("INFLUX")}
    environment = clean | {"HOME": str(folder)} | (settings or {})
    arguments, ready_path, sign_up = _VERSIONS[major_of(binary)]
    with (folder / "log").open("w") as log:
        command = [binary, *arguments(folder, port)]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, cwd=folder)
    try:
        _wait_for(url + ready_path, process, folder / "log")
        yield sign_up(url)
    finally:
        process.kill()
        process.wait()


def major_of(binary):
    said = subprocess.run([binary, "version"], capture_output=True, text=True, check=False)
    return 3 if said.returncode else 2 if "InfluxDB v2" in said.stdout else 1  # 3.x has no such command


def _arguments_1(folder, port):
    (folder / "influxdb.conf").write_text(CONFIGURATION_1.format(folder=folder, port=port, rpc_port=free_port()))
    return ["-config", str(folder / "influxdb.conf")]


def _arguments_2(folder, port):
    places = [f"--bolt-path={folder}/influxd.bolt", f"--engine-path={folder}/engine"]
    return ["--reporting-disabled", f"--http-bind-address=127.0.0.1:{port}", *places]


def _arguments_3(folder, port):
    storage = ["--node-id=test", "--object-store=file", f"--data-dir={folder}/data", "--wal-flush-interval=10ms"]
    return ["serve", "--disable-telemetry-upload", f"--http-bind=127.0.0.1:{port}", "--disable-authz=health", *storage]


def _sign_up_1(url):
    password = secrets.token_hex(12)
    statement = f"CREATE USER admin WITH PASSWORD '{password}' WITH ALL PRIVILEGES"
    urllib3.request("POST", f"{url}/query", fields={"q": statement}, timeout=60)
    return Server(url, None, {"INFLUXDB_USERNAME": "admin", "INFLUXDB_PASSWORD": password})


def _sign_up_2(url):
    setup = {"username": "admin", "password": secrets.token_hex(12), "org": "heat", "bucket": "first"}
    token = urllib3.request("POST", f"{url}/api/v2/setup", json=setup, timeout=60).json()["auth"]["token"]
    return Server(url, "heat", {"INFLUXDB_TOKEN": token})


def _sign_up_3(url):
    token = urllib3.request("POST", f"{url}/api/v3/configure/token/admin", timeout=60).json()["token"]
    return Server(url, None, {"INFLUXDB_TOKEN": token})


_VERSIONS = {
    1: (_arguments_1, "/ping", _sign_up_1),
    2: (_arguments_2, "/api/v2/setup", _sign_up_2),
    3: (_arguments_3, "/health", _sign_up_3),
}


def _wait_for(url, process, log):
    deadline = time.monotonic() + 90
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if urllib3.request("GET", url, retries=False, timeout=5).status < 300:
                return
        except urllib3.exceptions.HTTPError:
            pass
        time.sleep(0.1)
    raise RuntimeError(f"influxd did not start:\n{log.read_text()[-2000:]}")


class Influx:
    """One test's view of the server. Its credentials are in the environment, so commands inherit them."""

    def __init__(self, server):
        self.url, self.environment = server.url, server.environment
        self.connection = InfluxConnection(url=server.url, org=server.org, retries=0)
        self.client = InfluxClient(self.connection)
        self._prefix = f"test_{secrets.token_hex(4)}_"

    def name(self, bucket):
        """A bucket name that no other test has."""
        return self._prefix + bucket

    def bucket(self, name="raw", keep_hours=None):
        """Creates a bucket and returns its full name."""
        bucket = self.name(name)
        if keep_hours and self.client.major == 3:
            settings = {"db": bucket, "retention_period": f"{keep_hours}h"}
            self.client.call("POST", "/api/v3/configure/database", body=settings)
            return bucket
        catalog.create_bucket(self.client, bucket)
        if keep_hours and self.client.major == 2:
            rules = {
                "retentionRules": [
                    {"type": "expire", "everySeconds": keep_hours * 3600, "shardGroupDurationSeconds": 3600}
                ]
            }
            self.client.call("PATCH", f"/api/v2/buckets/{self.bucket_id(bucket)}", body=rules)
        elif keep_hours:
            change = f"DURATION {keep_hours}h SHARD DURATION 1h"
            self.client.query(None, f"ALTER RETENTION POLICY autogen ON {identifier(bucket)} {change}")
        return bucket

    def require_deletes(self):
        self.skip_on_3("cannot delete points")

    def skip_on_3(self, why):
        if self.client.major == 3:
            pytest.skip(f"InfluxDB 3 Core {why}")

    def bucket_id(self, bucket):
        return self.client.call("GET", "/api/v2/buckets", {"name": bucket})["buckets"][0]["id"]

    @contextmanager
    def reader(self, buckets):
        """The environment of credentials that may read these buckets, and do nothing else."""
        self.skip_on_3("has only administrators' tokens")
        if self.client.major == 2:
            org = self.client.call("GET", "/api/v2/orgs", {"org": self.connection.org})["orgs"][0]["id"]
            places = [{"type": "buckets", "id": self.bucket_id(bucket), "orgID": org} for bucket in buckets]
            grant = {"orgID": org, "permissions": [{"action": "read", "resource": place} for place in places]}
            made = self.client.call("POST", "/api/v2/authorizations", body=grant)
            yield {"INFLUXDB_TOKEN": made["token"]}
            self.client.call("DELETE", f"/api/v2/authorizations/{made['id']}")
        else:
            user, password = self.name("reader"), secrets.token_hex(12)
            self.client.query(None, f"CREATE USER {user} WITH PASSWORD '{password}'")
            for bucket in buckets:
                self.client.query(None, f"GRANT READ ON {identifier(bucket)} TO {user}")
            yield {"INFLUXDB_USERNAME": user, "INFLUXDB_PASSWORD": password}
            self.client.query(None, f"DROP USER {user}")

    def write(self, bucket, *lines):
        self.client.write(bucket, lines)

    def points(self, bucket, measurement):
        """Each point as a dict of its time, tags and fields, in order of tags and time."""
        answer = self.client.query(bucket, f"SELECT * FROM {self.client.path(bucket, measurement)} GROUP BY *")
        return [
            series.tags | {name: value for name, value in zip(series.columns, row, strict=True) if value is not None}
            for series in answer
            for row in series.rows
        ]

    def settings(self, url=None, **more):
        """The `[influxdb]` table of a project's configuration. Values in `more` are TOML."""
        values = {"url": json.dumps(url or self.url), "retries": 0} | more
        if self.connection.org:
            values["org"] = json.dumps(self.connection.org)
        return "[influxdb]\n" + "".join(f"{name} = {value}\n" for name, value in values.items())

    def drop_buckets(self):
        if self.client.major == 2:
            for bucket in catalog.buckets(self.client):
                if bucket.startswith(self._prefix):
                    self.client.call("DELETE", f"/api/v2/buckets/{self.bucket_id(bucket)}")
            return
        for database in catalog.databases(self.client):
            if not database.startswith(self._prefix):
                continue
            if self.client.major == 3:
                self.client.call("DELETE", "/api/v3/configure/database", {"db": database})
            else:
                self.client.query(None, f"DROP DATABASE {identifier(database)}")


def require_influxd():
    if binary := find_influxd():
        return binary
    return (pytest.fail if os.environ.get("CI") else pytest.skip)("influxd is not installed")


@pytest.fixture(scope="session")
def influx_server(tmp_path_factory):
    if url := os.environ.get("TEST_INFLUXDB_URL"):
        given = {name: os.environ[f"TEST_{name}"] for name in CREDENTIALS if f"TEST_{name}" in os.environ}
        yield Server(url, os.environ.get("TEST_INFLUXDB_ORG"), given)
    else:
        with run_influxd(require_influxd(), tmp_path_factory.mktemp("influxd")) as server:
            yield server


def use_credentials(server, monkeypatch):
    for name in CREDENTIALS:
        monkeypatch.delenv(name, raising=False)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def influx(influx_server, monkeypatch):
    use_credentials(influx_server, monkeypatch)
    view = Influx(influx_server)
    yield view
    use_credentials(influx_server, monkeypatch)
    view.drop_buckets()
