"""This module sends requests to one server, and tries again where that may help. Threads may share a client."""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from heat_rollups.config.influxdb import InfluxConnection
from heat_rollups.connectors.influxdb.failures import (
    PassingError,
    RefusedError,
    TooManyFilesError,
    authorization,
    lost_connection,
    not_influxdb,
    quote,
    refusal,
)
from heat_rollups.connectors.influxdb.responses import (
    BrokenAnswerError,
    Numbers,
    QueryError,
    SeriesChunk,
    decode_numbers,
    decode_series,
)
from heat_rollups.connectors.influxdb.syntax import identifier
from heat_rollups.core.time.spans import SECOND, Span
from heat_rollups.errors import UserError

Answer = TypeVar("Answer")

LINES_PER_WRITE = 5_000
_BACK_OFF = wait_exponential(multiplier=0.5, max=30)
_LONGEST_ASKED_PAUSE_SECONDS = 330  # InfluxDB Cloud renews its quotas every five minutes


class Product(NamedTuple):
    """A product is the version and build that a server reports."""

    version: str
    build: str

    @property
    def hosted(self) -> bool:
        return self.build.lower().startswith("cloud") or not self.version

    @property
    def release(self) -> tuple[int, int]:
        """Return the major and minor version. Hosted servers give none, and offer the API of an early 2."""
        number = None if self.hosted else re.match(r"([123])\.(\d*)", self.version)
        return (int(number[1]), int(number[2] or 0)) if number else (2, 0)

    def __str__(self) -> str:
        return "InfluxDB Cloud" if self.hosted else f"InfluxDB {self.version}"


