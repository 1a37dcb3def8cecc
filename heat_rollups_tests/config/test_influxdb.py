import pytest
from pydantic import ValidationError

from heat_rollups.config.influxdb import InfluxConnection, InfluxTarget


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "http://user:s3cret@localhost:8086"},
        {"url": "http://localhost:8086?p=s3cret"},
        {"url": "http://localhost:8086", "token": "s3cret"},
        {"url": "http://localhost:8086", "token_env": "s3cret=="},
    ],
)
def test_a_secret_in_the_file_is_refused_and_not_repeated(settings):
    with pytest.raises(ValidationError) as refusal:
        InfluxConnection(**settings)
    assert "s3cret" not in str(refusal.value)


def test_the_address_needs_its_scheme_and_loses_a_final_slash():
    assert InfluxConnection(url=" http://localhost:8086/ ").url == "http://localhost:8086"
    with pytest.raises(ValidationError, match="in full"):
        InfluxConnection(url="localhost:8086")


def test_a_name_with_a_line_break_is_refused():
    with pytest.raises(ValidationError, match="line break"):
        InfluxTarget(bucket="b", measurement="a\nb")
