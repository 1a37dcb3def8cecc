"""Making Dagster's event log on SQLite quicker to write."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import dagster as dg


@contextmanager
def events_kept_open(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Dagster connects afresh for each event, and whenever a file's last connection closes, SQLite rewrites the file.

    So this holds an idle connection to the run's file and to the index. Each event is still synced as it is stored.
    """
    with ExitStack() as connections:
        if path_of := getattr(instance.event_log_storage, "path_for_shard", None):
            instance.get_records_for_run(run_id, limit=1)  # has Dagster create the run's file
            for shard in ("index", run_id):
                idle = sqlite3.connect(path_of(shard), timeout=60, check_same_thread=False)
                connections.enter_context(closing(idle)).execute("PRAGMA schema_version").fetchall()
        yield