class InfluxClient:
    """A client talks to one server. It connects, and reads the environment, on first use."""

    def __init__(self, connection: InfluxConnection) -> None:
        self.connection = connection

    @cached_property
    def product(self) -> Product:
        def read(response: BaseHTTPResponse) -> Product:
            headers = response.headers
            if response.data and "X-Influxdb-Version" not in headers:
                raise UserError(not_influxdb(self.connection))
            return Product(headers.get("X-Influxdb-Version", "").lstrip("v"), headers.get("X-Influxdb-Build", ""))

        return self._request("GET", "/ping", read)

    @property
    def version(self) -> str:
        return self.product.version

    @property
    def major(self) -> int:
        return self.product.release[0]

    def locate(self, bucket: str) -> dict[str, str]:
        """Return the database (`db`) and retention policy (`rp`) by which InfluxQL knows a bucket."""
        database, _, policy = bucket.partition("/")
        return {"db": database, "rp": policy} if policy and self.major < 3 else {"db": bucket}

    def path(self, bucket: str, measurement: str) -> str:
        """Return the name that follows FROM. It has the policy, which early 1.x ignores if given beside the query."""
        policy = self.locate(bucket).get("rp")
        return f"{identifier(policy)}.{identifier(measurement)}" if policy else identifier(measurement)

    def query(self, bucket: str | None, statement: str) -> list[SeriesChunk]:
        return self.query_with(bucket, statement, decode_series)

    def execute(self, bucket: str, statement: str) -> None:
        """Run a statement without a result, to which 2.x answers with nothing at all."""
        self.query_with(bucket, statement, lambda body: body and decode_series(body))

    def query_numbers(self, bucket: str, statement: str, width: int) -> Numbers:
        return self.query_with(bucket, statement, lambda body: decode_numbers(body, width))

    def query_with(self, bucket: str | None, statement: str, decode: Callable[[bytes], Answer]) -> Answer:
        # Without chunks, 1.x may cut an answer off at its row limit. With them, 3.x sends nothing at all for no
        # rows, which cannot be told from an answer that was lost.
        chunked = "false" if self.major == 3 else "true"
        return self._request(
            "POST",
            "/query",
            lambda response: decode(response.data),
            bucket,
            {"chunked": chunked, "epoch": "ns"},
            "application/x-www-form-urlencoded",
            post_params=[("q", statement)],
        )

    def write(self, bucket: str, lines: Sequence[str]) -> None:
        """Write the lines, and return once the server has them all. After a failure, some may have been written."""
        for start in range(0, len(lines), LINES_PER_WRITE):
            self._write_batch(bucket, lines[start : start + LINES_PER_WRITE])

    def require_write_access(self, bucket: str) -> None:
        """Raise unless the credentials may write. The test is an empty write, whose credentials are checked first."""
        try:
            self._write_batch(bucket, [""] * 2)
        except RefusedError as refused:
            if refused.status != 400:
                raise

    def _write_batch(self, bucket: str, lines: Sequence[str]) -> None:
        def confirm(response: BaseHTTPResponse) -> None:
            # A proxy's sign-in page also comes with a status of success.
            if response.data:
                raise UserError(not_influxdb(self.connection))

        body = "\n".join(lines).encode()
        try:
            self._request("POST", "/write", confirm, bucket, {}, "text/plain; charset=utf-8", body=body)
        except RefusedError as refused:
            if refused.status != 413 or len(lines) == 1:
                raise
            self._write_batch(bucket, lines[: len(lines) // 2])
            self._write_batch(bucket, lines[len(lines) // 2 :])

    def call(self, method: str, path: str, parameters: dict[str, str] | None = None, body: Any = None) -> Any:
        """Send a request to the JSON API of 2.x or 3.x, and return its answer."""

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
        request = {
            "query_params": [*(parameters or {}).items(), *(self.locate(bucket) if bucket else {}).items()],
            "header_params": {"Content-Type": content_type, "Accept": "application/json"},
        }
        attempts = self.connection.retries + 1
        retrying = Retrying(
            sleep=time.sleep,
            stop=stop_after_attempt(attempts),
            wait=_pause,
            retry=retry_if_exception_type(PassingError),
            reraise=True,
        )
        try:
            return retrying(self._try_once, method, path, read, bucket, request | content)
        except PassingError as trouble:
            tries = "" if attempts == 1 else f" in {attempts} tries"
            raise UserError(f"no answer in full from InfluxDB at {self.connection.url}{tries}: {trouble}") from None

    def _try_once(
        self,
        method: str,
        path: str,
        read: Callable[[BaseHTTPResponse], Answer],
        bucket: str | None,
        request: dict[str, Any],
    ) -> Answer:
        from influxdb_client.rest import ApiException

        try:
            return read(
                self._api.call_api(path, method, _preload_content=False, _return_http_data_only=True, **request)
            )
        except ApiException as failure:
            status, said = failure.status, failure.body or failure.reason
            if status != 429 and status < 500:
                raise refusal(self.connection, status, said, path, bucket) from None
            asked = failure.headers.get("Retry-After", "")
            trouble = f"it answered with status {status}: {quote(self.connection, said)}"
            raise PassingError(trouble, int(asked) if asked.isdecimal() else 0) from None
        except QueryError as failure:
            raise refusal(self.connection, 200, str(failure), path, bucket) from None
        except BrokenAnswerError as failure:
            raise PassingError(str(failure)) from None
        except HTTPError as failure:
            raise lost_connection(self.connection, failure) from None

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
        if credentials := authorization(self.connection):
            api.api_client.set_default_header("Authorization", credentials)
        # The library closes its connections when this object goes.
        self._library = api
        return api.api_client


def _pause(state: RetryCallState) -> float:
    trouble = state.outcome and state.outcome.exception()
    assert isinstance(trouble, PassingError)
    return max(_BACK_OFF(state), min(trouble.pause, _LONGEST_ASKED_PAUSE_SECONDS))


def in_pieces(span: Span, ask: Callable[[Span], Answer], *, backwards: bool = False) -> Iterator[Answer]:
    """Yield the answer for `span`. Where the server would have to read too many files, ask for each half in turn."""
    pieces = [span]
    while pieces:
        piece = pieces.pop()
        try:
            yield ask(piece)
        except TooManyFilesError:
            if piece.end - piece.start <= SECOND:
                raise
            middle = (piece.start + piece.end) // 2
            halves = [Span(piece.start, middle), Span(middle, piece.end)]
            pieces += halves if backwards else halves[::-1]
