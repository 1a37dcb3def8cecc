"""This module changes settings in heat_rollups.toml, and leaves the rest of the file as it is, comments too."""

from collections.abc import Callable, Mapping
from pathlib import Path

import tomlkit

from heat_rollups.config.fields import format_duration
from heat_rollups.config.measurements import CascadeMeasurement, WindowedMeasurement
from heat_rollups.config.project import CONFIG_FILE, parse_config
from heat_rollups.core.time.spans import HOUR, MINUTE
from heat_rollups.store.replacing import replacing

_CADENCES = [minutes * MINUTE for minutes in (1, 2, 5, 10, 15, 20, 30)] + [
    hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12, 24)
]


def edit_config(root: Path, change: Callable[[tomlkit.TOMLDocument], None]) -> None:
    """Apply `change` to the configuration file. Nothing is written unless the result is valid."""
    path = root / CONFIG_FILE
    document = tomlkit.parse(path.read_bytes().decode("utf-8-sig"))
    change(document)
    text = tomlkit.dumps(document)
    parse_config(text)
    with replacing(path) as file:
        file.write(text.encode())


def needed_settings(config: CascadeMeasurement | WindowedMeasurement, offset: int) -> dict[str, int] | None:
    """Return the settings that must change for a measurement to have this offset, or None if it cannot have it."""
    settings = {} if offset == config.offset else {"offset": offset}
    if isinstance(config, CascadeMeasurement):
        if offset > config.daily_offset:
            settings["daily_offset"] = offset
        return settings if offset < config.every else None
    if offset < config.every:
        return settings
    fitting = [every for every in _CADENCES if every > offset and every % config.window == 0]
    return settings | {"every": fitting[0]} if fitting else None


def write_settings(root: Path, changes: Mapping[str, Mapping[str, int]]) -> None:
    """Write durations into the configuration file. `changes` holds them by measurement and setting."""

    def change(document: tomlkit.TOMLDocument) -> None:
        for measurement, settings in changes.items():
            for key, duration in settings.items():
                document["measurements"][measurement][key] = format_duration(duration)

    edit_config(root, change)
