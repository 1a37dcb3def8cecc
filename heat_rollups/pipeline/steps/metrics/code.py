"""A hash of the code that a Python metric runs, which no comment, docstring or formatting changes.

The hash covers the function, whatever it uses at the top level of its file, and the whole of each of the project's own
modules that those import. So a change to one metric leaves the others in its file alone.
"""

import ast
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path

from xxhash import xxh3_64_hexdigest

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def hash_code(module: ast.Module, function: str, folders: Sequence[Path]) -> str:
    """`folders` are those from which the metric's file can import the project's modules."""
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
    """The names that a statement binds, or may change in place, as `TABLE[1] = 2` and `TABLE.update(...)` do."""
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
    """Each dotted name that the statement may import as a module, and the packages on the way to it."""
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
