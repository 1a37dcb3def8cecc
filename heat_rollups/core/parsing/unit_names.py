"""Units as they stand in a column's name, or in a cell after its number."""

import re
import unicodedata

import pyarrow.compute as pc

from heat_rollups.core.parsing.text import Column, unwrap
from heat_rollups.core.units import UNITS, convertible, is_unit, same_unit

# Units that meters report but that cannot be converted here, or not as they are spelled.
# A file that names one must not pass for kWh.
_FOREIGN = r"(kilo|mega|giga)?(watt[\w -]*|joules?)"
_FOREIGN += r"|[kmg]?(w|varh?|vah?)|(k|mm?)?btu|therms?|gal(lons?)?|ft3|[cm]cf|k?cal|[nsk]m3|[mk]l|[°º] ?[cfk]|%"
_ANY = "|".join(UNITS)
_BRACKETS = re.compile(r"[\[(]\s*([^\[\]()]*?)\s*[\])]")
_GLUED = re.compile(r"(?<=[a-z\d])([kKMG]Wh|KWH|(?<![kmg])Wh|[MG]J)\b")  # as in EnergyMWh
_RATE_OR_MULTIPLE = re.compile(
    rf"\b({_ANY}) ?([/×*]|x\b)|(\bx|[×*/]) ?10+(?!\d)|[\[(] ?[\d.,^]+ ?({_ANY})\b", re.IGNORECASE
)
_AMOUNT = r"^(?P<number>[-+−]?[\d.,'’\pZ]*\d(?:[eE][+-]?\d+)?)?\pZ*(?P<unit>[\pL°º%\[(].*)$"


def looks_like_unit(text: str) -> bool:
    """Whether `text` is a unit, even one that cannot be converted."""
    text = unicodedata.normalize("NFKC", text).strip("[]() ")
    return is_unit(text) or bool(re.fullmatch(rf"({_FOREIGN}|{_ANY})(/\w+)?", text, re.IGNORECASE))


def is_plainly_unit(word: str) -> bool:
    """`M3` and `WH` may well name a meter. `m3`, `Wh` and `MWH` do not."""
    return is_unit(word) and (len(word) > 2 or (len(word) == 2 and unicodedata.normalize("NFKC", word) in UNITS))


def unit_in_name(name: str, expected: str) -> str:
    """The unit that a name states, or "" for none. Where a name only hints at one, the whole name is returned.

    `expected` is the unit that the column would have if its name said nothing.
    """
    plain = _GLUED.sub(r" \1", unicodedata.normalize("NFKC", name).replace("m^3", "m3")).strip()
    if looks_like_unit(plain):
        return plain.strip("[]() ")
    enclosed = [text for text in _BRACKETS.findall(plain) if looks_like_unit(text)]
    words = re.findall(r"[^\W_]+", _BRACKETS.sub(lambda found: "" if found[1] in enclosed else found[0], plain))
    named = enclosed + [word for word in words if len(word) > 1 and is_unit(word)]
    if not named:
        return name if words and len(words[-1]) > 1 and looks_like_unit(words[-1]) else ""
    unit = named[0]
    is_last_word = unit in words[-1:] and convertible(unit, expected)
    is_certain = enclosed or is_plainly_unit(unit) or is_last_word or same_unit(unit, expected)
    is_alone = all(same_unit(unit, other) for other in named) and not _RATE_OR_MULTIPLE.search(plain)
    return unit if is_certain and is_alone else name


def without_unit(name: str) -> str:
    """`House 1 (MWh)` and `house1_mwh` without the unit at their end."""
    if (found := re.fullmatch(r"(.+?)[ _-]*[\[(（［]([^\[(（［]+)[\])）］]", name)) and looks_like_unit(found[2]):
        return found[1]
    found = re.fullmatch(r"(.*[^ _-])[ _-]+([^ _-]+)", name)
    return found[1] if found and is_plainly_unit(found[2]) else name


def split_amounts(text: Column) -> tuple[Column, Column]:
    """The number and what follows it in cells like `10.02 MWh`. Either may be empty, and both are for a bare number."""
    parts = pc.extract_regex(unwrap(text), _AMOUNT)
    return pc.struct_field(parts, "number").fill_null(""), pc.struct_field(parts, "unit").fill_null("")
