"""The daily chores: searching the sources for old changes, and removing files that nothing uses."""

from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.pull import sweep
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.store.compaction import compact

# Longer than any reader holds on to an old manifest, and than any writer takes from its first file to its commit.
GRACE = 6 * HOUR
_SETTLED = 2 * DAY
_NOTE = "garbage"


def sweep_history(raw: RawStep) -> list[Span]:
    """Mark the hours that have changed at the source, back to `lookback`."""
    now = raw.project.clock()
    changed = sweep(raw, Span(now - raw.lookback(), now))
    raw.project.store.set_note(f"swept/{raw.name}", now)
    return changed


def needs_sweep(raw: RawStep) -> bool:
    return raw.pulled and raw.project.clock() - raw.project.store.note(f"swept/{raw.name}", 0) >= DAY


def collect_garbage(project: Pipeline) -> int:
    """Join small files; delete those that were unused at the last look, a grace period or more ago, and still are."""
    store, now = project.store, project.clock()
    last_look = store.note(_NOTE, {"at": 0, "unused": []})
    if now - last_look["at"] < GRACE:
        return 0
    compact(store, now - _SETTLED)
    unused = store.files.names() - store.files_in_use()
    expired = unused.intersection(last_look["unused"])
    for name in expired:
        store.files.delete(name)
    store.set_note(_NOTE, {"at": now, "unused": sorted(unused - expired)})
    return len(expired)
