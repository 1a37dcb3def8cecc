"""Changing stored figures as a fault in the code would, so that the checks have something to find."""

import numpy as np

from heat_rollups.core.arrays.tables import texts, values, with_columns
from heat_rollups.core.time.spans import Span
from heat_rollups_tests.projects import at


def tamper(project, tier, moment, key, *, tell_dependants=True, **gains):
    """Add `gains` to columns of one meter's row in substation_`tier`."""
    step, start = project.graph.steps[f"substation_{tier}"], at(moment)

    def work(edit):
        [old] = edit.partitions(step.name, Span(start, start + 1))
        rows = edit.read([old])
        own = np.array(texts(rows, "key").to_pylist()) == key
        rows = with_columns(rows, {name: values(rows, name) + gain * own for name, gain in gains.items()})
        draft = old._replace(told=False, file=None, first_row=0)
        changed = edit.write([draft], rows, np.array([0, rows.num_rows]), {start: old})
        if tell_dependants:
            step.mark_dependants(edit, changed, {start: old})

    project.store.change(work)
