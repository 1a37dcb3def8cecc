"""This module writes a new project folder."""

import json
from datetime import date
from importlib.resources import files
from pathlib import Path
from string import Template

from heat_rollups.config.project import CONFIG_FILE, parse_config
from heat_rollups.errors import UserError

TEMPLATES = ("heat", "farm")
_DAGSTER_FILES = ("dagster.yaml", "workspace.yaml")

_INFLUXDB = """
# Credentials come from the environment: INFLUXDB_TOKEN, or INFLUXDB_USERNAME and INFLUXDB_PASSWORD.
[influxdb]
url = {url}
# org = "your-org"            # InfluxDB 2
# ca_file = "ca.pem"          # a private certificate authority
# publish_from = 2026-01-01   # the cut-over day: nothing before it is touched
"""
_INFLUXDB_PLACES = {
    "source": """
source = { type = "influxdb", bucket = "heat_raw", measurement = "substation" }
publish.hourly = { bucket = "heat_hourly", measurement = "substation_hourly" }
publish.daily = { bucket = "heat_daily", measurement = "substation_daily" }
""",
    "soil_source": """source = { type = "influxdb", bucket = "farm-telemetry" }
publish = { bucket = "farm-telemetry-1m", measurement = "soil_moisture" }
""",
    "gps_source": """source = { type = "influxdb", bucket = "farm-telemetry" }
publish = { bucket = "farm-telemetry-1m", measurement = "gps_position" }
""",
}
_SIMULATED_PLACES = {
    place: f'source = {{ type = "simulator", model = "{model}" }}\n'
    for place, model in (("source", "heat"), ("soil_source", "soil"), ("gps_source", "gps"))
}


def write_project(
    folder: Path,
    *,
    timezone: str,
    template: str = "heat",
    start: date | None = None,
    influxdb: str | None = None,
    simulated: bool = False,
) -> None:
    if template not in TEMPLATES:
        raise UserError(f"there is no template `{template}`; choose {' or '.join(TEMPLATES)}")
    if (folder / CONFIG_FILE).exists():
        raise UserError(f"{folder} is a project already; edit its {CONFIG_FILE}, or choose another folder")
    places = _INFLUXDB_PLACES if influxdb else _SIMULATED_PLACES if simulated else dict.fromkeys(_SIMULATED_PLACES, "")
    config = Template(read_template(f"{template}.toml")).substitute(
        places,
        timezone=json.dumps(timezone),
        start=f"start = {start}" if start else "# start = 2026-01-01",
        connection=_INFLUXDB.format(url=json.dumps(influxdb)) if influxdb else "",
    )
    parse_config(config)
    (folder / "inbox").mkdir(parents=True, exist_ok=True)
    for name in _DAGSTER_FILES:
        if not (folder / name).exists():
            (folder / name).write_text(read_template(name), encoding="utf-8")
    (folder / CONFIG_FILE).write_text(config.rstrip() + "\n", encoding="utf-8")


def read_template(name: str) -> str:
    return (files("heat_rollups") / "templates" / name).read_text(encoding="utf-8")
