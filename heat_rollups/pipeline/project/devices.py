"""This module reads the optional devices.csv, which has a row for each meter, with any attributes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.core.time.spans import DAY
from heat_rollups.errors import UserError
from heat_rollups.pipeline.project.keyed_files import STAMP_COLUMNS, name_line, read_keyed_table

DEVICES_FILE = "devices.csv"
_INTERVAL = re.compile(r"(\d*)\s*(d|w|mo|y)(?:ays?|aily|eeks?|eekly|nths?|nthly|ears?|early)?")
_DAYS_IN = {"d": 1, "w": 7, "mo": 31, "y": 366}
_SETTINGS = re.compile(r"activefrom|activeto|readevery|role|.*(maxrate|rollover)|.+unit")  # as `simplify` spells them


@dataclass(frozen=True)
class Devices:
    """This class holds the rows of devices.csv that belong to one measurement."""

    keys: list[str]
    table: pa.Table
    path: Path

    def column(self, name: str) -> dict[str, object]:
        """Return the cells of a column that are not empty, by key. Its header may be in any letter case."""
        if not self.keys:
            return {}
        from heat_rollups.connectors.files.columns import match_column

        found = match_column(self.table.column_names, name)
        cells = zip(self.keys, self.table[found].to_pylist(), strict=True) if found else ()
        return {key: cell for key, cell in cells if cell is not None}

    def attributes(self) -> list[str]:
        """Return the columns that are the user's own, and so may name a group."""
        from heat_rollups.connectors.files.columns import simplify

        names = (name for name in self.table.column_names if name not in STAMP_COLUMNS)
        return [name for name in names if self.keys and not _SETTINGS.fullmatch(simplify(name))]

    def named(self, name: str) -> str:
        """Return the header of a column that a user asks for, or raise a `UserError` if there is none."""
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
                line = self.line(self.keys.index(key))
                raise UserError(f"{line}: `{name}` is {cell!r}; write a number above 0, or nothing")
        return dict(sorted(limits.items()))

    def read_every(self) -> dict[str, int]:
        """Return the declared time between two readings of each meter, by key."""
        intervals = {}
        for key, cell in self.column("read_every").items():
            written = _INTERVAL.fullmatch(str(cell).strip().lower())
            if not written or not int(written[1] or 1):
                line = self.line(self.keys.index(key))
                raise UserError(f"{line}: `read_every` is {cell!r}; write it as 14d, 2w, 1mo or 1y, or leave it empty")
            intervals[key] = min(int(written[1] or 1) * _DAYS_IN[written[2]], 10 * _DAYS_IN["y"]) * DAY
        return intervals

    def supply_meters(self) -> list[str]:
        """Return the keys of the meters that measure what goes into the network, which the others then use."""
        return [key for key, role in self.column("role").items() if str(role).strip().lower() == "supply"]

    def line(self, row: int) -> str:
        """Return the words by which a message names the line of `keys[row]` in the file."""
        return name_line(self.path, [[key] for key in self.keys[: row + 1]])


def load_devices(root: Path, key_columns: dict[str, str], text_columns: Sequence[str] = ()) -> dict[str, Devices]:
    """Read devices.csv, and give each measurement the rows that have a value in its key column."""
    path = root / DEVICES_FILE
    devices = dict.fromkeys(key_columns, Devices([], pa.table({}), path))
    table, found = read_keyed_table(path, key_columns, ("active_from", "active_to", *text_columns))
    for measurement, column in found.items():
        rows = table.filter(pc.is_valid(table[column]))
        keys = rows[column].to_pylist()
        devices[measurement] = Devices(keys, rows, path)
        for key, uses in Counter(keys).most_common(1):
            if uses > 1:
                repeat = devices[measurement].line(keys.index(key, keys.index(key) + 1))
                raise UserError(f"{repeat}: the file has {uses} rows for this meter; keep one")
    return devices


def load_devices_as_text(root: Path, measurement: str, key_column: str) -> Devices:
    """Read a measurement's devices with every cell as text, so that the delivery points 1.1 and 1.10 stay two."""
    names = load_devices(root, {measurement: key_column})[measurement].table.column_names
    return load_devices(root, {measurement: key_column}, names)[measurement]
