"""InfluxDB's line protocol: `measurement,tag=value field=1.5,other=2i 1767225600000000000`."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heat_rollups.connectors.files.cells import Cells
from heat_rollups.connectors.files.content import MAX_UNPACKED_BYTES, Content, check_size
from heat_rollups.connectors.files.influx.points import MEASUREMENT, pick_measurement, pivot, spread_tags, unescape
from heat_rollups.core.arrays.threads import map_threaded
from heat_rollups.core.parsing.text import Column, matches, split_distinct, to_mask, unwrap

# Escaped and quoted separators are swapped for control characters, so that plain splitting is right.
_MASKS = {" ": "\x01", ",": "\x02", "=": "\x03"}
_MASK = str.maketrans(_MASKS)
_UNMASK = str.maketrans({mask: f"\\{separator}" for separator, mask in _MASKS.items()})
_STRING = re.compile(r'(?<=[^\\]=)"(?:\\.|[^"\\\n])*"(?=[, \r\n]|$)')
_LINE = r"[^ ]+ [^ ,=]+=[^ ,=]+(,[^ ,=]+=[^ ,=]+)*( -?\d+)?"
_PIECE_BYTES = 2**24


def open_line_protocol(content: Content, measurement: str | None) -> Cells:
    check_size(content.size, MAX_UNPACKED_BYTES)
    data = content.read()
    cuts = [0, *(data.find(b"\n", at) + 1 or len(data) for at in range(_PIECE_BYTES, len(data), _PIECE_BYTES))]
    pieces = map_threaded(lambda ends: _split(data[slice(*ends)]), zip(cuts, [*cuts[1:], None], strict=True))
    values = pick_measurement(pa.concat_tables(table for table, _ in pieces), measurement)
    table = pivot(values.select([MEASUREMENT, "time", "tags"]), values["field"], values["value"])
    return Cells.of(spread_tags(table, "tags"), [line for _, malformed in pieces for line in malformed])


def _split(data: bytes) -> tuple[pa.Table, list[str]]:
    """One row per value, and the malformed lines."""
    text = data.decode()
    if '"' in text:
        text = _STRING.sub(lambda string: string[0].translate(_MASK), text)
    if "\\" in text:
        for separator in " ,=":
            text = text.replace(f"\\{separator}", _MASKS[separator])
    lines = unwrap(pc.split_pattern(pa.array([text]), "\n").flatten())
    lines = lines.filter(~to_mask(pc.match_substring_regex(lines, "^($|#|CREATE (DATABASE|RETENTION POLICY) )")))
    if "  " in text:
        lines = pc.replace_substring_regex(lines, " +", " ")
    sound = matches(lines, _LINE)
    malformed = [line.translate(_UNMASK) for line in lines.filter(~sound).to_pylist()]

    parts = pc.split_pattern(pc.binary_join_element_wise(lines.filter(sound), "", " "), " ")
    series, field_sets, times = (pc.list_element(parts, position) for position in range(3))
    pairs = pc.split_pattern(field_sets, ",")
    line_numbers = np.asarray(pc.list_parent_indices(pairs))
    sides = pc.split_pattern(pairs.flatten(), "=")
    distinct, positions = split_distinct(series)
    names = [name.partition(",") for name in distinct.to_pylist()]
    fields, field_positions = split_distinct(pc.list_element(sides, 0))
    rows = positions[line_numbers]
    columns = {
        MEASUREMENT: _spread([unescape(name.translate(_UNMASK)) for name, _, _ in names], rows),
        "tags": _spread([tags.translate(_UNMASK) for _, _, tags in names], rows),
        "time": times.take(line_numbers),
        "field": _spread([unescape(name.translate(_UNMASK)) for name in fields.to_pylist()], field_positions),
        "value": _plain_values(pc.list_element(sides, 1), quoted='"' in text),
    }
    return pa.table(columns), malformed


def _spread(names: list[str], positions: np.ndarray) -> pa.Array:
    return pa.array(names, pa.string()).dictionary_encode().take(positions)


def _plain_values(values: Column, *, quoted: bool) -> Column:
    """Without an integer's suffix or a string's quotes."""
    values = pc.utf8_rtrim(values, "iu")
    if quoted:
        values = pc.replace_substring_regex(values, r'^"(.*)"$', r"\1")
        values = pc.replace_substring_regex(values, r'\\(["\\])', r"\1")
        for separator, mask in _MASKS.items():
            values = pc.replace_substring(values, mask, separator)
    return values
