"""Stores as releases 0.1 and 0.2 left them."""

from contextlib import contextmanager
from unittest.mock import patch
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from heat_rollups.store.files import Files


def write_file(files, folder, table):
    """Nothing is packed, and the checksums are in the pages instead of the name."""
    name, sink = f"{folder}/{uuid4().hex}.parquet", pa.BufferOutputStream()
    pq.write_table(table, sink, compression="lz4", write_page_checksum=True)
    files.put(name, sink.getvalue())
    return name


@contextmanager
def writing_format_1(project):
    with patch.object(Files, "write", write_file):
        yield
    with project.store.manifest.connect() as connection:
        connection.exec_driver_sql("ALTER TABLE heat_rollups_state RENAME COLUMN latest_revision TO revision")
        connection.exec_driver_sql("ALTER TABLE heat_rollups_notes_3 DROP COLUMN format")
        for table in ("heat_rollups_notes", "heat_rollups_partitions"):
            connection.exec_driver_sql(f"ALTER TABLE {table}_3 RENAME TO {table}")
        connection.exec_driver_sql("UPDATE heat_rollups_state SET format = 1")
    project.store.manifest.close()
