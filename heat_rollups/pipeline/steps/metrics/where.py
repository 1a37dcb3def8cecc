"""Picking meters by their attributes."""

from collections.abc import Mapping, Sequence

from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError
from heat_rollups.pipeline.project.devices import DEVICES_FILE, Devices


def pick_keys(where: Mapping[str, Sequence[str]], devices: Devices, key_column: str) -> tuple[str, ...]:
    """The meters that have one of the wanted values in every attribute, sorted."""
    if not devices.keys:
        raise UserError(
            f"`where` needs a {DEVICES_FILE} in the project's folder, with a row for each meter "
            f"and the columns {', '.join(dict.fromkeys([key_column, *where]))}"
        )
    from heat_rollups.connectors.files.columns import match_column

    keys = set(devices.keys)
    for attribute, wanted in where.items():
        if not match_column(devices.table.column_names, attribute):
            columns = list_names(devices.table.column_names)
            raise UserError(f"`where` names `{attribute}`, but the columns of {DEVICES_FILE} are {columns}")
        cells = devices.column(attribute)
        accepted = set(map(_comparable, wanted))
        left = {key for key in keys if key in cells and _comparable(cells[key]) in accepted}
        if not left:
            found = list_names(sorted({str(cells[key]) for key in keys & cells.keys()})) or "empty"
            among = "" if len(keys) == len(devices.keys) else "among the meters that fit the rest of `where`, "
            raise UserError(f"`where` picks no meter: {among}`{attribute}` in {DEVICES_FILE} is {found}")
        keys = left
    return tuple(sorted(keys))


def _comparable(cell: object) -> str:
    """Letter case and outer spaces do not count, and 5 is 5.0."""
    return str(cell).strip().casefold().removesuffix(".0")
