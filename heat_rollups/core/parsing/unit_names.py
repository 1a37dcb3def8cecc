"""This module finds units in a column's name, or in a cell after its number."""

import re
import unicodedata

import pyarrow.compute as pc

from heat_rollups.core.parsing.text import Column, unwrap
from heat_rollups.core.units import FRACTION_OR_POWER, UNITS, convertible, is_unit, same_unit

UNIT_WORD = re.compile(r"unitofmeasure(ment)?|units?|uom|(mass)?einheit|enhed|enhet|eenheid|unité|yksikkö")

# Units that meters report but that cannot be converted here, or not as they are spelled.
# A file that names one must not pass for kWh.
_FOREIGN_HEAT = r"(kilo|mega|giga)?(joules?|calories?)|[kmg]?cal|(k|mm?)?btus?|d(ek|ec)atherms?|dth|toe|[td]wh|pj"
_FOREIGN_HEAT += r"|[km]?lbs?|kg|tons?|tonnes?"  # of steam
_FOREIGN = rf"{_FOREIGN_HEAT}|(kilo|mega|giga)?watt[\w -]*|[kmg]?(w|ws|varh?|vah?)|(im)?pulses?|[°º] ?[cfk]|%|m2"
_FOREIGN += r"|k?gal(lons?)?|ft3|[chmk]cf|cbm|(vol\w*|[cmnskh]|da)m3|m3\w|[cdmk]l|cubic[\w -]*|kubik\w*"
_FOREIGN += r"|(kilo|mega|milli|hecto)lit(re|er)s?|[кмг]вт\w{0,3}|[кмг]кал|[кмг]дж|м3"
_ANY = "|".join(UNITS)
_BRACKETS = re.compile(r"[\[(]\s*([^\[\]()]*?)\s*[\])]")
_GLUED = re.compile(  # as in EnergyMWh
    r"(?i:[kmg]wh|mmbtu)|(?<=[a-z\d])Wh(?![a-z])|(?<![A-Z])[kMGT]J(?=th|[A-Z][a-z]|\b)|(?<=[a-z]{4})[gm]j\b|(?<=\d)m3"
)
_RAISED = re.compile(r"(?<!\d)10([⁻⁰¹²³⁴-⁹]+)")
_WORD = re.compile(rf"(?:(?<![^\W_])(?<!\d[.,])(?:{FRACTION_OR_POWER}) +)?[^\W_]+(?![\w]*['’]\w)")

# What may change the meaning of a name's unit, and is not understood. In the last, § stands for the unit, and ¶ for
# a unit that fills its brackets.
_NUMBER_BEGINS, _NUMBER_ENDS = r"(?<![^\W_])(?<!\d[.,])", r"(?![^\W_])(?![.,]\d)"
_SCALE = re.compile(
    rf"{_NUMBER_BEGINS}({FRACTION_OR_POWER}|0_0*1|10+ ?[x×]|000s?){_NUMBER_ENDS}"
    rf"|((?<![a-z])x|[×*/÷]) ?(10+|1[.,]000|0[.,]\d+)(?!\d)"
    r"|(?<![a-z])((thousand|million|hundred|ten)(th)?s|thousand|million|tausend|tsd|mio|kilo|mega|milli|factor)(?![a-z])",
    re.IGNORECASE,
)
_BESIDE_UNIT = re.compile(
    r"[§¶][ _]*([/×*·⋅^]|-\d|(x|per|pro)(?![a-z]))"  # a rate or a product
    r"|§[ _.-]*(°|(h|s|k|10+)(?![^\W_]))"
    r"|([×*·⋅]|(?<![^\W_])([mkg]|(?-i:[cdhnuμ])|da|my|per|pro|10+|(10|e)[-+*]+\d))[ _-]*§"  # a prefix or factor
    rf"|{_NUMBER_BEGINS}\d+[.,]\d+ *§|[\[(] ?10+ ?[\])]"
    r"|[\[(](?=[^\])]*§)[^\])]*\d",  # any other number in the unit's brackets
    re.IGNORECASE,
)
_AMOUNT = r"^(?P<number>[-+−]?[\d.,'’\pZ]*\d(?:[eE][+-]?\d+)?)?\pZ*(?P<unit>[\pL°º%\[(].*)$"


