"""This module asks a server for its buckets, retention, measurements, tags and fields, and creates buckets."""

import re
from typing import Any

from heat_rollups.connectors.influxdb.client import InfluxClient
from heat_rollups.connectors.influxdb.failures import RefusedError
from heat_rollups.connectors.influxdb.syntax import identifier
from heat_rollups.core.time.spans import HOUR, MINUTE, SECOND
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError


def _show(client: InfluxClient, bucket: str | None, what: str) -> list[dict[str, Any]]:
    answer = client.query(bucket, f"SHOW {what}")
    return [dict(zip(series.columns, row, strict=True)) for series in answer for row in series.rows]


def databases(client: InfluxClient) -> list[str]:
    try:
        return [row["name"] for row in _show(client, None, "DATABASES")]
    except RefusedError as refusal:
        # The hosted products answer a ping alike. Those built on InfluxDB 3 differ in lacking this statement.
        if client.product.hosted and re.search("not implemented|must specify a 'db'", str(refusal)):
            raise UserError(
                f"{client.connection.url} is InfluxDB Cloud Serverless, Cloud Dedicated or Clustered, which "
                "heat-rollups does not support, since they do not list their databases. Use InfluxDB 1.x, 2.4 or "
                "later, or 3 Core, or export the readings and `heat-rollups ingest` the files."
            ) from None
        raise


def policies(client: InfluxClient, database: str) -> list[dict[str, Any]]:
    return _show(client, database, f"RETENTION POLICIES ON {identifier(database)}")


def buckets(client: InfluxClient) -> list[str]:
    """Return the buckets that the credentials can read. A default retention policy goes by its database's name."""
    names = sorted(name for name in databases(client) if not name.startswith("_"))
    if client.major == 3:
        return names
    return [name if row["default"] else f"{name}/{row['name']}" for name in names for row in policies(client, name)]


def find_policy(client: InfluxClient, bucket: str) -> dict[str, Any] | None:
    """Return the bucket's row of SHOW RETENTION POLICIES; None if the credentials see no such bucket."""
    place = client.locate(bucket)
    if place["db"] in databases(client):
        for row in policies(client, place["db"]):
            if row["name"] == place["rp"] if "rp" in place else row.get("default", True):
                return row
    return None


def require_bucket(client: InfluxClient, bucket: str) -> dict[str, Any]:
    if policy := find_policy(client, bucket):
        return policy
    advice = " InfluxDB Cloud shows a bucket only once `influx v1 dbrp create` has mapped it to a database."
    raise UserError(
        f"InfluxDB has no bucket {bucket!r} that these credentials can read. It has: {list_names(buckets(client))}."
        + (advice if client.product.hosted else "")
    )


def measurements(client: InfluxClient, bucket: str) -> list[str]:
    where = " ON " + ".".join(map(identifier, client.locate(bucket).values())) if _is_apart(client, bucket) else ""
    return [row["name"] for row in _show(client, bucket, f"MEASUREMENTS{where}")]


def tag_names(client: InfluxClient, bucket: str, measurement: str) -> list[str] | None:
    """Return a measurement's tag names, or None if only a row could show them and it has none."""
    if not _is_apart(client, bucket):
        return [row["tagKey"] for row in _show(client, bucket, f"TAG KEYS FROM {identifier(measurement)}")]
    # SHOW TAG KEYS cannot be pointed at a policy, but any one row has a column for every tag and field.
    answer = client.query(bucket, f"SELECT * FROM {client.path(bucket, measurement)} LIMIT 1")
    fields = field_types(client, bucket, measurement)
    return [name for name in answer[0].columns[1:] if name not in fields] if answer else None


def _is_apart(client: InfluxClient, bucket: str) -> bool:
    """Return whether this is a named policy on 2.x, where each is a bucket and SHOW looks only into the default one."""
    return client.major == 2 and "rp" in client.locate(bucket)


def field_types(client: InfluxClient, bucket: str, measurement: str) -> dict[str, set[str]]:
    """Return each field's types. A field may have several, one in each shard."""
    types: dict[str, set[str]] = {}
    for row in _show(client, bucket, f"FIELD KEYS FROM {client.path(bucket, measurement)}"):
        types.setdefault(row["fieldKey"], set()).add(row["fieldType"])
    return types


def retention(client: InfluxClient, bucket: str) -> int | None:
    """Return for how many nanoseconds the bucket keeps points, or None if it keeps them for ever."""
    policy = require_bucket(client, bucket)
    if client.major != 2:
        units = {"h": HOUR, "m": MINUTE, "s": SECOND}
        return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)([hms])", policy["duration"])) or None
    # Through InfluxQL, 2.x says of every bucket that it keeps points for ever.
    try:
        return _retention_rule(client, mapping(client, bucket, policy["name"])["bucketID"])
    except RefusedError as refusal:
        raise UserError(
            f"InfluxDB 2 tells the retention of bucket {bucket!r} only to a token that can read it; "
            f"set {client.connection.token_env}. ({refusal})"
        ) from None


def mapping(client: InfluxClient, bucket: str, policy: str) -> dict[str, Any]:
    """Return the `orgID` and `bucketID` by which the API of 2.x knows a bucket.

    Its name there may be another: a server upgraded from 1.x maps the database `a` to a bucket named `a/autogen`.
    """
    wanted = {"orgID": _organisation(client), "db": client.locate(bucket)["db"], "rp": policy}
    return client.call("GET", "/api/v2/dbrps", wanted)["content"][0]


def _retention_rule(client: InfluxClient, bucket_id: str) -> int | None:
    rules = client.call("GET", f"/api/v2/buckets/{bucket_id}")["retentionRules"]
    return max((rule["everySeconds"] * SECOND for rule in rules), default=0) or None


def _organisation(client: InfluxClient) -> str:
    """Return the id of the configured organisation, or of the only one whose buckets the token can see."""
    name = client.connection.org
    visible = client.call("GET", "/api/v2/buckets", {"org": name} if name else {})["buckets"]
    found = {bucket["orgID"] for bucket in visible}
    if len(found) != 1:
        raise UserError("set org under [influxdb] to the organisation that the token belongs to")
    return found.pop()


def create_bucket(client: InfluxClient, bucket: str) -> None:
    """Create a bucket that keeps its points for ever."""
    if client.major == 3:
        client.call("POST", "/api/v3/configure/database", body={"db": bucket})
    elif client.product.hosted:
        _create_mapped_bucket(client, bucket)
    elif client.major == 2:
        client.call("POST", "/api/v2/buckets", body={"orgID": _organisation(client), "name": bucket})
    else:
        place = client.locate(bucket)
        database = identifier(place["db"])
        client.query(None, f"CREATE DATABASE {database}")
        if "rp" in place:
            client.query(
                None, f"CREATE RETENTION POLICY {identifier(place['rp'])} ON {database} DURATION INF REPLICATION 1"
            )


def _create_mapped_bucket(client: InfluxClient, bucket: str) -> None:
    """Create and map a bucket on InfluxDB Cloud. It may exist already, since InfluxQL sees only mapped ones."""
    owner = {"orgID": _organisation(client)}
    try:
        found = client.call("GET", "/api/v2/buckets", owner | {"name": bucket})["buckets"]
    except RefusedError as refusal:
        if refusal.status != 404:
            raise
        found = []
    made = found[0] if found else client.call("POST", "/api/v2/buckets", body=owner | {"name": bucket})
    place = client.locate(bucket)
    names = {"database": place["db"], "retention_policy": place.get("rp", "autogen"), "default": "rp" not in place}
    client.call("POST", "/api/v2/dbrps", body=owner | names | {"bucketID": made["id"]})
