"""Finding the metrics in a project's Python files, by reading them. They are run only to compute."""

import ast
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from heat_rollups.errors import UserError
from heat_rollups.pipeline.steps.metrics.code import hash_code
from heat_rollups.pipeline.steps.metrics.declare import Definition, declare


class Found(NamedTuple):
    name: str
    place: str  # in a message: the metric or the file, and where
    define: Callable[[], Definition]  # raises UserError if it is faulty


def find_metrics(root: Path) -> Iterator[Found]:
    for path in [root / "metrics.py", *sorted(root.glob("metrics/[!.]*.py"))]:
        if path.is_file():
            yield from _MetricsFile(root, path).metrics()


def describe_error(error: BaseException, root: Path) -> str:
    """The error, after the innermost line of the project's own code that led to it."""
    lines = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        lines.append((error.filename or "", error.lineno))
    own = [
        f"{Path(file).relative_to(root)}, line {line}: "
        for file, line in lines
        # A virtual environment, or a checkout of this package, may lie inside the project's folder.
        if Path(file).is_relative_to(root)
        and not {"site-packages", "heat_rollups"} & set(Path(file).parts[len(root.parts) :])
    ]
    return f"{own[-1] if own else ''}{type(error).__name__}: {error}"


class _MetricsFile:
    def __init__(self, root: Path, path: Path) -> None:
        self.root, self.path = root, path
        self.shown = path.relative_to(root).as_posix()

    def metrics(self) -> Iterator[Found]:
        try:
            self.tree = ast.parse(self.path.read_bytes(), self.path)
        except (SyntaxError, ValueError, OSError) as error:
            line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
            problem = f"{type(error).__name__}: {getattr(error, 'msg', error)}; none of this file's metrics is built"
            yield Found(self.shown, f"{self.shown}{line}", partial(_refuse, problem))
            return
        nodes, found = list(ast.walk(self.tree)), []
        names = {"metric"} | {node.asname for node in nodes if isinstance(node, ast.alias) and node.name == "metric"}
        for function in (node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)):
            for decorator in list(function.decorator_list):
                called = decorator.func if isinstance(decorator, ast.Call) else decorator
                if ast.unparse(called).rpartition(".")[2] in names:
                    # It has been read. Were it also run, a faulty one would stop the file's other metrics.
                    function.decorator_list.remove(decorator)
                    place = f"metric `{function.name}` ({self.shown}, line {decorator.lineno})"
                    found.append(Found(function.name, place, partial(self._define, function, decorator)))
        yield from found  # only now, so that no decorator is left in the code that is hashed

    def _define(self, function: ast.FunctionDef | ast.AsyncFunctionDef, decorator: ast.expr) -> Definition:
        if function not in self.tree.body or isinstance(function, ast.AsyncFunctionDef):
            raise UserError("a metric must be a plain `def` at the top level of its file")
        if not isinstance(decorator, ast.Call) or decorator.args or not all(given.arg for given in decorator.keywords):
            raise UserError('name each argument of the decorator, as in @metric(of="substation.raw")')
        return Definition(
            declare({str(given.arg): _plain_value(given) for given in decorator.keywords}),
            load=lambda: getattr(self._module, function.name),
            stateful=any(parameter.arg == "state" for parameter in function.args.args + function.args.kwonlyargs),
            description=ast.get_docstring(function) or f"The rows that `{function.name}` in {self.shown} returns.",
            code=hash_code(self.tree, function.name, [self.root, self.path.parent]),
        )

    @cached_property
    def _module(self) -> ModuleType:
        """Made from the text that the declarations came from, so that code and `version` always agree."""
        # Last in the path, so that helpers beside the file can be imported, and hide no library.
        sys.path += [folder for folder in {str(self.root), str(self.path.parent)} if folder not in sys.path]
        name = self.shown.removesuffix(".py").replace("/", ".")
        module = ModuleType(f"heat_rollups_project.{name}")
        module.__file__, module.__package__ = str(self.path), name.rpartition(".")[0]
        sys.modules[module.__name__] = module
        exec(compile(self.tree, self.path, "exec"), module.__dict__)
        return module


def _plain_value(given: ast.keyword) -> Any:
    try:
        return ast.literal_eval(given.value)
    except (ValueError, TypeError):
        raise UserError(
            f"write `{given.arg}` as a plain value, not as {ast.unparse(given.value)}: "
            "the decorator is read without running the file"
        ) from None


def _refuse(problem: str) -> Definition:
    raise UserError(problem)
