"""Changing heat_rollups.toml. The rest of the file, comments too, stays as it is."""

from collections.abc import Callable
from pathlib import Path

import tomlkit

from heat_rollups.config.project import CONFIG_FILE, parse_config
from heat_rollups.store.replacing import replacing


def edit_config(root: Path, change: Callable[[tomlkit.TOMLDocument], None]) -> None:
    """Nothing is written unless the result is a valid configuration."""
    path = root / CONFIG_FILE
    document = tomlkit.parse(path.read_bytes().decode("utf-8-sig"))
    change(document)
    text = tomlkit.dumps(document)
    parse_config(text)
    with replacing(path) as file:
        file.write(text.encode())
