"""Making sure that a manifest on a server and a place for files belong together.

With a share that is not mounted, a machine would commit files that no other can read. With the wrong database,
every file would look unused and be deleted.
"""

from uuid import uuid4

import pyarrow as pa
import sqlalchemy as sql

from heat_rollups.errors import UserError
from heat_rollups.store.files import CorruptFile, Files
from heat_rollups.store.manifest import Manifest, take_turn

_MARKER = "store.id"
# Apart from the manifest's tables, so that a copy of those can be paired with other files.
_pairing = sql.Table("heat_rollups_pairing", sql.MetaData(), sql.Column("id", sql.Text, primary_key=True))


def pair(manifest: Manifest, files: Files) -> None:
    """Give a new store's two halves one id, and refuse halves whose ids differ."""
    with manifest.connect() as connection:
        if not sql.inspect(connection).has_table(_pairing.name):
            take_turn(connection)
            _pairing.create(connection, checkfirst=True)
        store_id = connection.scalar(_pairing.select())
        if store_id is None:
            if files.names():
                raise UserError(
                    f"{files.path('')} holds data that the manifest {manifest} does not know of. Check both; to move "
                    "a store, take a backup, set `files` under [store] to an empty place, and `heat-rollups restore` it"
                )
            store_id = uuid4().hex
            files.put(_MARKER, pa.py_buffer(store_id.encode()))
            connection.execute(_pairing.insert().values(id=store_id))
    try:
        paired = files.read_bytes(_MARKER).to_pybytes() == store_id.encode()
    except CorruptFile:
        paired = False
    if not paired:
        raise UserError(
            f"{files.path('')} is not where the files of the manifest {manifest} are: its {_MARKER} is missing or "
            "another store's. Check `files` under [store], and that it is mounted on this machine"
        )
