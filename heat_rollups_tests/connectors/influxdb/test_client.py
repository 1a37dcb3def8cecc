import subprocess
import threading
from types import SimpleNamespace

import pytest

from heat_rollups.connectors.influxdb import client as client_module
from heat_rollups.connectors.influxdb.client import InfluxClient
from heat_rollups.core.time.spans import SECOND
from heat_rollups.errors import UserError
from heat_rollups_tests.influx_proxy import Reply, proxy_to
from heat_rollups_tests.influx_server import CREDENTIALS, Influx, require_influxd, run_influxd, use_credentials

SELECT = "SELECT e FROM m GROUP BY *"


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(client_module, "time", SimpleNamespace(sleep=taken.append))
    return taken


@pytest.fixture
def bucket(influx):
    name = influx.bucket()
    influx.write(name, "m,id=a e=1 1", "m,id=b e=2 1")
    return name


def spoiling(spoil, times):
    """Spoils the answers to the first queries."""
    left = iter(range(times))
    return lambda request, forward: (
        spoil(forward().body) if b"SELECT" in request and next(left, None) is not None else forward()
    )


def client_at(influx, url, **settings):
    return InfluxClient(influx.connection.model_copy(update={"url": url} | settings))


SPOILERS = {
    "broken connection": lambda whole: Reply(200, whole[:-20], len(whole)),
    "cut between chunks": lambda whole: Reply(200, whole[: whole.find(b"\n")]),
    "empty": lambda whole: Reply(200, b""),
    "overloaded": lambda whole: Reply(503, b"try later"),
    "throttled": lambda whole: Reply(429, b""),
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_a_spoilt_answer_is_retried_with_back_off_and_then_fails(influx, bucket, pauses, spoil):
    with proxy_to(influx.url, spoiling(spoil, 5)) as proxy:
        client = client_at(influx, proxy.url, retries=3)
        with pytest.raises(UserError, match=r"no answer in full .* in 4 tries"):
            client.query_numbers(bucket, SELECT, 1)
        assert pauses == [0.5, 1, 2]
        assert client.query_numbers(bucket, SELECT, 1).values[0].tolist() == [1, 2]


@pytest.mark.parametrize(("asked", "taken"), [("290", 290), ("86400", 330), ("soon", 0.5)])
def test_a_spent_quota_is_waited_for_as_long_as_the_server_asks(influx, bucket, pauses, asked, taken):
    with proxy_to(influx.url, spoiling(lambda whole: Reply(429, b"", headers={"Retry-After": asked}), 1)) as proxy:
        assert len(client_at(influx, proxy.url, retries=1).query(bucket, SELECT)) == 2
    assert pauses == [taken]


def test_a_silent_server_times_out(influx, bucket):
    release = threading.Event()
    with proxy_to(influx.url, lambda request, forward: release.wait(30) and Reply(200, b"")) as proxy:
        with pytest.raises(UserError, match=r"silent for 0\.1 s.*raise timeout"):
            client_at(influx, proxy.url, timeout=SECOND // 10).query(bucket, SELECT)
        release.set()


def test_a_query_that_the_server_gives_up_on_fails(tmp_path, monkeypatch):
    limits = {"INFLUXDB_COORDINATOR_MAX_SELECT_SERIES": "1", "INFLUXD_INFLUXQL_MAX_SELECT_SERIES": "1"}
    with run_influxd(require_influxd(), tmp_path, limits) as server:
        use_credentials(server, monkeypatch)
        limited = Influx(server)
        limited.skip_on_3("has no limit on series")
        bucket = limited.bucket()
        limited.write(bucket, *(f"m,id={key} e=1 1" for key in "abc"))
        with pytest.raises(UserError, match="max-select-series"):
            limited.client.query_numbers(bucket, SELECT, 1)


def test_an_unreachable_server_is_named(influx):
    with proxy_to(influx.url) as proxy:
        pass
    with pytest.raises(UserError, match=f"{proxy.url}: it is unreachable"):
        client_at(influx, proxy.url).query(None, "SHOW DATABASES")


def test_refused_credentials_are_named_but_not_shown_or_retried(influx, bucket, monkeypatch, pauses):
    for name in CREDENTIALS:
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UserError, match=r"wants credentials\. Set INFLUXDB_TOKEN"):
        client_at(influx, influx.url, retries=3).query(bucket, SELECT)
    monkeypatch.setenv("INFLUXDB_TOKEN", "wrong-secret\n")
    with proxy_to(influx.url, lambda request, forward: Reply(401, b"bad header: Token wrong-secret")) as echoing:
        for url in (influx.url, echoing.url):
            with pytest.raises(UserError, match="refused the token in INFLUXDB_TOKEN") as failure:
                client_at(influx, url, retries=3).query(bucket, SELECT)
            assert "wrong-secret" not in str(failure.value)
    assert pauses == []


def test_tls_is_verified_against_the_private_authority(influx, bucket, tmp_path):
    certificate, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with proxy_to(influx.url, certificate=(certificate, key)) as proxy:
        with pytest.raises(UserError, match=r"no trusted TLS connection.*set ca_file"):
            client_at(influx, proxy.url).query(bucket, SELECT)
        assert proxy.requests == []
        assert len(client_at(influx, proxy.url, ca_file=certificate).query(bucket, SELECT)) == 2


def test_a_partial_write_fails_with_the_cause(influx, bucket):
    with pytest.raises(UserError, match=r"did not take every point.*holds another type"):
        influx.write(bucket, "m,id=a e=3 2", 'm,id=a e="text" 3')


def test_a_write_from_before_the_retention_fails_with_the_cause(influx):
    influx.skip_on_3("takes such points")
    with pytest.raises(UserError, match=r"did not take every point.*Lengthen the bucket's retention"):
        influx.write(influx.bucket("short", keep_hours=2), "m,id=a e=3 2")


def test_a_write_that_is_too_large_is_split(influx, bucket):
    with proxy_to(influx.url, lambda request, forward: Reply(413, b"") if len(request) > 200 else forward()) as proxy:
        client_at(influx, proxy.url).write(bucket, [f"big e={n} {n}" for n in range(50)])
    assert [point["e"] for point in influx.points(bucket, "big")] == list(range(50))


def test_a_sign_in_page_is_not_taken_for_a_write(influx, bucket):
    with (
        proxy_to(influx.url, lambda request, forward: Reply(200, b"<html>Sign in</html>")) as proxy,
        pytest.raises(UserError, match="does not answer like InfluxDB"),
    ):
        client_at(influx, proxy.url).write(bucket, ["m e=1 1"])
