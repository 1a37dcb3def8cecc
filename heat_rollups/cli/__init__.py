"""This package is the `heat-rollups` command. Each subcommand is a function `run_NAME`, with heavy imports inside."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from heat_rollups.errors import UserError

# This gives each command's module, in the order of the help.
COMMANDS = {
    "demo": "starting",
    "init": "starting",
    "ingest": "ingest",
    "backfill": "backfill",
    "serve": "servers",
    "desk": "servers",
    "worker": "servers",
    "repair": "upkeep",
    "status": "upkeep",
    "export": "figures",
    "report": "figures",
    "review": "billing",
    "explain": "billing",
    "close": "billing",
    "reopen": "billing",
    "forget": "forget",
    "verify": "upkeep",
    "backup": "backups",
    "restore": "backups",
    "rollup": "rollup",
    "lateness": "lateness",
    "alerts": "upkeep",
    "check": "influxdb",
    "compare": "influxdb",
}

_INTERRUPTED = 130


def _print_version(asked: bool) -> None:
    if asked:
        print(import_module("importlib.metadata").version("heat-rollups"))
        raise typer.Exit


def _describe(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Turn meter readings into hourly and daily figures to bill on."""


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_describe)
    for name, module in COMMANDS.items():
        app.command(name)(getattr(import_module(f"{__name__}.{module}"), f"run_{name}"))
    return app


def main() -> None:
    # Imports and manifest rows are many small objects that stay alive, so frequent collections only cost time.
    gc.set_threshold(500_000)
    # Work is spread over the cores already, and the threads of NumPy's matrix products would only fight with it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Ending by an exception removes the files that are half written.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        build_app()()
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:
            print("Interrupted. Nothing stored is lost. Run the same command again to finish it.", file=sys.stderr)
        raise
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    finally:
        gc.freeze()  # spares the collections that Python runs on its way out
