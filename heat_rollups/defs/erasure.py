"""This module takes a meter out of Dagster's history. Dagster cannot edit events, so it works on the tables."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sql
import yaml

from heat_rollups.config.cluster import postgres_url
from heat_rollups.errors import UserError
from heat_rollups.pipeline.operate.erasure.mentions import Mentions
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.erasing import vacuum

# By table, the column of JSON that may hold messages, errors, metadata and cursors.
_COLUMNS = {
    "event_logs": "event",
    "asset_keys": "last_materialization",
    "asset_check_executions": "evaluation_event",
    "job_ticks": "tick_body",
    "bulk_actions": "body",
    "jobs": "job_body",
    "instigators": "instigator_body",
}
_DEFAULT_FOLDERS = ("history", "schedules")  # where dagster.yaml names no storage
_TEMPLATE_LOGS = "NoOpComputeLogManager"


def erase_from_dagster(project: Project, mentions: Mentions) -> Iterator[str]:
    """Erase the meter from the project's Dagster instance, and yield a line for whatever is out of reach."""
    path = project.root / "dagster.yaml"
    settings = (yaml.safe_load(path.read_bytes()) if path.is_file() else None) or {}
    for url in _databases(project.root, settings.get("storage") or {}):
        _erase(url, mentions)
    if settings and (settings.get("compute_logs") or {}).get("class") != _TEMPLATE_LOGS:
        yield "the output of runs, which dagster.yaml has Dagster keep"
    yield "the history of any other Dagster instance that has run these assets"


def _databases(root: Path, storage: dict) -> list[sql.URL]:
    if "postgres" in storage:
        setting = (storage["postgres"] or {}).get("postgres_url")
        if not isinstance(setting, dict):
            raise UserError("Dagster's database cannot be found; in dagster.yaml, write postgres_url: {env: VARIABLE}")
        return [sql.make_url(postgres_url(setting["env"]))]
    base = (storage.get("sqlite") or {}).get("base_dir")
    folders = [root / folder for folder in ([base] if isinstance(base, str) else _DEFAULT_FOLDERS)]
    return [sql.URL.create("sqlite", database=str(file)) for folder in folders for file in folder.rglob("*.db")]


def _erase(url: sql.URL, mentions: Mentions) -> None:
    engine = sql.create_engine(url, poolclass=sql.NullPool)
    try:
        with engine.begin() as connection:
            tables = sorted(_COLUMNS.keys() & set(sql.inspect(connection).get_table_names()))
            for table in tables:
                _erase_column(connection, table, _COLUMNS[table], mentions)
    except sql.exc.DBAPIError as error:
        raise UserError(f"cannot erase from {url.render_as_string()}: {str(error.orig).strip()}") from error
    if tables:
        vacuum(url, tables)


def _erase_column(connection: sql.Connection, name: str, column: str, mentions: Mentions) -> None:
    table = sql.table(name, sql.column("id"), sql.column(column, sql.Text))
    spellings = {mentions.key}
    for _ in range(2):  # a cursor may be JSON within the JSON
        spellings |= {json.dumps(each, ensure_ascii=escaped)[1:-1] for each in spellings for escaped in (True, False)}
    may_name = sql.or_(*(table.c[column].contains(each, autoescape=True) for each in spellings))
    for row in connection.scalars(sql.select(table.c.id).where(may_name)).all():
        old = json.loads(connection.execute(sql.select(table.c[column]).where(table.c.id == row)).scalar_one())
        if (new := mentions.out_of_messages(mentions.out_of_records(_without_cursors(old, mentions)))) != old:
            connection.execute(table.update().where(table.c.id == row).values({column: json.dumps(new)}))


def _without_cursors(value: Any, mentions: Mentions, field: str = "") -> Any:
    """Return JSON without the cursors that name the meter. Each goes whole, since a sensor can start without one."""
    if isinstance(value, dict):
        return {name: _without_cursors(each, mentions, name) for name, each in value.items()}
    if field != "cursor" or not isinstance(value, str):
        return value
    text = value
    with suppress(ValueError):
        text = json.dumps(json.loads(value), ensure_ascii=False)
    return None if mentions.found_in(text) else value
