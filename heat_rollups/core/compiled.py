"""The one way a loop is compiled: cached on disk, and free of the GIL so that threads run it side by side."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Loop = TypeVar("Loop", bound=Callable[..., Any])


def compiled(loop: Loop) -> Loop:
    return cast(Loop, numba.njit(cache=True, nogil=True, error_model="numpy")(loop))
