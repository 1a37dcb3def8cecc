"""The manifest is the SQL database that says which rows of which file are each partition's current ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError

from heat_rollups.core.time.spans import Span
from heat_rollups.errors import UserError
from heat_rollups.store.upgrade import EARLIER_NAMES, upgrade

FORMAT = 4
_WAIT_FOR_WRITER_S = 300
_SQLITE: dict[str, Any] = {"connect_args": {"timeout": _WAIT_FOR_WRITER_S}}
_POSTGRES: dict[str, Any] = {
    "connect_args": {"connect_timeout": 30, "keepalives_idle": 60, "keepalives_interval": 10},
    "executemany_mode": "values_plus_batch",
    "pool_pre_ping": True,
}


class Stale(StrEnum):
    INPUT = "its input changed"
    CARRY = "an earlier partition changed"
    SOURCE = "the source changed"
    CORRUPT = "its file is corrupt"
    SETTINGS = "what it is made from was rebuilt under other settings"
    RULES = "what it is made from was rebuilt under new rules"


# These two replace a lesser reason and are passed on from step to step, so that a restatement can name its cause.
OUTWEIGHS = {
    Stale.RULES: (Stale.SETTINGS, Stale.INPUT, Stale.CARRY),
    Stale.SETTINGS: (Stale.INPUT, Stale.CARRY),
}


def weightiest(*reasons: str | None) -> Stale | None:
    """Return the weightiest of the `reasons` that are passed on from step to step, or None if there is none."""
    return next((reason for reason in OUTWEIGHS if reason in reasons), None)


class Partition(NamedTuple):
    step: str
    start: int
    end: int
    through: int  # readings are known up to here; `end` once the partition is complete
    hash: str = ""
    file: str | None = None
    first_row: int = 0
    rows: int = 0
    summary: str = "{}"  # JSON of the figures shown for it
    settings: str = ""  # hash of the recipe that built it: its settings and rules
    fingerprint: str | None = None  # the source's, when it was last read
    reach: int | None = None  # the earliest time that its rows revise, if that is before `start`
    carry_file: str | None = None  # the state at `end`; only some partitions keep one
    carry_hash: str | None = None
    stale: str | None = None
    told: bool = False  # whether Dagster knows of these rows
    revision: int = 0

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def complete(self) -> bool:
        return self.through >= self.end


_SQL_TYPES: dict[Any, Any] = {int: sql.BigInteger, int | None: sql.BigInteger, bool: sql.Boolean}
_schema = sql.MetaData()

state = sql.Table(
    "heat_rollups_state",
    _schema,
    sql.Column("format", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("revision_4", sql.BigInteger, nullable=False, key="revision"),
)
partitions = sql.Table(
    "heat_rollups_partitions_4",
    _schema,
    *(
        sql.Column(name, _SQL_TYPES.get(kind, sql.Text), primary_key=name in ("step", "start"))
        for name, kind in Partition.__annotations__.items()
    ),
)
notes = sql.Table(
    "heat_rollups_notes_4",
    _schema,
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("json", sql.Text, nullable=False),
    sql.Column("revision", sql.BigInteger, nullable=False),
)

IS_STALE = partitions.c.stale.is_not(None)
IS_COMPLETE = partitions.c.through >= partitions.c.end
IS_OPEN = partitions.c.through < partitions.c.end
IS_UNTOLD = ~partitions.c.told
HAS_CARRY = partitions.c.carry_file.is_not(None)

sql.Index("heat_rollups_by_revision", partitions.c.revision)
sql.Index("ix_heat_rollups_notes_revision", notes.c.revision)
# Few partitions meet these conditions, so finding them costs the same however long the history is.
_PARTIAL_INDEXES = {
    sql.Index(f"heat_rollups_{name}", partitions.c.step, partitions.c.start): rare
    for name, rare in {"stale": IS_STALE, "open": IS_OPEN, "carry": HAS_CARRY, "untold": IS_UNTOLD}.items()
}


class Manifest:
    refusal = ""  # why the manifest may not be written to, or "" if it may

    def __init__(self, url: sql.URL) -> None:
        self._embedded = embedded = url.get_backend_name() == "sqlite"
        self.url = url
        self._engine = sql.create_engine(url, **(_SQLITE if embedded else _POSTGRES))
        with self.connect() as connection:
            if not sql.inspect(connection).has_table(state.name):
                _create(connection, embedded)
            found = connection.scalar(sql.select(state.c.format))
        if found in EARLIER_NAMES:
            with self.connect() as connection:
                _upgrade(connection, embedded)
        elif found != FORMAT:
            raise UserError(
                f"this store has format {found}, and this heat-rollups reads format {FORMAT}; upgrade heat-rollups"
            )

    def __str__(self) -> str:
        return self.url.render_as_string(hide_password=True)

    @contextmanager
    def connect(self) -> Iterator[sql.Connection]:
        """Yield a connection whose writes are committed together at the end, or not at all."""
        try:
            with self._engine.begin() as connection:
                yield connection
        except DBAPIError as error:
            raise UserError(f"the manifest {self} cannot be used: {str(error.orig).strip()}") from error

    def copy_to(self, empty: "Manifest") -> None:
        """Copy the manifest, as it is at one moment, into an empty one while writers carry on."""
        with self.connect() as source, empty.connect() as target:
            source.exec_driver_sql("BEGIN" if self._embedded else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            take_turn(target)
            if target.scalar(sql.select(partitions.c.step).limit(1)):
                raise UserError(f"the manifest {empty} holds data already")
            target.execute(notes.delete())
            target.execute(state.update().values(revision=source.scalar(sql.select(state.c.revision))))
            for table in (partitions, notes):
                for rows in source.execute(table.select()).mappings().partitions(20_000):
                    target.execute(table.insert(), [dict(row) for row in rows])

    def close(self) -> None:
        self._engine.dispose()


def _create(connection: sql.Connection, embedded: bool) -> None:
    _lock_schema(connection, embedded)
    for index, rare in _PARTIAL_INDEXES.items():  # only now, since naming a dialect imports it
        index.dialect_kwargs[f"{connection.dialect.name}_where"] = rare
    _schema.create_all(connection)
    if connection.scalar(sql.select(state.c.format)) is None:
        connection.execute(state.insert().values(format=FORMAT, revision=0))


def _upgrade(connection: sql.Connection, embedded: bool) -> None:
    _lock_schema(connection, embedded)
    found = connection.execute(sql.select(state.c.format)).scalar_one()
    if found in EARLIER_NAMES:
        upgrade(connection, found, state, partitions, notes)
        connection.execute(state.update().values(format=FORMAT))


def _lock_schema(connection: sql.Connection, embedded: bool) -> None:
    """Let several processes open a store at once."""
    connection.exec_driver_sql("BEGIN IMMEDIATE" if embedded else "SELECT pg_advisory_xact_lock(1751474548)")


def take_turn(connection: sql.Connection, revisions: int = 0) -> None:
    """Take the write lock until the transaction ends. Every writer does so first, so none can deadlock."""
    if connection.dialect.name == "postgresql":
        # A machine that loses its power during its turn must not hold up the others.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
    connection.execute(state.update().values(revision=state.c.revision + revisions))


def next_revision(connection: sql.Connection) -> int:
    """Take the write lock, and return this transaction's new revision."""
    take_turn(connection, 1)
    return connection.execute(sql.select(state.c.revision)).scalar_one()
