import numpy as np

from heat_rollups.core.time.spans import ALWAYS
from heat_rollups.pipeline.steps.cascade import DailyStep
from heat_rollups.report.charts import list_charts, read_grains
from heat_rollups.report.packing import Grids
from heat_rollups.report.scope import Scope
from heat_rollups_tests.billing import START, hours
from heat_rollups_tests.projects import deliver, make_project, readings

CONFIG = """
[measurements.substation]
key = "substation_id"
counters.volume = { field = "m3", unit = "m3" }
counters.forward = { field = "m3_x_supply", unit = "m3C" }
gauges.supply = { ratio = ["forward", "volume"] }
"""


def test_a_ratio_has_a_chart_in_which_meters_weigh_as_their_divisor(tmp_path):
    project, time = make_project(tmp_path, CONFIG, start=START), hours()
    drawn = np.arange(len(time), dtype=float)
    meters = ("a", drawn, 70), ("b", 3 * drawn, 80)
    deliver(project, *(readings(time, key, m3=m3, m3_x_supply=m3 * warmth) for key, m3, warmth in meters))
    scope = Scope(project.graph.only(DailyStep), ALWAYS)
    charts = list_charts(scope)
    assert (charts[-1]["title"], charts[-1]["unit"]) == ("Supply", "°C")
    grains = read_grains(scope, charts, Grids())
    assert [grains[grain]["fleet"]["supply_mean"][0] for grain in ("day", "hour")] == [77.5, 77.5]
