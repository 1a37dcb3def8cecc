"""Asking Dagster's web server about the project's code location, and having it reloaded when it has died."""

import json
import sys
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import Any

HOST = "127.0.0.1"

_LOOK_EVERY_S = 10
_LONGEST_PAUSE_S = 300
_MISSES_BEFORE_RELOAD = 2  # one may be a reload that is under way
_PROBE_TIMEOUT_S = 20
_PROBED_JOB = "inbox_job"

_REPOSITORIES = """{
  repositoriesOrError { ... on RepositoryConnection { nodes { name location { name } jobs { name } } } }
}"""
_PLAN = """query ($job: PipelineSelector!) { executionPlanOrError(pipeline: $job, mode: "default") { __typename } }"""


class WebServer:
    def __init__(self, port: int) -> None:
        self._port = port

    def is_up(self) -> bool:
        return bool(self._ask("{ version }"))

    def reload(self) -> bool:
        return bool(self._ask("mutation { reloadWorkspace { __typename } }"))

    def location_answers(self) -> bool:
        """The web server goes on listing a location whose process has gone. Only that process can plan a run."""
        listing = self._ask(_REPOSITORIES, _PROBE_TIMEOUT_S).get("repositoriesOrError", {})
        for repository in listing.get("nodes", []):
            for job in (job["name"] for job in repository["jobs"] if job["name"].endswith(_PROBED_JOB)):
                selector = {
                    "repositoryLocationName": repository["location"]["name"],
                    "repositoryName": repository["name"],
                    "pipelineName": job,
                }
                plan = self._ask(_PLAN, _PROBE_TIMEOUT_S, job=selector)
                return plan.get("executionPlanOrError") == {"__typename": "ExecutionPlan"}
        return False

    def _ask(self, query: str, timeout_s: float = 60, **variables: Any) -> dict[str, Any]:
        """The data that a GraphQL request gives; empty if the server does not answer."""
        body = json.dumps({"query": query, "variables": variables})
        try:
            with closing(HTTPConnection(HOST, self._port, timeout=timeout_s)) as connection:
                connection.request("POST", "/graphql", body, {"Content-Type": "application/json"})
                return json.load(connection.getresponse()).get("data") or {}
        except (OSError, HTTPException, ValueError):
            return {}


class Reviver:
    """Reloads a code location that has died, hangs or failed to load; less and less often while that does not help."""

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
