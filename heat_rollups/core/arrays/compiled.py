"""The one way a loop is compiled: cached on disk, and free of the GIL so that threads run it side by side."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Loop = TypeVar("Loop", bound=Callable[..., Any])

_CORE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def compiled(loop: Loop) -> Loop:
    # numba watches only the loop's own file, not what the loop calls. Its cache goes by name, so any edit renames it.
    loop.__qualname__ += f"_{_CORE_CHECKSUM:08x}"
    return cast(Loop, numba.njit(cache=True, nogil=True, error_model="numpy")(loop))
