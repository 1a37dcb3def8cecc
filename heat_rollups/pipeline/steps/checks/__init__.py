"""This package checks stored days against their hours and registers, and for meters that fail to report."""

from heat_rollups.pipeline.steps.checks.days import check_days, unfit_days
from heat_rollups.pipeline.steps.checks.kinds import (
    COVERAGE,
    NOT_NEGATIVE,
    RECONCILES,
    SILENCE,
    Check,
    CheckedDay,
    Verdict,
    checks_of,
)

__all__ = [
    "COVERAGE",
    "NOT_NEGATIVE",
    "RECONCILES",
    "SILENCE",
    "Check",
    "CheckedDay",
    "Verdict",
    "check_days",
    "checks_of",
    "unfit_days",
]
