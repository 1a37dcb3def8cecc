"""Requests to one server: credentials, retries, and failures in the user's words. Safe to share between threads."""

import base64
import json
import os
import re
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError, ProtocolError, ReadTimeoutError

from heat_rollups.config.influxdb import InfluxConnection
from heat_rollups.connectors.influxdb.responses import (
    BrokenAnswerError,
    Numbers,
    QueryError,
    Series,
    decode_numbers,
    decode_series,
)
from heat_rollups.connectors.influxdb.syntax import identifier
from heat_rollups.core.time.spans import SECOND
from heat_rollups.errors import UserError

Answer = TypeVar("Answer")

LINES_PER_WRITE = 5_000
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0


class RefusedError(UserError):
    """The server understood the request and said no, so asking again would not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.status)


class InfluxClient:
    """Connects, and reads the environment, on first use."""

    def __init__(self, connection: InfluxConnection) -> None:
        self.connection = connection

    @cached_property
    def version(self) -> str:
        def read(response: BaseHTTPResponse) -> str:
            if response.data and "X-Influxdb-Version" not in response.headers:
                raise UserError(self._not_influxdb())
            return response.headers.get("X-Influxdb-Version", "").lstrip("v")

        return self._request("GET", "/ping", read)

    @property
    def major(self) -> int:
        """1, 2 or 3. Hosted servers give no number, and offer the API of 2."""
        return int(self.version[0]) if re.match(r"[13]\.", self.version) else 2

    def locate(self, bucket: str) -> dict[str, str]:
        """The bucket as the database (`db`) and retention policy (`rp`) that InfluxQL knows it by."""
        database, _, policy = bucket.partition("/")
        return {"db": database, "rp": policy} if policy and self.major < 3 else {"db": bucket}

    def path(self, bucket: str, measurement: str) -> str:
        """What follows FROM. Early 1.x ignores a retention policy that is only given beside the query."""
        policy = self.locate(bucket).get("rp")
        return f"{identifier(policy)}.{identifier(measurement)}" if policy else identifier(measurement)

    def query(self, bucket: str | None, statement: str) -> list[Series]:
        return self.query_with(bucket, statement, decode_series)

    def execute(self, bucket: str, statement: str) -> None:
        """A statement without a result, to which 2.x answers with nothing at all."""
        self.query_with(bucket, statement, lambda body: body and decode_series(body))

    def query_numbers(self, bucket: str, statement: str, width: int) -> Numbers:
        return self.query_with(bucket, statement, lambda body: decode_numbers(body, width))

    def query_with(self, bucket: str | None, statement: str, decode: Callable[[bytes], Answer]) -> Answer:
        return self._request(
            "POST",
            "/query",
            lambda response: decode(response.data),
            bucket,
            {"chunked": "true", "epoch": "ns"},
            "application/x-www-form-urlencoded",
            post_params=[("q", statement)],
        )

    def write(self, bucket: str, lines: Sequence[str]) -> None:
        """Returns once the server has taken every line. After a failure, some of them may have been written."""
        for start in range(0, len(lines), LINES_PER_WRITE):
            self._write_batch(bucket, lines[start : start + LINES_PER_WRITE])

    def require_write_access(self, bucket: str) -> None:
        """Writes nothing: the server weighs the credentials before it finds that the request has no points."""
        try:
            self._write_batch(bucket, [""] * 2)
        except RefusedError as refusal:
            if refusal.status != 400:
                raise

    def _write_batch(self, bucket: str, lines: Sequence[str]) -> None:
        def confirm(response: BaseHTTPResponse) -> None:
            # A proxy's sign-in page also comes with a status of success.
            if response.data:
                raise UserError(self._not_influxdb())

        body = "\n".join(lines).encode()
        try:
            self._request("POST", "/write", confirm, bucket, {}, "text/plain; charset=utf-8", body=body)
        except RefusedError as refusal:
            if refusal.status != 413 or len(lines) == 1:
                raise
            self._write_batch(bucket, lines[: len(lines) // 2])
            self._write_batch(bucket, lines[len(lines) // 2 :])

    def call(self, method: str, path: str, parameters: dict[str, str] | None = None, body: Any = None) -> Any:
        """A request to the JSON API of 2.x or 3.x."""

        def read(response: BaseHTTPResponse) -> Any:
            try:
                return json.loads(response.data or b"{}")
            except ValueError:
                raise BrokenAnswerError("the answer was cut short or is not JSON") from None

        return self._request(method, path, read, None, parameters, body=body)

    def _request(
        self,
        method: str,
        path: str,
        read: Callable[[BaseHTTPResponse], Answer],
        bucket: str | None = None,
        parameters: dict[str, str] | None = None,
        content_type: str = "application/json",
        **content: Any,
    ) -> Answer:
        from influxdb_client.rest import ApiException

        address = [*(parameters or {}).items(), *(self.locate(bucket) if bucket else {}).items()]
        attempts = self.connection.retries + 1
        for attempt in range(attempts):
            pause = FIRST_PAUSE_SECONDS * 2**attempt
            try:
                return read(
                    self._api.call_api(
                        path,
                        method,
                        query_params=address,
                        header_params={"Content-Type": content_type, "Accept": "application/json"},
                        _preload_content=False,
                        _return_http_data_only=True,
                        **content,
                    )
                )
            except ApiException as failure:
                said = self._quote(failure.body or failure.reason)
                if failure.status != 429 and failure.status < 500:
                    raise RefusedError(self._explain(failure.status, said, path, bucket), failure.status) from None
                trouble = f"it answered with status {failure.status}: {said}"
                if (asked := failure.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, int(asked))
            except QueryError as failure:
                raise RefusedError(self._explain(200, self._quote(str(failure)), path, bucket), 200) from None
            except BrokenAnswerError as failure:
                trouble = str(failure)
            except HTTPError as failure:
                trouble = self._describe(failure)
            if attempt + 1 < attempts:
                time.sleep(min(pause, LONGEST_PAUSE_SECONDS))
        tries = "" if attempts == 1 else f" in {attempts} tries"
        raise UserError(f"no answer in full from InfluxDB at {self.connection.url}{tries}: {trouble}")

    @cached_property
    def _api(self) -> Any:
        # Importing the library takes most of a second, which only commands that reach the server should pay.
        from influxdb_client import InfluxDBClient

        ca_file = self.connection.ca_file
        if ca_file and not ca_file.is_file():
            raise UserError(f"there is no file {ca_file}; correct ca_file under [influxdb]")
        api = InfluxDBClient(
            self.connection.url,
            timeout=self.connection.timeout * 1000 / SECOND,
            ssl_ca_cert=ca_file and str(ca_file),
        )
        if self._authorization:
            api.api_client.set_default_header("Authorization", self._authorization)
        # The library closes its connections when this object goes.
        self._library = api
        return api.api_client

    @cached_property
    def _authorization(self) -> str:
        if token := os.environ.get(self.connection.token_env, "").strip():
            if not (token.isascii() and token.isprintable()):
                raise UserError(f"{self.connection.token_env} holds characters that no token has; copy it in again")
            return f"Token {token}"
        if username := os.environ.get(self.connection.username_env):
            password = os.environ.get(self.connection.password_env, "")
            return "Basic " + base64.b64encode(os.fsencode(f"{username}:{password}")).decode()
        return ""

    def _quote(self, said: bytes | str) -> str:
        """The server's own words, shortened, and without the credentials that a proxy may have echoed."""
        text = said.decode(errors="replace") if isinstance(said, bytes) else said
        try:
            document = json.loads(text)
            text = str(document.get("message") or document["error"])
        except (ValueError, KeyError, AttributeError):
            pass
        for secret in (self._authorization.partition(" ")[2], os.environ.get(self.connection.password_env)):
            if secret:
                text = text.replace(secret, "***")
        return " ".join(text.split())[:400]

    def _describe(self, failure: HTTPError) -> str:
        if isinstance(failure, ReadTimeoutError):
            seconds = self.connection.timeout / SECOND
            return f"it was silent for {seconds:g} s. If it is only slow, raise timeout under [influxdb]."
        if isinstance(failure, ProtocolError):
            return "the connection broke and the answer was cut short"
        cause = getattr(failure.__cause__, "strerror", None) or "timed out"
        return f"it is unreachable ({cause}). See that it is running and that url under [influxdb] is right."

    def _explain(self, status: int, said: str, path: str, bucket: str | None) -> str:
        names = self.connection
        server = f"InfluxDB at {names.url}"
        if status == 0:
            return (
                f"no trusted TLS connection to {server} ({said}). For a private certificate authority, set ca_file "
                "under [influxdb]; for a server without TLS, begin url with http://."
            )
        if status == 401 and not self._authorization:
            return (
                f"{server} wants credentials. Set {names.token_env}, or {names.username_env} and {names.password_env}."
            )
        token = self._authorization.startswith("Token")
        credentials = f"the token in {names.token_env}" if token else f"the user in {names.username_env}"
        if status == 401:
            mend = "Set it to a current one." if token else f"Check it and {names.password_env}."
            return f"{server} refused {credentials} ({said}). {mend}"
        place = f"bucket {bucket!r}" if bucket else "this request"
        if status == 403 or "insufficient permissions" in said:
            return f"{server} does not allow {credentials} to use {place} ({said}). Grant it read and write access."
        if bucket and re.search("(database|retention policy|bucket).* not found|no dbrp", said):
            return (
                f"{server} has no bucket {bucket!r} that these credentials can see. "
                "`heat-rollups check` lists the buckets and offers to create those published to."
            )
        if path == "/ping" or 300 <= status < 400:
            return f"{self._not_influxdb()} It answered with status {status}: {said}"
        if path == "/write":
            mend = ""
            if "retention" in said:
                mend = " Lengthen the bucket's retention, or set publish_from under [influxdb] to a day within it."
            elif "conflict" in said:
                mend = " A field of that name holds another type there; publish to another measurement."
            return f"{server} did not take every point for {place}: {said}.{mend}"
        return f"{server} failed a query{f' on {place}' if bucket else ''}: {said}"

    def _not_influxdb(self) -> str:
        return f"{self.connection.url} does not answer like InfluxDB; correct url under [influxdb]."
