"""This module finds a project's Python metrics, and hashes the code that each runs, without comments and layout.

The hash covers the function, whatever it uses at the top level of its file, and the whole of each of the project's own
modules that those import. So a change to one metric leaves the others in its file alone.
"""

import ast
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from heat_rollups.errors import UserError
from heat_rollups.pipeline.steps.metrics.declare import Definition, declare

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Found(NamedTuple):
    name: str
    place: str  # in a message: the metric or the file, and where
    define: Callable[[], Definition]  # raises UserError if it is faulty


def find_metrics(root: Path) -> Iterator[Found]:
    for path in [root / "metrics.py", *sorted(root.glob("metrics/[!.]*.py"))]:
        if path.is_file():
            yield from _MetricsFile(root, path).metrics()


def describe_error(error: BaseException, root: Path) -> str:
    """Return the error as text, after the innermost line of the project's own code that led to it."""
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
                    # The decorator is only read. Were it also run, a faulty one would stop the file's other metrics.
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
            code=_hash_code(self.tree, function.name, [self.root, self.path.parent]),
        )

    @cached_property
    def _module(self) -> ModuleType:
        """Run the file from the text that the declarations came from, so that code and `version` always agree."""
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


def _hash_code(module: ast.Module, function: str, folders: Sequence[Path]) -> str:
    """Return the hash of a function and all that it uses. `folders` are where its file can import from."""
    used = _used_by(function, [part for statement in module.body for part in _one_import_each(statement)])
    own_modules: dict[Path, str] = {}
    _follow_imports(used, folders, own_modules)
    imports = sorted(_plain(each) for each in used if isinstance(each, ast.Import | ast.ImportFrom))
    others = [_plain(each) for each in used if not isinstance(each, ast.Import | ast.ImportFrom)]
    return xxh3_64_hexdigest("\n".join([*imports, *others, *sorted(own_modules.values())]).encode())


def _one_import_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    return [statement]


def _used_by(function: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    names = {function, "*"}  # an import of * may bring any name
    while True:
        used = [statement for statement in statements if _names_set(statement) & names]
        read = {node.id for statement in used for node in ast.walk(statement) if isinstance(node, ast.Name)}
        if read <= names:
            return used
        names |= read


def _names_set(node: ast.AST) -> set[str]:
    """Return the names that a statement binds or may change in place, as `TABLE[1] = 2` and `TABLE.update()` do."""
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.alias):
        return {(node.asname or node.name).partition(".")[0]}
    if isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store):
        return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return {name for child in ast.iter_child_nodes(node) for name in _names_set(child)}


def _follow_imports(statements: Sequence[ast.stmt], folders: Sequence[Path], found: dict[Path, str]) -> None:
    for parts in (parts for statement in statements for parts in _imported(statement)):
        places = (folder.joinpath(*parts) for folder in folders)
        for path in (path for place in places for path in (place.with_suffix(".py"), place / "__init__.py")):
            if path not in found and path.is_file():
                try:
                    module = ast.parse(path.read_bytes())
                except (SyntaxError, ValueError, OSError):
                    found[path] = "unreadable"  # running the metric reports why
                    continue
                found[path] = _plain(module)
                _follow_imports(module.body, [*folders, path.parent], found)


def _imported(statement: ast.stmt) -> Iterator[list[str]]:
    """Yield each dotted name that the statement may import as a module, and the packages on the way to it."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = getattr(node, "module", None)
            for alias in node.names:
                parts = (f"{package}.{alias.name}" if package else alias.name).split(".")
                yield from (parts[:length] for length in range(1, len(parts) + 1))


def _plain(code: ast.AST) -> str:
    code = deepcopy(code)
    for node in ast.walk(code):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return ast.unparse(code)
