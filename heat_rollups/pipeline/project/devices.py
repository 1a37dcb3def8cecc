"""The optional devices.csv: a row for each meter, with any attributes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.errors import UserError

DEVICES_FILE = "devices.csv"


@dataclass(frozen=True)
class Devices:
    """The meters of one measurement."""

    keys: list[str]
    table: pa.Table

    def column(self, name: str) -> dict[str, object]:
        """By key, the cells of a column that are not empty. Its header may be in any case."""
        if not self.keys:
            return {}
        from heat_rollups.connectors.files.columns import match_column

        found = match_column(self.table.column_names, name)
        cells = zip(self.keys, self.table[found].to_pylist(), strict=True) if found else ()
        return {key: cell for key, cell in cells if cell is not None}

    def named(self, name: str) -> str:
        """The header of a column that a user asks for."""
        from heat_rollups.connectors.files.columns import match_column

        if not self.keys:
            raise UserError(f"`{name}` should be a column of {DEVICES_FILE}, which is missing or lists no meter")
        if found := match_column(self.table.column_names, name):
            return found
        raise UserError(f"{DEVICES_FILE} has no column `{name}`; it has {', '.join(self.table.column_names)}")

    def limits(self, name: str) -> dict[str, float]:
        limits = {}
        for key, cell in self.column(name).items():
            try:
                limits[key] = float(str(cell))
            except ValueError:
                limits[key] = 0
            if not limits[key] > 0:
                raise UserError(f"{DEVICES_FILE}: `{name}` of {key} is {cell!r}; write a number above 0, or nothing")
        return dict(sorted(limits.items()))


def load_devices(root: Path, key_columns: dict[str, str], text_columns: Sequence[str] = ()) -> dict[str, Devices]:
    """For each measurement, the rows that have a value in its key column."""
    devices = dict.fromkeys(key_columns, Devices([], pa.table({})))
    table, found = read_keyed_table(root / DEVICES_FILE, key_columns, ("active_from", "active_to", *text_columns))
    for measurement, column in found.items():
        rows = table.filter(pc.is_valid(table[column]))
        keys = rows[column].to_pylist()
        for key, uses in Counter(keys).most_common(1):
            if uses > 1:
                raise UserError(f"{DEVICES_FILE} has {uses} rows for {key}; keep one")
        devices[measurement] = Devices(keys, rows)
    return devices


def read_keyed_table(
    path: Path, key_columns: dict[str, str], text_columns: Sequence[str]
) -> tuple[pa.Table, dict[str, str]]:
    """An optional file with rows about meters, and for each measurement that has one, its key column there."""
    if not path.is_file() or not path.read_bytes().strip(b"\xef\xbb\xbf \t\r\n"):
        return pa.table({}), {}
    from heat_rollups.connectors.files.columns import match_column
    from heat_rollups.connectors.files.options import ReadOptions
    from heat_rollups.connectors.files.table import read_table

    table = read_table(path, ReadOptions(dated=False), text_columns=[*key_columns.values(), "key", *text_columns])
    found = {
        measurement: column
        for measurement, key in key_columns.items()
        if (column := match_column(table.column_names, key) or match_column(table.column_names, "key"))
    }
    if not found:
        wanted = " or ".join(dict.fromkeys(key_columns.values()))
        raise UserError(f"{path.name} needs a column {wanted}; it has {', '.join(table.column_names)}")
    return table, found