def looks_like_unit(text: str) -> bool:
    """Return whether `text` is a unit, even one that cannot be converted."""
    text = unicodedata.normalize("NFKC", text).strip("[]() ")
    return is_unit(text) or bool(re.fullmatch(rf"({_FOREIGN}|{_ANY})(/\w+)?", text, re.IGNORECASE))


def is_plainly_unit(word: str) -> bool:
    """Return whether a word can only be a unit, as `m3`, `Wh` and `MWH` can. `M3` and `WH` may well name a meter."""
    if word[:1].isdigit():  # an amount
        return False
    return is_unit(word) and (len(word) > 2 or (len(word) == 2 and unicodedata.normalize("NFKC", word) in UNITS))


def unit_in_name(name: str, expected: str) -> str:
    """Return the unit that a name states, with its factor, or "" if it seems to state none.

    A name that is not understood whole is returned as it is, which no unit converts to. `expected` is the unit that
    the column would have if its name said nothing.
    """
    if looks_like_unit(written := _normalise(name)):
        return written.strip("[]() ")
    named: list[str] = []

    def take(text: str, is_one: bool, mark: str, found: re.Match[str]) -> str:
        named.extend([text] if is_one else [])
        return mark if is_one else found[0]

    rest = _BRACKETS.sub(lambda found: take(found[1], looks_like_unit(found[1]), "¶", found), written)
    is_enclosed, rest = bool(named), _GLUED.sub(r" \g<0> ", rest).strip()
    rest = _WORD.sub(lambda found: take(found[0], _may_be_unit(found[0], expected), "§", found), rest)
    if not named:
        return (
            name if _SCALE.search(rest) or re.search(r"(?<![a-z])therm\W*$|[°º] ?[cf]\b", rest, re.IGNORECASE) else ""
        )
    unit = named[0]
    ends_the_name = rest.endswith("§") and convertible(unit, expected) and unit not in ("L", "J", "j")
    is_certain = is_enclosed or is_plainly_unit(unit.split()[-1]) or ends_the_name or same_unit(unit, expected)
    is_alone = all(same_unit(unit, other) for other in named) and not (_SCALE.search(rest) or _BESIDE_UNIT.search(rest))
    may_mean_thermal = unit.lower() == "therm"
    return unit if is_certain and is_alone and not may_mean_thermal else name


def may_hold(name: str, unit: str) -> bool:
    """Return whether a column's name speaks of this unit's quantity, even in a unit that cannot be converted."""
    stated = unit_in_name(name, unit)
    is_foreign_heat = re.search(rf"(?<![a-z])({_FOREIGN_HEAT})(?![a-z/])", stated, re.IGNORECASE)
    return convertible(stated, unit) or bool(is_foreign_heat and convertible(unit, "kWh"))


def has_unit_in_key(key: str) -> bool:
    """Return whether a key states a unit. A meter may be called m3 or WH 2, so only brackets and plain units count."""
    words = re.findall(r"[^\W_]+", _GLUED.sub(r" \g<0> ", _normalise(key)))
    return bool(_BRACKETS.search(key)) or (len(words) > 1 and any(map(is_plainly_unit, words)))


def _may_be_unit(word: str, expected: str) -> bool:
    if len(word) == 1:
        return is_unit(word) and convertible(word, expected)
    return word.lower() != "therm" and looks_like_unit(word)


def _normalise(name: str) -> str:
    plain = unicodedata.normalize("NFKC", _RAISED.sub(r"1e\1", name)).replace("−", "-")
    return re.sub(r"(?<=[mt])\^(?=[23])", "", " ".join(plain.split()))


def without_unit(name: str) -> str:
    """Return a name like `House 1 (MWh)` or `house1_mwh` without the unit at its end."""
    if (found := re.fullmatch(r"(.+?)[ _-]*[\[(（［]([^\[(（［]+)[\])）］]", name)) and looks_like_unit(found[2]):
        return found[1]
    found = re.fullmatch(rf"(.*?[^ _-])(?: (?:{FRACTION_OR_POWER}))?[ _-]+([^ _-]+)", name)
    return found[1] if found and is_plainly_unit(found[2]) else name


def split_amounts(text: Column) -> tuple[Column, Column]:
    """Split cells like `10.02 MWh` into number and unit. Either may be empty, and both are for a bare number."""
    parts = pc.extract_regex(unwrap(text), _AMOUNT)
    return pc.struct_field(parts, "number").fill_null(""), pc.struct_field(parts, "unit").fill_null("")
