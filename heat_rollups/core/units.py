"""Units of energy and volume, and converting between them."""

import re
import unicodedata
from fractions import Fraction

import numpy as np

from heat_rollups.errors import UserError

_JOULES = {"Wh": 3600, "kWh": 3600 * 10**3, "MWh": 3600 * 10**6, "GWh": 3600 * 10**9}
_JOULES |= {"J": 1, "kJ": 10**3, "MJ": 10**6, "GJ": 10**9, "TJ": 10**12, "Mcal": 4_186_800, "Gcal": 4_186_800_000}
_LITRES = {"l": 1, "hl": 100, "m3": 1000}
_SIZES = {
    name.lower(): (quantity, size)
    for quantity, sizes in (("energy", _JOULES), ("volume", _LITRES))
    for name, size in sizes.items()
}
UNITS = (*_JOULES, *_LITRES)
_SIGNIFICANT_DIGITS = 15  # what a float64 always keeps of a decimal number


def is_unit(name: str) -> bool:
    return _spelling(name) in _SIZES


def same_unit(one: str, other: str) -> bool:
    return _spelling(one) == _spelling(other)


def convertible(source: str, target: str) -> bool:
    quantities = {_SIZES.get(_spelling(name), (_spelling(name), 1))[0] for name in (source, target)}
    return len(quantities) == 1


def factor(source: str, target: str) -> Fraction:
    """How many `target` units one `source` unit is. Letter case does not matter, except that mWh is not MWh."""
    if same_unit(source, target):
        return Fraction(1)
    for name in (source, target):
        if not is_unit(name):
            raise UserError(f"Cannot convert {source} to {target}: the units are {', '.join(UNITS)}.")
    (source_quantity, source_size), (target_quantity, target_size) = (_SIZES[_spelling(n)] for n in (source, target))
    if source_quantity != target_quantity:
        raise UserError(f"Cannot convert {source} ({source_quantity}) to {target} ({target_quantity}).")
    return Fraction(source_size, target_size)


def convert(values: np.ndarray, source: str, target: str) -> np.ndarray:
    """`values` in the `target` unit, without the noise of binary arithmetic: 1.001 MWh is exactly 1001 kWh."""
    ratio = factor(source, target)
    if ratio == 1:
        return values
    with np.errstate(all="ignore"):
        scaled = values * float(ratio.numerator) / float(ratio.denominator)
        decimals = _SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.abs(scaled)))
        shift = 10.0**decimals
        return np.where((decimals >= 0) & (decimals <= 22), np.rint(scaled * shift) / shift, scaled)


def _spelling(name: str) -> str:
    plain = re.sub(r"[\s\[\]()^·.]", "", unicodedata.normalize("NFKC", name))
    return plain if plain == "mWh" else re.sub(r"^(lit(re|er)s?|ltr)$", "l", plain.lower())
