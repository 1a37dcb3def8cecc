import numpy as np
import pytest

from heat_rollups.core.arrays.tables import values, with_columns
from heat_rollups.core.time.spans import ALWAYS
from heat_rollups.pipeline.operate.verify import check_files, verify
from heat_rollups.store.manifest import Stale
from heat_rollups_tests.fleets import steady
from heat_rollups_tests.projects import HEAT, deliver, make_project
from heat_rollups_tests.tampering import tamper

METRIC = '[metrics.total_raw]\ntype = "running_total"\nof = "substation.reading_count"\n'


@pytest.mark.parametrize(
    ("name", "configured_now", "stale"),
    [
        ("substation_raw", HEAT, None),
        ("substation_raw", HEAT.replace("measurements.substation", "measurements.other"), None),
        ("substation_raw.deliveries", HEAT, None),
        ("total_raw", HEAT + METRIC, Stale.INPUT),
        ("total_raw", HEAT, Stale.INPUT),
    ],
)
def test_a_file_that_is_copied_back_is_rebuilt_only_if_it_has_inputs(tmp_path, name, configured_now, stale):
    project = make_project(tmp_path, HEAT + METRIC)
    deliver(project, steady(range(3)), steady(range(4)))
    damaged = project.store.first(name)
    project.store.report_corrupt(damaged.file)

    assert list(check_files(make_project(tmp_path, configured_now), ALWAYS)) == []
    assert project.store.first(name).stale == stale


@pytest.mark.parametrize(("gain", "problems"), [(0.0, 0), (1e-300, 1)])
def test_the_sign_of_a_zero_is_no_difference(tmp_path, gain, problems):
    project = make_project(tmp_path, HEAT.replace("[1, 200]", "[-50, 200]"))
    deliver(project, with_columns(steady([0, 0.5, 1]), {"supply_temp_c": np.array([-0.0, 0.0, 5])}))
    built = project.store.first("substation_scan")
    assert np.signbit(values(project.store.read([built]), "temp_min")[0])
    tamper(project, "scan", "2026-01-05", "a", tell_dependants=False, temp_min=gain)

    assert project.store.first("substation_scan").hash != built.hash
    assert len(verify(project, ALWAYS)) == problems
