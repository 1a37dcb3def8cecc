"""The table of holds: which meters cannot be invoiced, and why. Whatever says that a meter is held reads this table."""

from heat_rollups.pipeline.billing.holds.hold import (
    EVERY_METER,
    GAP_CAUSES,
    REASONS,
    REPEATING,
    Hold,
    held_by_day,
    held_keys,
    held_lines,
    held_message,
    held_sentence,
)
from heat_rollups.pipeline.billing.holds.table import Holds, holds

__all__ = [
    "EVERY_METER",
    "GAP_CAUSES",
    "REASONS",
    "REPEATING",
    "Hold",
    "Holds",
    "held_by_day",
    "held_keys",
    "held_lines",
    "held_message",
    "held_sentence",
    "holds",
]
