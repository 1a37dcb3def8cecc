import threading

import pytest

from heat_rollups.defs.automation import patience
from heat_rollups_tests.defs.ticking import pulled
from heat_rollups_tests.projects import build_all
from heat_rollups_tests.serving import wait_for


@pytest.mark.parametrize("sensor", ["substation_raw_repair", "substation_freshness"])
def test_a_tick_ends_while_its_source_hangs_and_asks_only_once(tmp_path, instance, monkeypatch, sensor):
    project, source, site = pulled(tmp_path, instance, "2026-01-05T03:10")
    build_all(project, patient=True)
    answering, asked, within = threading.Event(), [], source._within

    def hang(span):
        asked.append(span)
        answering.wait(60)
        return within(span)

    source._within = hang
    monkeypatch.setattr(patience, "PATIENCE_S", 0.2)
    assert "has not answered within" in site.sense(sensor).skip_message
    wait_for(lambda: asked, "the request")
    assert "has still not answered" in site.sense(sensor).skip_message
    assert len(asked) == 1
    answering.set()
    wait_for(lambda: "answered" not in (site.sense(sensor).skip_message or ""), "a tick that reaches the source")
