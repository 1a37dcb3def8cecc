"""This module looks up checks in Dagster's event log, and on SQLite keeps open and deletes the file of each run."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import dagster as dg

NO_RUN = ""  # the run id of events that have none
_RUN_FILES = "????????-????-????-????-????????????.db"


def stored_form(class_name: str, **fields: Any) -> str:
    """Serialise a record of a class that Dagster does not export, in the stored form that it goes on reading."""
    packed = {name: json.loads(dg.serialize_value(value)) for name, value in fields.items()}
    return json.dumps({"__class__": class_name, **packed})


def as_target(record: dg.EventLogRecord) -> Any:
    """Return the object by which a check's evaluation names the materialization that it is about."""
    fields = {"storage_id": record.storage_id, "run_id": record.run_id, "timestamp": record.timestamp}
    return dg.deserialize_value(stored_form("AssetCheckEvaluationTargetMaterializationData", **fields))


def latest_target(instance: dg.DagsterInstance, asset: dg.AssetKey) -> Any:
    return next(map(as_target, instance.fetch_materializations(asset, limit=1).records), None)


def latest_evaluation(
    instance: dg.DagsterInstance, check: dg.AssetCheckKey
) -> tuple[dg.AssetCheckEvaluation | None, float]:
    """Return a check's latest evaluation and its time, or (None, 0) if there is none or a newer one is under way."""
    record = instance.get_latest_asset_check_evaluation_record(check)
    evaluation = record.event.get_dagster_event().event_specific_data if record and record.event else None
    if record and isinstance(evaluation, dg.AssetCheckEvaluation):
        return evaluation, record.create_timestamp
    return None, 0


@contextmanager
def events_kept_open(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Hold idle SQLite connections to the run's file and to the index, so that events are stored faster.

    Dagster connects anew for each event, and SQLite rewrites a file as its last connection closes. Events still sync.
    """
    with ExitStack() as connections:
        if path_of := getattr(instance.event_log_storage, "path_for_shard", None):
            instance.get_records_for_run(run_id, limit=1)  # has Dagster create the run's file
            for shard in ("index", run_id):
                idle = sqlite3.connect(path_of(shard), timeout=60, check_same_thread=False)
                connections.enter_context(closing(idle)).execute("PRAGMA schema_version").fetchall()
        yield


def delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """Delete a run together with its SQLite file, which Dagster would only empty."""
    instance.delete_run(run_id)
    if path_of := getattr(instance.event_log_storage, "path_for_shard", None):
        _delete_database(Path(path_of(run_id)))


def delete_files_of_deleted_runs(instance: dg.DagsterInstance, project_folder: Path) -> None:
    """Delete the files of runs deleted in the UI. Their owner is unknown, so only the project's folder is tidied."""
    path_of = getattr(instance.event_log_storage, "path_for_shard", None)
    if path_of and (folder := Path(path_of("index")).resolve().parent).is_relative_to(project_folder):
        files = list(folder.glob(_RUN_FILES))  # first, since a run is recorded before it has a file
        kept = set(instance.get_run_ids())
        for file in (file for file in files if file.stem not in kept):
            _delete_database(file)


def _delete_database(file: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        file.with_name(file.name + suffix).unlink(missing_ok=True)
