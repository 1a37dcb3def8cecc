"""This module gives a request its credentials, and explains its failures in the user's words without showing them."""

import base64
import json
import os
import re
from contextlib import suppress
from typing import Any

from urllib3.exceptions import HTTPError, ProtocolError, ReadTimeoutError

from heat_rollups.config.influxdb import InfluxConnection
from heat_rollups.core.time.spans import SECOND
from heat_rollups.errors import UserError


def authorization(connection: InfluxConnection) -> str:
    """Return the value of the Authorization header, or "" if there are no credentials."""
    if token := os.environ.get(connection.token_env, "").strip():
        if not (token.isascii() and token.isprintable()):
            raise UserError(f"{connection.token_env} holds characters that no token has; copy it in again")
        return f"Token {token}"
    if username := os.environ.get(connection.username_env):
        password = os.environ.get(connection.password_env, "")
        return "Basic " + base64.b64encode(os.fsencode(f"{username}:{password}")).decode()
    return ""


def quote(connection: InfluxConnection, said: bytes | str) -> str:
    """Return the server's own words, shortened, and without the credentials that a proxy may have echoed."""
    text = said.decode(errors="replace") if isinstance(said, bytes) else said
    with suppress(ValueError, KeyError, AttributeError, TypeError):
        document = json.loads(text)
        text = str(document.get("message") or document["error"])
        text += f": {document['data']['error_message']}"  # where 3.x gives the cause of a refused write
    for secret in (authorization(connection).partition(" ")[2], os.environ.get(connection.password_env)):
        if secret:
            text = text.replace(secret, "***")
    return " ".join(text.split())[:400]


class RefusedError(UserError):
    """The server understood the request and said no, so asking again would not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.status)


class TooManyFilesError(RefusedError):
    """InfluxDB 3 Core limits the files that one query may read. A query over less time may pass."""


class PassingError(Exception):
    """A passing error is one that another try may not meet. `pause` is how many seconds the server asked to wait."""

    def __init__(self, trouble: str, pause: int = 0) -> None:
        super().__init__(trouble)
        self.pause = pause


def lost_connection(connection: InfluxConnection, failure: HTTPError) -> PassingError:
    if isinstance(failure, ReadTimeoutError):
        seconds = connection.timeout / SECOND
        return PassingError(f"it was silent for {seconds:g} s. If it is only slow, raise timeout under [influxdb].")
    if isinstance(failure, ProtocolError):
        return PassingError("the connection broke and the answer was cut short")
    cause = getattr(failure.__cause__, "strerror", None) or "timed out"
    return PassingError(f"it is unreachable ({cause}). See that it is running and that url under [influxdb] is right.")


def refusal(
    connection: InfluxConnection, status: int, body: bytes | str, path: str, bucket: str | None
) -> RefusedError:
    """Return the error for a refusal. Status 0 is a failed TLS handshake, and 200 an error inside an answer."""
    said = quote(connection, body)
    message = _about_access(connection, status, said, bucket) or _about_request(connection, status, said, path, bucket)
    exceeds_file_limit = re.search("file limit|query-file-limit", said)
    return (TooManyFilesError if exceeds_file_limit else RefusedError)(message, status)


def not_influxdb(connection: InfluxConnection) -> str:
    return f"{connection.url} does not answer like InfluxDB; correct url under [influxdb]."


def _about_access(names: InfluxConnection, status: int, said: str, bucket: str | None) -> str | None:
    server = f"InfluxDB at {names.url}"
    if status == 0:
        return (
            f"no trusted TLS connection to {server} ({said}). For a private certificate authority, set ca_file "
            "under [influxdb]; for a server without TLS, begin url with http://."
        )
    if status == 401 and not authorization(names):
        return f"{server} wants credentials. Set {names.token_env}, or {names.username_env} and {names.password_env}."
    token = authorization(names).startswith("Token")
    credentials = f"the token in {names.token_env}" if token else f"the user in {names.username_env}"
    if status == 401:
        mend = "Set it to a current one." if token else f"Check it and {names.password_env}."
        return f"{server} refused {credentials} ({said}). {mend}"
    if status == 403 or "insufficient permissions" in said:
        place = f"bucket {bucket!r}" if bucket else "this request"
        return f"{server} does not allow {credentials} to use {place} ({said}). Grant it read and write access."
    return None


def _about_request(connection: InfluxConnection, status: int, said: str, path: str, bucket: str | None) -> str:
    server = f"InfluxDB at {connection.url}"
    if bucket and re.search("(database|retention policy|bucket).* not found|no dbrp", said):
        return (
            f"{server} has no bucket {bucket!r} that these credentials can see. "
            "`heat-rollups check` lists the buckets and offers to create those published to."
        )
    if path == "/ping" or 300 <= status < 400:
        return f"{not_influxdb(connection)} It answered with status {status}: {said}"
    if path == "/write":
        mend = ""
        if "retention" in said:
            mend = " Lengthen the bucket's retention, or set publish_from under [influxdb] to a day within it."
        elif re.search("conflict|invalid column type", said):
            mend = " A field of that name holds another type there; publish to another measurement."
        return f"{server} did not take every point for bucket {bucket!r}: {said}.{mend}"
    return f"{server} failed a query{f' on bucket {bucket!r}' if bucket else ''}: {said}"
