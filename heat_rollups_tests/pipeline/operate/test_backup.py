from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.operate.backup import back_up
from heat_rollups_tests.projects import HEAT, make_project


def test_the_certificate_authority_goes_along_whatever_its_name(tmp_path):
    project = make_project(tmp_path / "live", HEAT + '[influxdb]\nurl = "https://localhost"\nca_file = "tls/ca.crt"\n')
    (project.root / "tls").mkdir()
    (project.root / "tls" / "ca.crt").write_text("ours")
    back_up(project, tmp_path / "copy")
    assert Pipeline.open(tmp_path / "copy").config.influxdb.ca_file.read_text() == "ours"
