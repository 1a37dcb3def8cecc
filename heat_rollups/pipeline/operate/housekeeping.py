"""The daily chores: searching the sources for old changes, and removing files that nothing uses."""

from heat_rollups.core.time.spans import DAY, HOUR, Span
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.pull import sweep
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.store.compaction import compact
from heat_rollups.store.notes import Note

# Longer than any reader holds on to an old manifest, and than any writer takes from its first file to its commit.
GRACE = 6 * HOUR
_COMPACTED_AFTER = 2 * DAY


class Swept(Note):
    """When a source was last searched back to `lookback`, kept under the raw step's name."""

    kind = "swept"
    at: int


class Garbage(Note):
    """The files that nothing used at the last look."""

    kind = "garbage"
    at: int = 0
    unused: tuple[str, ...] = ()


def sweep_history(raw: RawStep) -> list[Span]:
    """Mark the hours that have changed at the source, back to `lookback`."""
    now = raw.project.clock()
    changed = sweep(raw, Span(now - raw.lookback(), now))
    raw.project.store.keep(Swept(at=now), raw.name)
    return changed


def needs_sweep(raw: RawStep) -> bool:
    swept = raw.project.store.get(Swept, raw.name)
    return swept is None or raw.project.clock() - swept.at >= DAY


def collect_garbage(project: Pipeline) -> int:
    """Join small files; delete those that were unused at the last look, a grace period or more ago, and still are."""
    store, now = project.store, project.clock()
    last_look = store.get(Garbage) or Garbage()
    if now - last_look.at < GRACE:
        return 0
    compact(store, now - _COMPACTED_AFTER)
    unused = store.files.names() - store.files_in_use()
    expired = unused.intersection(last_look.unused)
    for name in expired:
        store.files.delete(name)
    store.keep(Garbage(at=now, unused=tuple(sorted(unused - expired))))
    return len(expired)
