"""Dagster has no public way to these, so each is listed, and holds for one minor version only.

test_checks.py and the cluster's tests run them.
"""

import ast
from importlib import import_module
from importlib.metadata import requires, version
from pathlib import Path

import heat_rollups

PACKAGE = Path(heat_rollups.__file__).parent


def private_imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dagster._"):
                yield from ((path.relative_to(PACKAGE).as_posix(), node.module, each.name) for each in node.names)


def test_private_parts_of_dagster_exist_and_stay_in_two_files():
    found = list(private_imports())
    assert {file for file, _, _ in found} == {"defs/assets/checks.py", "defs/cluster/executor.py"}
    assert [name for _, module, name in found if not hasattr(import_module(module), name)] == []


def test_only_the_tested_version_of_dagster_can_be_installed():
    assert f"dagster=={version('dagster')}" in requires("heat-rollups")
