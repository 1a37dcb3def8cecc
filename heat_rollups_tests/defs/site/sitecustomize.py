"""Runs first in each server and worker that a test starts, and in their children, to spare time and nothing else."""

import gc
import sys

gc.set_threshold(500_000)  # as the command does; Dagster imports everything anew for each run

if "dagster._daemon" in sys.orig_argv:
    from dagster._daemon import controller

    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 3  # between looks at a backfill; no setting changes the 30
