"""This module adds columns of devices.csv to an export, or to what is published."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from heat_rollups.connectors.files.write import as_written, with_given_column
from heat_rollups.core.arrays.tables import texts
from heat_rollups.errors import UserError
from heat_rollups.pipeline.engine.step import Step
from heat_rollups.pipeline.project.devices import DEVICES_FILE, load_devices


class DeviceColumns:
    """This class looks up columns of devices.csv by key. A group has a value where all its meters with one agree."""

    def __init__(self, step: Step, names: Sequence[str], by: str | None) -> None:
        self._columns: dict[str, pa.Array] = {}
        if not names:
            return
        key = step.project.config.measurements[step.measurement].key
        devices = load_devices(step.project.root, {step.measurement: key}, [by or key, *names])[step.measurement]
        self._key_column = devices.named(by) if by else key
        keys = texts(devices.table, self._key_column) if by else pa.array(devices.keys, pa.string())
        self._keys = pc.unique(keys).drop_null()
        for name in map(devices.named, names):
            cells = pa.table({"key": keys, "cell": as_written(texts(devices.table, name))}).drop_null()
            distinct = cells.group_by(["key", "cell"], use_threads=False).aggregate([])
            uses = pc.value_counts(distinct["key"])
            agreed = distinct.filter(pc.is_in(distinct["key"], uses.field(0).filter(pc.equal(uses.field(1), 1))))
            if name != self._key_column:
                self._columns[name] = agreed["cell"].take(pc.index_in(self._keys, agreed["key"]))

    def of(self, keys: pa.Array | pa.ChunkedArray) -> dict[str, pa.Array]:
        """Return each column's cells for these keys, by the column's name."""
        return {name: cells.take(pc.index_in(keys, self._keys)) for name, cells in self._columns.items()}

    def fingerprint(self) -> str:
        cells = {name: column.to_pylist() for name, column in self._columns.items()}
        return xxh3_64_hexdigest(repr((self._keys.to_pylist(), cells)).encode()) if cells else ""

    def added_to(self, rows: pa.Table) -> pa.Table:
        """Return the rows with these columns inserted after the key."""
        if not self._columns:
            return rows
        if self._key_column not in rows.column_names:
            raise UserError(f"--with needs rows that each name a {self._key_column}, and these do not")
        if taken := [name for name in self._columns if name in rows.column_names]:
            raise UserError(
                f"these rows have a column `{taken[0]}` already; leave it out, or rename it in {DEVICES_FILE}"
            )
        after_the_key = rows.column_names.index(self._key_column) + 1
        for position, (name, cells) in enumerate(self.of(rows[self._key_column]).items(), after_the_key):
            rows = with_given_column(rows, position, name, cells)
        return rows
