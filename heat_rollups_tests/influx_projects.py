"""Projects that use the test server, and a small fleet whose right answers are plain."""

from heat_rollups.core.time.spans import DAY, HOUR, MINUTE
from heat_rollups_tests.projects import HEAT, Clock, at, make_project

START = at("2026-01-05")
STEP = 10 * MINUTE


def fleet_lines(start=START, end=START + 2 * DAY + HOUR, step=STEP):
    """`a` draws 6 kWh an hour at 70 °C, and `b` 12 kWh an hour at 80 °C."""
    return [
        f"substation,substation_id={key} energy_kwh={1000 + rate * (time - START) / HOUR},supply_temp_c={temp} {time}"
        for key, rate, temp in (("a", 6, 70), ("b", 12, 80))
        for time in range(start, end, step)
    ]


class Site:
    """The buckets of one test, and a project folder that can be configured again and again."""

    def __init__(self, influx, folder, create=("raw", "hourly", "daily")):
        self.influx, self.folder = influx, folder
        self.raw, self.hourly, self.daily = (
            influx.bucket(name) if name in create else influx.name(name) for name in ("raw", "hourly", "daily")
        )

    def project(self, *, pull=True, suffix="", timezone="UTC", now="2026-01-07T01:00", body=HEAT, **settings):
        places = [f'source = {{ type = "influxdb", bucket = "{self.raw}" }}'] if pull else []
        places += [
            f'publish.{tier} = {{ bucket = "{bucket}", measurement = "substation_{tier}{suffix}" }}'
            for tier, bucket in (("hourly", self.hourly), ("daily", self.daily))
        ]
        text = "\n".join([body, *places, self.influx.settings(**settings)])
        return make_project(self.folder, text, timezone=timezone, clock=Clock(now))

    def hours(self, suffix=""):
        return self.influx.points(self.hourly, f"substation_hourly{suffix}")

    def days(self, suffix=""):
        return self.influx.points(self.daily, f"substation_daily{suffix}")
