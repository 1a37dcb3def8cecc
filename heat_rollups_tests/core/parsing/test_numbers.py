from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from heat_rollups.core.parsing import parse_numbers
from heat_rollups.core.parsing.numbers import DecimalClues, write_unambiguously
from heat_rollups.errors import UserError


@pytest.mark.parametrize(
    ("text", "number"),
    [
        (" 12.5 ", 12.5),
        ("12,5", 12.5),
        ("0,125", 0.125),
        ("1234,567", 1234.567),
        ("1.234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("1.234.567", 1234567),
        ("1\u202f234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("12,34,567.5", 1234567.5),
        ("6.325e+01", 63.25),
        ("6,325E+01", 63.25),
        ("+.5", 0.5),
        ("−3", -3),
        ("(3.5)", -3.5),
        ("3,5-", -3.5),
        ("１２", 12),
        ('="12"', 12),
    ],
)
def test_spellings_of_a_number(text, number):
    assert parse_numbers(pa.array([text])).tolist() == [number]


@pytest.mark.parametrize("text", [None, "", "unavailable", "inf", "1e999", "12 kWh", "1.2.3", "12 34", "-", "10²"])
def test_anything_else_is_nan(text):
    assert_array_equal(parse_numbers(pa.array([text, "1"])), [np.nan, 1])


@pytest.mark.parametrize(("other", "expected"), [("2,5", 1234), ("1.234.567", 1234), ("2.5", 1.234), ("2", 1.234)])
def test_the_rest_of_the_column_settles_a_doubtful_mark(other, expected):
    assert parse_numbers(pa.array(["1.234", other]))[0] == expected


@pytest.mark.parametrize(
    ("text", "clues", "expected"),
    [
        ("381,000", DecimalClues(","), 381),
        ("381.000", DecimalClues(",", seen=","), 381000),
        ("381,000", DecimalClues(".", seen="."), 381000),
    ],
)
def test_then_the_file_does(text, clues, expected):
    assert parse_numbers(pa.array([text]), clues=clues)[0] == expected


@pytest.mark.parametrize(
    ("texts", "clues"),
    [
        (["1,234"], DecimalClues(".")),
        (["1.234"], DecimalClues(",")),
        (["1,234"], DecimalClues(",", seen=".")),
        (["1,234", "1.5", "1,5"], DecimalClues(".")),
    ],
)
def test_otherwise_the_flag_is_named_and_settles_it(texts, clues):
    with pytest.raises(UserError, match="--decimal"):
        parse_numbers(pa.array(texts), clues=clues)
    assert {parse_numbers(pa.array(texts), mark, clues)[0] for mark in ".,"} == {1.234, 1234}


def test_typed_columns_pass_through():
    assert_array_equal(parse_numbers(pa.chunked_array([[1.5, None], [np.inf]])), [1.5, np.nan, np.nan])
    assert_array_equal(parse_numbers(pa.array([Decimal("1.234")]), ","), [1.234])
    assert_array_equal(parse_numbers(pa.array([7, None]).dictionary_encode()), [7, np.nan])


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(-(10**8), 10**8), min_size=1), st.sampled_from(".,"))
def test_unambiguous_text_reads_back_under_either_mark(thousandths, mark):
    numbers = np.array(thousandths) / 1000
    assert_array_equal(parse_numbers(write_unambiguously(pa.array(numbers)), mark), numbers)
