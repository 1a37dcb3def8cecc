"""A small town with faults that any judge holds, and a clerk who sends the desk's forms without a browser."""

import html
import json
import re
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import numpy as np

from heat_rollups.core.time.spans import DAY
from heat_rollups_tests.projects import HEAT, Clock, at, deliver, make_project, readings

START, END = "2025-12-01", "2026-02-04"
ODD = "=<b>Ærø</b> #1"
CONFIG = HEAT + 'counters.volume = { field = "volume_m3", unit = "m3" }\n'
_SILENT_FROM = {"quiet": "2026-01-20", "gone": "2026-01-12", "walked": "2026-01-25", ODD: "2026-01-28"}


def meter(key, rate):
    """Is read at each midnight, and uses `rate` kWh a day and a cubic metre for each 50 kWh."""
    time = np.arange(at(START), at(_SILENT_FROM.get(key, END)) + 1, DAY)
    used = (time - at(START)) / DAY * rate
    is_new = (key == "swapped") * (time >= at("2026-01-15"))
    energy, volume = 10_000 + used + 60_000 * is_new, 500 + used / 50 + 2000 * is_new
    return readings(time, key, energy_kwh=energy, volume_m3=volume, supply_temp_c=70)


def make_town(folder, config=CONFIG):
    """Each meter uses 100 kWh a day. On 14 January, `swapped` goes from 14,400 to 74,500 kWh."""
    keys = [*(f"m{n}" for n in range(1, 7)), "swapped", *_SILENT_FROM]
    project = make_project(folder, config, start=START, clock=Clock("2026-02-05T09:00"))
    devices = "".join(f"{key},Elm Street {n}\n" for n, key in enumerate(keys, 1))
    (folder / "devices.csv").write_text(f"substation_id,address\n{devices}", encoding="utf-8")
    tenancies = "".join(f"{key},Tenant {n},2020-01-01,\n" for n, key in enumerate(keys, 1))
    (folder / "tenancies.csv").write_text(f"substation_id,customer,from,to\n{tenancies}", encoding="utf-8")
    deliver(project, *(meter(key, 100) for key in keys))
    return project


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def words(self):
        return " ".join(html.unescape(re.sub("<[^>]*>", "", self.text)).split())

    def link(self, path):
        return html.unescape(re.search(rf'"({path}\?[^"]*)"', self.text)[1])

    def field(self, name):
        return html.unescape(re.search(rf'name="{name}" value="([^"]*)"', self.text)[1])


class Clerk:
    def __init__(self, url, name="Anna"):
        self.url, self.headers = url, {"Cookie": f"heat_rollups_clerk={quote(name)}", "Origin": url}

    def send(self, method, path, body=None, **headers):
        """A header that is None is left out."""
        headers = {name: value for name, value in (self.headers | headers).items() if value is not None}
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=120)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, dict(response.getheaders()), response.read().decode(errors="replace"))

    def get(self, path, **query):
        return self.send("GET", f"{path}?{urlencode(query)}" if query else path)

    def post(self, path, **fields):
        return self.send("POST", path, urlencode(fields, doseq=True))

    def do(self, path, **fields):
        """Sends a form, confirms it if asked to, and returns the page that opens next."""
        reply = self.post(path, **fields).json
        if "question" in reply:
            reply = self.post(path, **fields, confirmed=reply["question"]["token"]).json
        assert "next" in reply, reply
        return self.get(reply["next"])

    def hold(self, key, month="2026-01"):
        """The fields that the page of a meter's first hold in a month sends with an answer."""
        page = self.get(self.get("/meter", key=key, month=month).link("/hold"))
        return {"month": month, "ticket": page.field("ticket")}

    def meter(self, key):
        return {"key": key, "version": self.get("/meter", key=key).field("version")}
