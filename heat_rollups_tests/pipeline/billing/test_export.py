from unittest.mock import patch

import pandas as pd
import pyarrow.parquet as pq
import pytest

from heat_rollups.connectors.files.write import write_pieces
from heat_rollups.core.time.spans import Span
from heat_rollups.pipeline.engine.build import build
from heat_rollups.pipeline.export import export, export_pieces
from heat_rollups_tests.billing import START, hours, steady
from heat_rollups_tests.projects import HEAT, at, deliver, make_project

PIECE_ROWS = "heat_rollups.pipeline.engine.stored.PIECE_ROWS"
FILE_ROWS = "heat_rollups.store.edit.FILE_ROWS"  # a piece ends where a file does


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Three months, a meter that starts in the second, and one that is swapped."""
    project = make_project(tmp_path_factory.mktemp("export"), start=START)
    swapped = steady("a", hours(last="2026-03-03"), rate=2.13, jumps=[("2026-02-10T10:00", 400_000)])
    with patch(FILE_ROWS, 24):
        deliver(project, swapped, steady("b", hours("2026-02-20", "2026-03-03")))
    return project


@pytest.mark.parametrize("keys", [[], ["b"]])
@pytest.mark.parametrize("what", ["hourly", "daily", "monthly", "events"])
def test_small_pieces_give_the_same_rows(project, monkeypatch, what, keys):
    options = {"keys": keys} | ({} if what == "events" else {"unit": "GJ", "decimals": 2})
    whole = export(project, what, **options).to_pandas()
    monkeypatch.setattr(PIECE_ROWS, 50 if what in ("hourly", "events") else 3)
    pd.testing.assert_frame_equal(export(project, what, **options).to_pandas(), whole)


def test_a_piece_is_read_only_when_it_is_asked_for(project, monkeypatch):
    monkeypatch.setattr(PIECE_ROWS, 6)
    read, asked = project.store.read, []
    monkeypatch.setattr(project.store, "read", lambda chosen, *columns: asked.extend(chosen) or read(chosen, *columns))
    assert len(next(iter(export_pieces(project, "hourly")))) == 24
    asked = [hour for hour in asked if hour.step == "substation_scan"]
    assert len(asked) == 25  # and the hour after them


@pytest.mark.parametrize(("rebuilt", "counts"), [("2026-01-28", [24, None]), ("2026-01-29", [None, 24])])
def test_days_built_with_other_columns_share_one_file(tmp_path, monkeypatch, rebuilt, counts):
    deliver(make_project(tmp_path, start=START), steady("a"))
    project = make_project(tmp_path, HEAT.replace("sample_count", "samples"), start=START)
    for tier in ("hourly", "daily"):
        build(project.graph.steps[f"substation_{tier}"], Span(at(rebuilt), at(f"{rebuilt}T23:30")), force=True)
    monkeypatch.setattr(PIECE_ROWS, 1)
    write_pieces(export_pieces(project, "daily"), tmp_path / "days.parquet")
    samples = pq.read_table(tmp_path / "days.parquet")["samples"]
    assert (samples[:2].to_pylist(), samples.type) == (counts, "int64")
