"""This module runs Dagster's web UI and daemon for a project, and reloads its definitions when they change or die."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

import psutil
from filelock import FileLock, Timeout

from heat_rollups.defs.assets.partitions import RELOADED, Partitions, end_of_files
from heat_rollups.defs.assets.runs import fail_dead_runs
from heat_rollups.defs.automation.inbox import INBOX_JOB
from heat_rollups.defs.cluster.storage import open_instance
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.problems import check_devices

HOST = "127.0.0.1"

_LOOK_EVERY_S = 10
_LONGEST_PAUSE_S = 300
_MISSES_BEFORE_RELOAD = 2  # one may be a reload that is under way
_PROBE_TIMEOUT_S = 20

_REPOSITORIES = """{
  repositoriesOrError { ... on RepositoryConnection { nodes { name location { name } jobs { name } } } }
}"""
_PLAN = """query ($job: PipelineSelector!) { executionPlanOrError(pipeline: $job, mode: "default") { __typename } }"""

_POLL_S = 1
_TIME_TO_STOP_S = 15


class WebServer:
    def __init__(self, port: int) -> None:
        self._port = port

    def is_up(self) -> bool:
        return bool(self._ask("{ version }"))

    def reload(self) -> bool:
        return bool(self._ask("mutation { reloadWorkspace { __typename } }"))

    def location_answers(self) -> bool:
        """Return whether the code location can plan a run. The web server goes on listing one whose process is gone."""
        listing = self._ask(_REPOSITORIES, _PROBE_TIMEOUT_S).get("repositoriesOrError", {})
        for repository in listing.get("nodes", []):
            for job in (job["name"] for job in repository["jobs"] if job["name"].endswith(INBOX_JOB)):
                selector = {
                    "repositoryLocationName": repository["location"]["name"],
                    "repositoryName": repository["name"],
                    "pipelineName": job,
                }
                plan = self._ask(_PLAN, _PROBE_TIMEOUT_S, job=selector)
                return plan.get("executionPlanOrError") == {"__typename": "ExecutionPlan"}
        return False

    def _ask(self, query: str, timeout_s: float = 60, **variables: Any) -> dict[str, Any]:
        """Return the data that a GraphQL request gives, which is empty if the server does not answer."""
        body = json.dumps({"query": query, "variables": variables})
        try:
            with closing(HTTPConnection(HOST, self._port, timeout=timeout_s)) as connection:
                connection.request("POST", "/graphql", body, {"Content-Type": "application/json"})
                return json.load(connection.getresponse()).get("data") or {}
        except (OSError, HTTPException, ValueError):
            return {}


class Reviver:
    """A reviver reloads a code location that is dead, hung or failed to load, less and less often while that fails."""

    def __init__(self, server: WebServer) -> None:
        self._server = server
        self._misses = 0
        self._due = time.monotonic() + _LOOK_EVERY_S

    def watch(self) -> None:
        if time.monotonic() < self._due:
            return
        self._misses = 0 if self._server.location_answers() else self._misses + 1
        if self._misses >= _MISSES_BEFORE_RELOAD:
            print("The project's code location does not answer: reloading it.", file=sys.stderr, flush=True)
            self._server.reload()
        doublings = max(0, self._misses - _MISSES_BEFORE_RELOAD)
        self._due = time.monotonic() + min(_LOOK_EVERY_S * 2**doublings, _LONGEST_PAUSE_S)


def serve(project: Pipeline, port: int, on_ready: Callable[[str], None]) -> None:
    """Run Dagster until SIGTERM or SIGINT, and then end every process that it started."""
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
                # If the project cannot be loaded, the sensors that are running stay, and report the mistake.
                loaded = version if not loadable or server.reload() else loaded
            elif ready:
                reviver.watch()
    finally:
        _stop(dagster, family)


def _stop(dagster: psutil.Popen, family: set[psutil.Process]) -> None:
    """End Dagster and all its processes. A run that is cut short loses nothing, so none is waited for."""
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
    """Return the project under today's configuration, and whether Dagster should load it.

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
