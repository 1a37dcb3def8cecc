import json

import numpy as np
import pytest

from heat_rollups.connectors.influxdb.responses import BrokenAnswerError, QueryError, decode_numbers


def chunk(key, rows, partial=False):
    series = {"name": "m", "tags": {"id": key, "other": ""}, "columns": ["time", "e"], "values": rows}
    result = {"statement_id": 0, "series": [series]} | ({"partial": True} if partial else {})
    return json.dumps({"results": [result]}, separators=(",", ":")).encode()


CHUNKS = [chunk("a", [[2**60 + 1, 5], [2, None]], partial=True), chunk("b", [[3, -1.5e-7]])]


@pytest.mark.parametrize("between", [b"\n", b"\r\n", b""])
def test_takes_every_versions_way_of_parting_chunks(between):
    answer = decode_numbers(between.join(CHUNKS) + between, 1)
    assert (answer.tags, answer.lengths) == ([{"id": "a"}, {"id": "b"}], [2, 1])
    assert answer.times.tolist() == [2**60 + 1, 2, 3]
    np.testing.assert_array_equal(answer.values[0], [5, np.nan, -1.5e-7])


def test_an_answer_cut_at_any_byte_is_refused():
    body = b"\n".join(CHUNKS)
    for length in range(len(body)):
        with pytest.raises(BrokenAnswerError):
            decode_numbers(body[:length], 1)


@pytest.mark.parametrize("ending", [b'{"results":[{"statement_id":0,"error":"timeout"}]}', b'{"error":"timeout"}'])
def test_an_error_after_the_rows_is_raised(ending):
    with pytest.raises(QueryError, match="timeout"):
        decode_numbers(b"\n".join([*CHUNKS, ending]), 1)


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"{}", b"[]", chunk("a", [[1, 2, 3]])])
def test_something_else_is_refused(body):
    with pytest.raises(BrokenAnswerError):
        decode_numbers(body, 1)
