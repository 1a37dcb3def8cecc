"""Headless Chromium, which can reach nothing but loopback and files. Import both fixtures to use `visit`."""

import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # for what a route does not see, such as a WebSocket
]


class Visit:
    """A page, with the address of everything that it asked for and the errors that it logged."""

    def __init__(self, context):
        self.requests, self.errors = [], []
        context.route(lambda url: not _is_local(url), lambda route: route.abort())
        context.on("request", lambda request: self.requests.append(request.url))
        self.page = context.new_page()
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))


def _is_local(url):
    return urlsplit(url).scheme in ("file", "data", "blob") or urlsplit(url).hostname == "127.0.0.1"


def launch(playwright):
    if not (binary := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    return playwright.chromium.launch(executable_path=binary, args=_FLAGS)


@pytest.fixture(scope="module")
def chromium():
    """Not for the session: while Playwright's event loop runs, Dagster cannot execute a run in this process."""
    with sync_playwright() as playwright, launch(playwright) as browser:
        yield browser


@pytest.fixture
def visit(chromium):
    with chromium.new_context(viewport={"width": 1400, "height": 900}, service_workers="block") as context:
        yield Visit(context)
