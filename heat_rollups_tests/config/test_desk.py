import pytest

from heat_rollups.config.project import parse_config
from heat_rollups.errors import UserError


def desk(table):
    return parse_config(f'[measurements.heat]\nkey = "id"\ncounters.energy.field = "kwh"\n[desk]\n{table}').desk


@pytest.mark.parametrize(
    ("table", "address"),
    [
        ("", "http://127.0.0.1:3100/"),
        ("port = 8000", "http://127.0.0.1:8000/"),
        ('port = 8000\nurl = "https://Desk.example.org:443/"', "https://desk.example.org/"),
    ],
)
def test_the_desk_s_address_is_its_proxy_s_or_else_its_own(table, address):
    assert desk(table).address() == address
    assert desk(table).address("2026-01") == f"{address}?month=2026-01"


@pytest.mark.parametrize("url", ["desk.example.org", "https://example.org/desk", "https://"])
def test_an_address_that_is_not_a_whole_host_is_refused(url):
    with pytest.raises(UserError, match="a host of its own"):
        desk(f'url = "{url}"')
