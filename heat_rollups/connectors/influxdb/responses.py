"""Decoding InfluxQL's chunked JSON. An answer that is not whole raises; it never passes as a short one."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

_ROWS_OPEN = b'"values":[['
_BLANK = re.compile(r"\s*")


class BrokenAnswerError(Exception):
    """The answer stopped early or is not InfluxQL's JSON. Asking again may help."""


class QueryError(Exception):
    """The server reported an error inside an answer with status 200."""


class SeriesChunk(NamedTuple):
    """This is one chunk of one series in an answer. `tags` leaves out the tags that the series does not have."""

    tags: dict[str, str]
    columns: list[str]
    rows: list[list[Any]]


class Numbers(NamedTuple):
    """These are all rows of an answer. Chunk `i` has `tags[i]` and the next `lengths[i]` rows. NaN is no value."""

    tags: list[dict[str, str]]
    lengths: list[int]
    times: np.ndarray
    values: list[np.ndarray]


def join_numbers(answers: list[Numbers]) -> Numbers:
    """Join the rows of one or more answers to the same columns, end to end."""
    if len(answers) == 1:
        return answers[0]
    return Numbers(
        [tags for answer in answers for tags in answer.tags],
        [length for answer in answers for length in answer.lengths],
        np.concatenate([answer.times for answer in answers]),
        [np.concatenate(parts) for parts in zip(*(answer.values for answer in answers), strict=True)],
    )


def decode_series(body: bytes) -> list[SeriesChunk]:
    found: list[SeriesChunk] = []
    finished = False
    for document in _documents(body):
        if not isinstance(document, dict) or not ("results" in document or "error" in document):
            raise BrokenAnswerError("the answer is not InfluxDB's")
        for result in document.get("results") or [document]:
            if "error" in result:
                raise QueryError(result["error"])
            chunks = result.get("series") or []
            finished = not (result.get("partial") or (chunks and chunks[-1].get("partial")))
            for chunk in chunks:
                tags = {name: value for name, value in (chunk.get("tags") or {}).items() if value}
                found.append(SeriesChunk(tags, chunk["columns"], chunk.get("values") or []))
    if not finished:
        raise BrokenAnswerError("the answer was cut short")
    return found


def _documents(body: bytes) -> Iterator[Any]:
    """Yield the JSON documents of a chunked answer. Versions differ in what they put between them, if anything."""
    decoder = json.JSONDecoder()
    try:
        text = body.decode().strip()
        position = 0
        while position < len(text):
            document, position = decoder.raw_decode(text, position)
            position = _BLANK.match(text, position).end()  # type: ignore[union-attr]
            yield document
    except UnicodeDecodeError:
        raise BrokenAnswerError("the answer was cut short or is not UTF-8") from None
    except ValueError:
        raise BrokenAnswerError("the answer was cut short or is not JSON") from None


def decode_numbers(body: bytes, width: int) -> Numbers:
    """Decode rows of a time and `width` values. Booleans become 1 and 0, and text that is no number becomes NaN."""
    envelope, blocks = _lift_rows(body)
    if blocks and not any(b'"' in block or b"t" in block or b"f" in block for block in blocks):
        # Rows of plain numbers are CSV but for their brackets, and Arrow parses those without a Python object each.
        tags = [series.tags for series in decode_series(envelope) if series.rows]
        lines = [block.replace(b"],[", b"\n") for block in blocks]
        # Each line break stands in for three bytes.
        lengths = [(len(block) - len(text)) // 2 + 1 for block, text in zip(blocks, lines, strict=True)]
        times, *values = _parse_lines(b"\n".join(lines), width)
        return Numbers(tags, lengths, times, values)
    chunks = [series for series in decode_series(body) if series.rows]
    rows = [row for series in chunks for row in series.rows]
    return Numbers(
        [series.tags for series in chunks],
        [len(series.rows) for series in chunks],
        np.array([row[0] for row in rows], np.int64),
        [np.array([_number(row[column + 1]) for row in rows], np.float64) for column in range(width)],
    )


def _lift_rows(body: bytes) -> tuple[bytes, list[bytes]]:
    """Return the answer with one empty row for each chunk's rows, and the text that was taken out."""
    kept, blocks, position = [], [], 0
    while (start := body.find(_ROWS_OPEN, position)) >= 0:
        start += len(_ROWS_OPEN)
        # Numbers hold no brace, and a search for one byte is many times faster than a search for two.
        end = body.rfind(b"]]", start, max(start, body.find(b"}", start)))
        if end < 0:
            return body, []
        kept.append(body[position:start])
        blocks.append(body[start:end])
        position = end
    return b"".join([*kept, body[position:]]), blocks


def _parse_lines(lines: bytes, width: int) -> list[np.ndarray]:
    types = {"time": pa.int64()} | {str(column): pa.float64() for column in range(width)}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(lines),
            pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False),
            convert_options=pyarrow.csv.ConvertOptions(column_types=types, null_values=["null"]),
        )
    except pa.ArrowInvalid:
        raise BrokenAnswerError("the answer's rows are not those asked for") from None
    return [column.to_numpy() for column in table.columns]


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return np.nan
