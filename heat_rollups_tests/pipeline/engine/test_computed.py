from heat_rollups.core.time.spans import Span
from heat_rollups_tests.projects import at, make_project


def test_an_affordable_span_is_not_cut_however_long_it_is(tmp_path):
    """A metric's replay takes its batches' edges from here, and a cut by the clock can fall inside a local day."""
    daily = make_project(tmp_path, timezone="Europe/Copenhagen").graph.steps["substation_daily"]
    span = Span(at("2026-01-05T00:00+01:00"), at("2026-11-01T00:00+01:00"))
    assert daily.affordable_end(span) == span.end
