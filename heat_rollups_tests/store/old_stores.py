"""Opening the projects in releases/, which its README describes."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sql

from heat_rollups.config.project import load_config

RELEASES = Path(__file__).parent / "releases"


def old_project(folder, format, store_table=""):
    """With a `[store]` table, the manifest is moved to the PostgreSQL database that the table names."""
    shutil.copytree(RELEASES / f"format_{format}", folder)
    manifest = folder / "data" / "manifest.sqlite"
    with closing(sqlite3.connect(manifest)) as connection:
        connection.executescript("PRAGMA journal_mode=WAL;" + (folder / "manifest.sql").read_text())
    if store_table:
        with (folder / "heat_rollups.toml").open("a") as config:
            config.write(store_table)
        _move_manifest(manifest, load_config(folder).store.manifest_url())
    return folder


def _move_manifest(manifest, url):
    source, target, schema = sql.create_engine(f"sqlite:///{manifest}"), sql.create_engine(url), sql.MetaData()
    schema.reflect(source)
    with source.connect() as old, target.begin() as new:
        for table in schema.tables.values():
            table.indexes -= {index for index in table.indexes if len(index.columns) > 1}  # SQLite's own conditions
            table.create(new)
            new.execute(table.insert(), [dict(row) for row in old.execute(table.select()).mappings()])
        new.exec_driver_sql("CREATE TABLE heat_rollups_pairing AS SELECT 'one'::text AS id")
    for engine in (source, target):
        engine.dispose()
    manifest.with_name("store.id").write_text("one")
    manifest.unlink()
