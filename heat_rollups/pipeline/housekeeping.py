"""Removing files that no partition uses any more."""

from heat_rollups.core.spans import HOUR
from heat_rollups.pipeline.project import Project

# Longer than any reader holds on to an old manifest, and than any writer takes from its first file to its commit.
GRACE = 6 * HOUR
_NOTE = "garbage"


def collect_garbage(project: Project) -> int:
    """Delete the files that were unused at the last look, a grace period or more ago, and still are."""
    store, now = project.store, project.clock()
    last_look = store.note(_NOTE, {"at": 0, "unused": []})
    if now - last_look["at"] < GRACE:
        return 0
    unused = store.files.names() - store.files_in_use()
    expired = unused.intersection(last_look["unused"])
    for name in expired:
        store.files.delete(name)
    store.set_note(_NOTE, {"at": now, "unused": sorted(unused - expired)})
    return len(expired)
