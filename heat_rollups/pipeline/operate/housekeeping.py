"""This module searches the sources for changes, joins small files, and removes the files that nothing uses."""

from collections.abc import Iterator

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE, Span, join_spans
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.build import prepare
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.late import drop_old_changes
from heat_rollups.pipeline.intake.pull import sweep
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.operate.mishaps import end_mishap, note_mishap, run_incident
from heat_rollups.store.compaction import compact
from heat_rollups.store.notes import Note

# Longer than any reader holds on to an old manifest, and than any writer takes from its first file to its commit.
GRACE = 6 * HOUR
_COMPACTED_AFTER = 2 * DAY
RECENT = 3 * HOUR
PATROLLED = 2 * DAY
ROUND = 10 * MINUTE
_SOURCE_PATIENCE = MINUTE  # a server that restarts is no problem


class Swept(Note):
    """This note says when a source was last searched back to `lookback`, and is kept under the raw step's name."""

    kind = "swept"
    at: int


class Garbage(Note):
    """This note lists the files that nothing used at the last garbage collection."""

    kind = "garbage"
    at: int = 0
    unused: tuple[str, ...] = ()


class Patrol:
    """A patrol looks for changes at a source: in the last hours at each look, and in the last two days each round."""

    def __init__(self, raw: RawStep) -> None:
        self._raw = raw
        self._looked_at = raw.project.clock()

    def look(self) -> None:
        raw, now = self._raw, self._raw.project.clock()
        prepare([raw])
        for span in join_spans([Span(now - RECENT, now), *self._due_hours(now)]):
            sweep(raw, span)
        self._looked_at = now
        end_mishap(raw.project, run_incident(raw.name))

    def note_failure(self, error: UserError) -> None:
        project, name = self._raw.project, self._raw.name
        title = f"The source of {name} cannot be read"
        note_mishap(project, run_incident(name), title, str(error), patience=_SOURCE_PATIENCE, of_source=True)

    def _due_hours(self, now: int) -> Iterator[Span]:
        """Yield the hours whose turn has come. Each has its own moment in the round, which spreads the work evenly."""
        reach, hours = min(self._raw.config.lookback or PATROLLED, PATROLLED), PATROLLED // HOUR
        for start in self._raw.project.calendar.edges("hour", Span(now - reach, now))[:-1].tolist():
            moment = start // HOUR % hours * ROUND // hours
            if (now - moment) // ROUND > (self._looked_at - moment) // ROUND:
                yield Span(start, start + HOUR)


def sweep_history(raw: RawStep) -> list[Span]:
    """Mark the hours that have changed at the source, back to `lookback`."""
    now = raw.project.clock()
    changed = sweep(raw, Span(now - raw.lookback(), now))
    raw.project.store.keep(Swept(at=now), raw.name)
    end_mishap(raw.project, run_incident(raw.name))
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
    store.change(lambda edit: drop_old_changes(edit, now))
    compact(store, now - _COMPACTED_AFTER)
    unused = store.files.names() - store.files_in_use()
    expired = unused.intersection(last_look.unused)
    for name in expired:
        store.files.delete(name)
    store.keep(Garbage(at=now, unused=tuple(sorted(unused - expired))))
    return len(expired)
