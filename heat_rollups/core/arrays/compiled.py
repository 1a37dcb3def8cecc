"""This module compiles every loop: cached on disk, and free of the GIL so that threads run it side by side."""

import re
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

Loop = TypeVar("Loop", bound=Callable[..., Any])

_CORE = Path(__file__).parents[1]
_IMPORTS = re.compile(rb"^from ([\w.]+) import (\w*)", re.MULTILINE)


class _ForgivingCache(FunctionCache):
    """This cache counts as empty if it is damaged or cannot be written, since a cache only saves time."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def compiled(loop: Loop, **options: Any) -> Loop:
    # numba watches only the loop's own file, not what the loop calls. Its cache goes by name, so any edit renames it.
    loop.__qualname__ += f"_{_checksum(loop.__module__):08x}"
    options |= {"no_cfunc_wrapper": True}  # no C code calls a loop, and the wrapper takes time to compile
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(loop)
    with suppress(RuntimeError):  # no folder can be written to, so each process compiles the loop
        dispatcher._cache = _ForgivingCache(loop)
    return cast(Loop, dispatcher)


def lean(loop: Loop) -> Loop:
    """Compile a loop that makes no array, without counting references, which can take most of its time."""
    return compiled(loop, _nrt=False)


def part(function: Loop) -> Loop:
    """Mark a function that makes no array for inlining into compiled loops. Python can still call it as it is."""
    return cast(Loop, register_jitable(error_model="numpy", _nrt=False, forceinline=True)(function))


@cache
def _checksum(module: str) -> int:
    """Return a checksum of a module's source and of all that it imports from core, or 0 for a module outside core."""
    path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    if not path.is_relative_to(_CORE):
        return 0
    source = path.read_bytes()
    names = [name.decode() for home, first in _IMPORTS.findall(source) for name in (home, home + b"." + first)]
    return zlib.crc32(source + repr(list(map(_checksum, names))).encode())
