"""Whether cells read the same in a part of a file as they do with all its other rows in view.

The parsers settle a few forms by the whole column. These checks allow only what is none of those.
"""

from datetime import tzinfo
from itertools import pairwise

import numpy as np
import pyarrow as pa

from heat_rollups.core.parsing.numbers import doubts_mark
from heat_rollups.core.parsing.text import Column, is_text, matches, split_distinct, unwrap
from heat_rollups.core.parsing.times import ParsedTimes
from heat_rollups.core.time.spans import HOUR, Span
from heat_rollups.core.time.windows import clock_offsets

_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.].*"
_DOTTED = r"\d\d?\.(0?\d|1[0-2])\.\d{4}(\D.*)?"
_EPOCH = r"1[0-8]\d{8}([.,]\d+)?|\d{13,}"
_DATE_OR_EPOCH = ((1970e6, 2100e6), (1970e8, 2100e8))  # such as 2026011312


def numbers_stand_alone(column: Column, mark: str) -> bool:
    return not (is_text(column.type) and doubts_mark(column.cast(pa.string()), mark))


def times_stand_alone(column: Column, parsed: ParsedTimes, zone: tzinfo, date_order: str | None) -> bool:
    if getattr(column.type, "tz", None):
        return True
    if is_text(column.type):
        forms = [_YEAR_FIRST, _EPOCH, r"\D*", r".*[^\d.,].*" if date_order else _DOTTED]
        if not matches(unwrap(split_distinct(column)[0]), "|".join(forms)).all():
            return False
    elif not pa.types.is_temporal(column.type):
        numbers = np.asarray(column.cast(pa.float64(), safe=False))
        if any(((numbers >= low) & (numbers < high)).any() for low, high in _DATE_OR_EPOCH):
            return False
    return bool(parsed.valid.any()) and not _clocks_go_back(parsed.ns[parsed.valid], zone)


def _clocks_go_back(instants: np.ndarray, zone: tzinfo) -> bool:
    _, offsets = clock_offsets(zone, Span(int(instants.min()) - 3 * HOUR, int(instants.max()) + 3 * HOUR))
    return any(after < before for before, after in pairwise(offsets))
