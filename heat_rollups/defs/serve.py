"""Running Dagster's web UI and daemon for a project, until told to stop."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil
from filelock import FileLock, Timeout

from heat_rollups.defs.assets.partitions import RELOADED, Partitions, end_of_files
from heat_rollups.defs.assets.runs import fail_dead_runs
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.defs.web_server import HOST, Reviver, WebServer
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.problems import check_devices

_POLL_S = 1
_TIME_TO_STOP_S = 15


def serve(project: Pipeline, port: int, on_ready: Callable[[str], None]) -> None:
    """Returns after SIGTERM or SIGINT, with every process that it started ended."""
    project.store.refuse_read_only()
    stopping = threading.Event()
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: stopping.set())
    try:
        with FileLock(project.root / ".dagster" / "serve.lock", blocking=False):
            _check_port(port)
            _fail_leftover_runs(project)
            _supervise(project, port, stopping, on_ready)
            _fail_leftover_runs(project)
    except Timeout:
        raise UserError(f"`heat-rollups serve` is running already in {project.root}") from None


def _supervise(project: Pipeline, port: int, stopping: threading.Event, on_ready: Callable[[str], None]) -> None:
    loaded = _definitions_version(project)
    command = [sys.executable, "-m", "dagster", "dev", "-w", "workspace.yaml", "-h", HOST, "-p", str(port)]
    dagster = psutil.Popen(
        [*command, "--log-level", "warning"],
        cwd=project.root,
        env=os.environ | {"DAGSTER_HOME": str(project.root), "PYTHONWARNINGS": "ignore", RELOADED: "1"},
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
    )
    family, ready, server = {dagster}, False, WebServer(port)
    reviver = Reviver(server)
    try:
        while not stopping.wait(_POLL_S):
            if dagster.poll() is not None:
                raise UserError(f"Dagster stopped by itself, with exit code {dagster.returncode}; its log is above")
            with suppress(psutil.NoSuchProcess):
                family = {member for member in family if member.is_running()} | set(dagster.children(recursive=True))
            if not ready and (ready := server.is_up()):
                on_ready(f"http://{HOST}:{port}")
            if ready and _definitions_version(project) != loaded:
                project, loadable = _reopen(project)
                version = _definitions_version(project)
                # If it is not, the sensors that are running stay, and report the mistake.
                loaded = version if not loadable or server.reload() else loaded
            elif ready:
                reviver.watch()
    finally:
        _stop(dagster, family)


def _stop(dagster: psutil.Popen, family: set[psutil.Process]) -> None:
    """A run that is cut short loses nothing, so none is waited for."""
    with suppress(psutil.NoSuchProcess):
        family = family | set(dagster.children(recursive=True))
        dagster.send_signal(signal.SIGINT)
    psutil.wait_procs([dagster], _TIME_TO_STOP_S)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for member in family:
            with suppress(psutil.NoSuchProcess):
                end(member)
        psutil.wait_procs(family, 2)


def _definitions_version(project: Pipeline) -> object:
    files = {}
    for path in project.defining_files():
        with suppress(FileNotFoundError):
            files[path] = path.stat().st_mtime_ns
    return files, project.start(), end_of_files(project)


def _reopen(project: Pipeline) -> tuple[Pipeline, bool]:
    """The project under today's configuration, and whether to load it.

    A mistake in the configuration is left to Dagster, which shows it in place of the code location.
    """
    try:
        current = Pipeline.open(project.root)
        current.store  # noqa: B018
    except UserError:
        return project, True
    project.store.manifest.close()
    try:
        check_devices(current)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return current, False
    return current, True


def _check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(f"cannot listen on port {port} ({error.strerror}); choose another with --port") from None


def _fail_leftover_runs(project: Pipeline) -> None:
    with open_instance(project) as instance:
        fail_dead_runs(instance, Partitions(project), restarted=True)
