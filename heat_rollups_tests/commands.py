"""Running any command in process, on a project whose clock the test moves."""

import io
from contextlib import chdir, redirect_stderr, redirect_stdout
from importlib.resources import files
from subprocess import CompletedProcess
from unittest.mock import patch

from typer.testing import CliRunner

from heat_rollups.cli import build_app
from heat_rollups.errors import UserError
from heat_rollups.pipeline.graph import Pipeline


def reopened(project):
    """As a new process would find it."""
    return Pipeline.open(project.root, project.clock)


def add_dagster_files(project):
    """`backfill` needs them."""
    for name in ("dagster.yaml", "workspace.yaml"):
        (project.root / name).write_text((files("heat_rollups") / "templates" / name).read_text())


def run(project, *arguments):
    """All that the command prints, and after it any error as `main` shows it."""
    fresh, printed = reopened(project), io.TextIOWrapper(io.BytesIO(), write_through=True)
    with (
        chdir(project.root),
        redirect_stdout(printed),
        redirect_stderr(printed),
        patch.object(Pipeline, "open") as opens,
    ):
        opens.return_value = fresh
        try:
            build_app()(list(map(str, arguments)), standalone_mode=False)
        except UserError as error:
            print(f"error: {error}")
    return printed.buffer.getvalue().decode()


def in_process(folder, *arguments, check=True, input=None):
    """As `projects.command`, on the real clock, without the seconds that a new process spends on its imports."""
    with chdir(folder):
        result = CliRunner().invoke(build_app(), list(map(str, arguments)), input=input)
    stderr = result.stderr
    if isinstance(result.exception, UserError):
        stderr += f"error: {result.exception}\n"
    elif not isinstance(result.exception, SystemExit | None):
        raise result.exception
    assert result.exit_code == 0 or not check, stderr
    return CompletedProcess(arguments, result.exit_code, result.stdout, stderr)
