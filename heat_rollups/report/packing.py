"""This module packs figures small enough for one page. web/data.js reads them back."""

import gzip
from base64 import b64encode
from typing import Any

import numpy as np
import orjson

_MOST_PLANES = 6  # a browser's numbers hold 53 bits
_LARGEST_CODE = 2 ** (8 * _MOST_PLANES - 1) - 1


def pack(content: bytes) -> str:
    """Return the content gzipped and in base 64, which has no "<", so that no name can end its HTML element."""
    return b64encode(gzip.compress(content, compresslevel=1, mtime=0)).decode()


def pack_json(content: Any) -> str:
    """Pack the content as JSON, in which NaN becomes null."""
    return pack(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY))


class Grids:
    """This class packs grids, which have a figure for each meter and window, into bytes.

    A figure is rounded, and counted up from its grid's lowest, starting at 1; 0 is none. All the lowest bytes come
    first, then all the second ones, and so on, since such planes compress well.
    """

    def __init__(self) -> None:
        self.content = bytearray()

    def add(self, grid: np.ndarray, decimals: int) -> dict[str, int]:
        """Append a grid that has a row for each meter, and return what the page needs to read it back."""
        ticks = np.rint(grid * 10.0**decimals).clip(-_LARGEST_CODE, _LARGEST_CODE)
        lowest = int(np.fmin.reduce(ticks, axis=None, initial=0))
        codes = np.where(np.isnan(ticks), 0, ticks - (lowest - 1)).astype("<u8")
        planes = -(-int(codes.max(initial=1)).bit_length() // 8)
        place = {"offset": len(self.content), "planes": planes, "windows": grid.shape[1]}
        self.content += codes.reshape(-1, 1).view(np.uint8)[:, :planes].T.tobytes()
        return place | {"lowest": lowest, "decimals": decimals}
