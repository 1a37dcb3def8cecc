"""The farm template with its simulated fleets."""

from datetime import date

from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.project.scaffold import write_project
from heat_rollups_tests.projects import Clock


def make_farm(folder, now, *edits, more=""):
    """It starts on 5 January 2026, UTC. Each edit is an (old, new) pair of texts in its configuration."""
    write_project(folder, timezone="UTC", template="farm", start=date(2026, 1, 5), simulated=True)
    path = folder / "heat_rollups.toml"
    text = path.read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    path.write_text(text + more)
    return Pipeline.open(folder, Clock(now))
