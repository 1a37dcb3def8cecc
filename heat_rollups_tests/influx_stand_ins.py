"""Servers that CI cannot have, played by a proxy in front of the test server.

InfluxDB 3 Core answers as the source of 3.10.1 does, and so does the query API of the hosted products built on it.
InfluxDB Cloud answers as its documentation says.
"""

import json
import re
from urllib.parse import parse_qsl, urlsplit

from heat_rollups.connectors.influxdb import catalog
from heat_rollups.core.time.spans import MINUTE
from heat_rollups_tests.influx_proxy import Reply, proxy_to


def _parts(request):
    """The path, the parameters (a query's statement among them, as `q`) and the body."""
    address, _, body = request.decode().partition(" ")
    address = urlsplit(address)
    return address.path, dict(parse_qsl(address.query) + (parse_qsl(body) if address.path == "/query" else [])), body


def _json(document, status=200):
    return Reply(status, json.dumps(document).encode())


def _error(text):
    return _json({"results": [{"statement_id": 0, "error": text}]})


def _rows(columns, rows):
    return _json({"results": [{"statement_id": 0, "series": [{"columns": columns, "values": rows}]}]})


def core_3(influx, file_limit):
    """Each ten minutes that hold a point are a file."""

    def files(database, statement):
        scanned = re.search(r"^SELECT .* (FROM \S+(?: WHERE time >= \S+(?: AND time < \S+)?)?)", statement)
        answer = influx.client.query(database, f"SELECT * {scanned[1]}") if scanned else []
        return len({row[0] // (10 * MINUTE) for series in answer for row in series.rows})

    def answer(request, forward):
        path, asked, _ = _parts(request)
        if path == "/ping":
            return Reply(200, b"{}", headers={"X-Influxdb-Version": "3.10.1", "X-Influxdb-Build": "Core"})
        if path != "/query":
            return forward()
        if asked["q"].startswith("DELETE"):
            return _error("This feature is not implemented: DELETE")
        if (count := files(asked.get("db"), asked["q"])) > file_limit:
            return _error(f"External error: Query would scan {count} Parquet files, exceeding the file limit.")
        reply = forward()
        no_rows = b'"values"' not in reply.body and b'"error"' not in reply.body
        return Reply(200, b"") if no_rows and asked["chunked"] == "true" else reply

    return proxy_to(influx.url, answer)


def hosted_3(influx):
    """Cloud Serverless, Cloud Dedicated or Clustered."""

    def answer(request, forward):
        path, asked, _ = _parts(request)
        if path == "/ping":
            return Reply(204, b"", headers={"X-Influxdb-Version": "3c1f09e", "X-Influxdb-Build": "cloud2"})
        if path == "/query" and "db" not in asked:
            return _error("must specify a 'db' parameter, or provide the database in the InfluxQL query")
        return forward()

    return proxy_to(influx.url, answer)


class Cloud:
    """InfluxDB Cloud (TSM): InfluxQL sees only the buckets that are mapped, and a delete is merely accepted."""

    def __init__(self, influx, mapped=(), unmapped=()):
        influx.skip_on_3("answers too differently to play InfluxDB Cloud")
        self.influx = influx
        self.buckets = {*mapped, *unmapped}
        self.mapped = set(mapped)

    def __call__(self, request, forward):
        path, asked, body = _parts(request)
        if path == "/ping":
            return Reply(204, b"", headers={"X-Influxdb-Build": "Cloud"})
        if path.startswith("/api/v2/"):
            return self._create(path, json.loads(body)) if body else self._list(path, asked)
        if asked.get("q") == "SHOW DATABASES":
            return _rows(["name"], [[name] for name in self.mapped])
        if asked["db"] not in self.mapped:
            return _error(f"database not found: {asked['db']}")
        return Reply(200, b"") if asked.get("q", "").startswith("DELETE") else forward()

    def _list(self, path, asked):
        if path == "/api/v2/dbrps":
            return _json({"content": [{"orgID": "1", "bucketID": asked["db"]}]})
        if path != "/api/v2/buckets":
            return _json({"retentionRules": []})
        found = [{"id": name, "orgID": "1"} for name in self.buckets if asked.get("name", name) == name]
        return _json({"buckets": found}) if found else _json({"message": "bucket not found"}, 404)

    def _create(self, path, made):
        if path == "/api/v2/dbrps":
            assert (made["bucketID"], made["default"]) == (made["database"], True)
            self.mapped.add(made["database"])
            return _json(made, 201)
        if made["name"] in self.buckets:
            return _json({"message": "bucket already exists"}, 422)
        catalog.create_bucket(self.influx.client, made["name"])
        self.buckets.add(made["name"])
        return _json({"id": made["name"]}, 201)
