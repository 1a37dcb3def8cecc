from itertools import product

import numpy as np
import pyarrow as pa

from heat_rollups.core.arrays.hashing import RowHasher


def row_hashes(columns):
    table = pa.table(columns)
    return RowHasher().stretches(table, np.arange(table.num_rows + 1))


def test_a_rows_hash_does_not_depend_on_the_columns_and_gaps_of_other_rows():
    together = row_hashes({"time": [1, 2], "flag": [True, None], "text": [None, "x"], "number": [np.nan, 0.0]})
    assert together == row_hashes({"time": [1], "flag": [True]}) + row_hashes(
        {"number": [0.0], "text": ["x"], "time": [2]}
    )


def test_rows_that_differ_in_a_value_a_sign_or_a_column_have_different_hashes():
    numbers = [np.nan, 0.0, 1.0, -1.0, 2.0, -2.0]
    rows = list(product(numbers, numbers, numbers, [None, 0, 1, -1], [None, False, True], [None, "", "x"]))
    assert len(set(row_hashes(dict(zip("abcdef", zip(*rows, strict=True), strict=True))))) == len(rows)


def test_hashes_do_not_depend_on_the_pieces_that_threads_take(monkeypatch):
    table = pa.concat_tables(pa.table({"time": np.arange(first, first + 7)}) for first in range(0, 28, 7))
    edges = np.array([1, 1, 5, 12, 27])
    in_one_piece = RowHasher().stretches(table, edges), RowHasher().whole(table)
    monkeypatch.setattr("heat_rollups.core.arrays.hashing._PIECE_ROWS", 5)
    assert (RowHasher().stretches(table, edges), RowHasher().whole(table)) == in_one_piece
