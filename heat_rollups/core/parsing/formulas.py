"""Keeping text in a CSV file from being run as a formula by a spreadsheet."""

import pyarrow.compute as pc

from heat_rollups.core.parsing.text import Column

# Text that already looks guarded is guarded again, so that removing one apostrophe always restores it.
_RISKY = r"'*[-=+@\t\r]"
_HARMLESS = r"^(-|[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)$"


def guard_formulas(text: Column) -> Column:
    risky = pc.and_not(pc.match_substring_regex(text, f"^{_RISKY}"), pc.match_substring_regex(text, _HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def unguard_formulas(text: Column) -> Column:
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'({_RISKY})", r"\1")
