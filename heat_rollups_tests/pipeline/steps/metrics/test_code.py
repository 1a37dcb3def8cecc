import pytest

from heat_rollups.pipeline.steps.metrics.discover import find_metrics

CODE = """
import math
from heat_rollups import metric
from tariffs import price

LIMITS = {"low": 1}
LIMITS["high"] = 2
UNUSED = 3

def scaled(x):
    return x * LIMITS["high"]

@metric(of="substation.daily")
def cost(rows):
    return scaled(rows) * price()

@metric(of="substation.daily")
def other(rows):
    return rows + UNUSED
"""
TARIFFS = "def price():\n    return 5\n"


def code_of_cost(folder, old="", new=""):
    (folder / "metrics.py").write_text(CODE.replace(old, new))
    (folder / "tariffs.py").write_text(TARIFFS.replace(old, new))
    return next(find_metrics(folder)).define().code


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("* price()", "/ price()", True),
        ("x * LIMITS", "x + LIMITS", True),
        ('["high"] = 2', '["high"] = 4', True),
        ("return 5", "return 6", True),
        ("return 5", "return (\n5)  # a kWh", False),
        ("def cost(rows):", 'def cost(\n    rows,\n):\n    """In euros."""\n    # see the tariff', False),
        ('"high"', "'high'", False),
        ("UNUSED = 3", "UNUSED = 4", False),
        ("rows + UNUSED", "rows", False),
        ("import math", "import os, math", False),
    ],
)
def test_only_the_code_that_a_metric_runs_changes_its_hash(tmp_path, old, new, differs):
    assert (code_of_cost(tmp_path) != code_of_cost(tmp_path, old, new)) == differs
