"""This module converts between units of energy and volume. A unit may have a power of ten before it, as `0.01 GJ`."""

import re
import unicodedata
from fractions import Fraction
from functools import lru_cache

import numpy as np

from heat_rollups.errors import UserError

_BTU = Fraction("1055.05585262")  # joules, by the International Table
_JOULES: dict[str, Fraction | int] = {"Wh": 3600, "kWh": 3600 * 10**3, "MWh": 3600 * 10**6, "GWh": 3600 * 10**9}
_JOULES |= {"J": 1, "kJ": 10**3, "MJ": 10**6, "GJ": 10**9, "TJ": 10**12, "Mcal": 4_186_800, "Gcal": 4_186_800_000}
_JOULES |= {"MMBtu": _BTU * 10**6, "therms": _BTU * 10**5}
_LITRES: dict[str, Fraction | int] = {"l": 1, "dm3": 1, "hl": 100, "m3": 1000}
_SIZES = {
    name.lower(): (quantity, Fraction(size))
    for quantity, sizes in (("energy", _JOULES), ("volume", _LITRES))
    for name, size in sizes.items()
}
UNITS = (*_JOULES, *_LITRES)
FRACTION_OR_POWER = r"0[.,]0*1|(?:1[eE]|10\^)[-+]?\d\d?"
_MULTIPLE = re.compile(rf"({FRACTION_OR_POWER}|10+) +(\w\w.*|l)")  # 10 L is likelier a flat
_SIGNIFICANT_DIGITS = 15  # what a float64 always keeps of a decimal number


def is_unit(name: str) -> bool:
    return _measure(name)[0] in ("energy", "volume")


def same_unit(one: str, other: str) -> bool:
    return _measure(one) == _measure(other)


def convertible(source: str, target: str) -> bool:
    return _measure(source)[0] == _measure(target)[0]


def factor(source: str, target: str) -> Fraction:
    """Return how many `target` units one `source` unit is. Letter case does not matter, but mWh is not MWh."""
    if same_unit(source, target):
        return Fraction(1)
    for name in (source, target):
        if not is_unit(name):
            raise UserError(f"Cannot convert {source} to {target}: the units are {', '.join(UNITS)}.")
    (source_quantity, source_size), (target_quantity, target_size) = _measure(source), _measure(target)
    if source_quantity != target_quantity:
        raise UserError(f"Cannot convert {source} ({source_quantity}) to {target} ({target_quantity}).")
    return source_size / target_size


def convert(values: np.ndarray, source: str, target: str) -> np.ndarray:
    """Return `values` in the `target` unit, without the noise of binary arithmetic: 1.001 MWh is exactly 1001 kWh."""
    ratio = factor(source, target)
    if ratio == 1:
        return values
    with np.errstate(all="ignore"):
        scaled = values * float(ratio.numerator) / float(ratio.denominator)
        decimals = _SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.abs(scaled)))
        shift = 10.0**decimals
        return np.where((decimals >= 0) & (decimals <= 22), np.rint(scaled * shift) / shift, scaled)


@lru_cache(maxsize=1024)
def _measure(name: str) -> tuple[str, Fraction]:
    """Return a unit's quantity, and its size in joules or litres. An unknown unit is a quantity of its own."""
    plain, times = unicodedata.normalize("NFKC", name).strip("[]() "), Fraction(1)
    if multiple := _MULTIPLE.fullmatch(plain):
        plain, times = multiple[2], Fraction(multiple[1].replace(",", ".").replace("10^", "1e"))
    quantity, size = _SIZES.get(spelling := _spelling(plain), (f"[{spelling}]", Fraction(1)))
    return quantity, size * times


def _spelling(name: str) -> str:
    if name.lower() == "therm":  # with a full stop it is short for thermal
        return "therms"
    plain = re.sub(r"[\s\[\]()^·.]", "", name)
    if plain.startswith("mWh"):
        return plain
    without_kind = re.sub(r"(wh|j)[_-]?(th|therm|el)$", r"\1", plain.lower())
    return re.sub(r"^(lit(re|er)s?|ltr)$", "l", without_kind)
