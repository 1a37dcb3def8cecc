import pytest

from heat_rollups.core.spans import ALWAYS
from heat_rollups.pipeline.verify import check_files
from heat_rollups.store.manifest import Stale
from heat_rollups_tests.fleets import steady
from heat_rollups_tests.projects import HEAT, deliver, make_project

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
