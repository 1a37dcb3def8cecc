"""This module serves the desk. A GET only shows, a POST acts, and one request is worked on at a time."""

import os
import secrets
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.resources import files
from math import isnan
from urllib.parse import quote, unquote

import uvicorn
from filelock import FileLock
from jinja2 import ChoiceLoader, PackageLoader
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from heat_rollups.config.desk import LOOPBACK
from heat_rollups.core.time.spans import ALWAYS
from heat_rollups.core.words import counted
from heat_rollups.desk import figures, history, holds, meters, months, readings
from heat_rollups.desk.desk import PATIENCE_S, Desk
from heat_rollups.desk.forms import Done, OutOfDate, Page, Unconfirmed, WebForm, address, one_line
from heat_rollups.desk.guards import Guards
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.holds import REASONS
from heat_rollups.pipeline.billing.wording import amount
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.project.project import DESK_LOCK
from heat_rollups.report import labels
from heat_rollups.report.page import read_library, read_web, templates

Shows = Callable[[Desk, WebForm], Page | Response]
Acts = Callable[[Desk, WebForm], Done]

PAGES: dict[str, Shows] = {
    "/": months.month_page,
    "/invoices": months.download,
    "/report": months.report,
    "/hold": holds.hold_page,
    "/together": holds.together_page,
    "/meters": meters.search_page,
    "/meter": meters.meter_page,
    "/figures": figures.figures,
    "/files": readings.files_page,
    "/history": history.history_page,
    "/name": lambda desk, form: Page("name.html", {}),
}
ACTIONS: dict[str, Acts] = {
    "/close": months.close,
    "/reopen": months.reopen,
    "/repair": months.repair,
    "/answer": holds.answer,
    "/move": meters.move,
    "/retire": meters.retire,
    "/reading": readings.enter_reading,
    "/dismiss": readings.dismiss,
    "/take-back": history.take_back,
    "/put-back": history.put_back,
}
_NEVER_WAIT = ("/hold", "/together", "/figures")  # these pages do not wait for earlier answers to be in force
_MOST_FORM_BYTES = 10**6
_NAME_COOKIE, _NAME_KEPT_S = "heat_rollups_clerk", 365 * 86_400
_MESSAGES_KEPT = 100
_TIME_TO_STOP_S = 10


@contextmanager
def running_desk(project: Pipeline, port: int, measurement: str | None = None) -> Iterator[str]:
    """Serve the desk from a thread while the block lasts, and give its address. Port 0 is any that is free."""
    app = _build_app(Desk(Pipeline.open(project.root, project.clock), measurement))
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=_TIME_TO_STOP_S
    )
    try:
        listening = socket.create_server((LOOPBACK, port))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise UserError(f"the desk cannot listen on port {port} ({why}); set another `port` under [desk]") from None
    with listening:
        server, url = uvicorn.Server(config), f"http://{LOOPBACK}:{listening.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listening]], daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def _build_app(desk: Desk) -> Starlette:
    site = _Site(desk)
    routes = [Route(path, partial(site.show, page)) for path, page in PAGES.items()]
    routes += [Route(path, partial(site.act, action), methods=["POST"]) for path, action in ACTIONS.items()]
    routes += [Route("/upload", site.upload, methods=["POST"]), Route("/sign", _sign, methods=["POST"])]
    routes += [Route(f"/{name}", partial(_static, name)) for name in _STATIC]
    return Starlette(
        routes=routes,
        middleware=[Middleware(Guards, config=desk.project.config.desk)],
        exception_handlers={Unconfirmed: _ask, UserError: _refuse, OSError: _refuse},
    )


class _Site:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._turn, self._name_header = desk, threading.Lock(), desk.project.config.desk.name_header
        self._said: dict[str, Done] = {}
        self._templates = templates(
            ChoiceLoader([PackageLoader(__package__, "web"), PackageLoader("heat_rollups.report", "web")])
        )
        self._templates.globals |= {"desk": desk, "labels": labels, "REASONS": REASONS, "ALWAYS": ALWAYS}
        self._templates.globals |= {each.__name__: each for each in (address, amount, counted, isnan, holds.hold_id)}
        self._templates.globals["hold_address"] = partial(holds.hold_address, desk)

    def show(self, page: Shows, request: Request) -> Response:
        form = WebForm(request.url.query, self._clerk(request))
        with self._turn:
            try:
                if request.url.path in _NEVER_WAIT:
                    self._desk.settle(0)
                elif not self._desk.settle(PATIENCE_S):
                    return self._render(Page("waiting.html", {"query_string": request.url.query}), form, request)
                shown = page(self._desk, form) if form.clerk else Page("name.html", {})
                return shown if isinstance(shown, Response) else self._render(shown, form, request)
            except (UserError, OSError) as error:
                return self._render(Page("error.html", {"error": str(error)}), form, request, 400)

    async def act(self, action: Acts, request: Request) -> Response:
        form = WebForm(await _read_form(request), self._signed(request))
        return await run_in_threadpool(self._act, action, form)

    async def upload(self, request: Request) -> Response:
        form = WebForm(request.url.query, self._signed(request))
        arriving = self._desk.project.root / readings.ARRIVALS / f".{secrets.token_hex(8)}.part"
        arriving.parent.mkdir(parents=True, exist_ok=True)
        try:
            with arriving.open("xb") as file:
                async for piece in _body(request, readings.MOST_UPLOADED_BYTES):
                    file.write(piece)
            return await run_in_threadpool(self._act, partial(readings.take_file, arrived=arriving), form)
        finally:
            arriving.unlink(missing_ok=True)

    def _act(self, action: Acts, form: WebForm) -> Response:
        """Run an action, and reply with the page to open next. The file lock keeps out a second desk on the project."""
        self._desk.project.store.refuse_read_only()
        with self._turn, FileLock(self._desk.project.root / DESK_LOCK):
            self._desk.settle(0 if action is holds.answer else None)
            done, token = action(self._desk, form), secrets.token_hex(6)
            self._said = dict([*self._said.items(), (token, done)][-_MESSAGES_KEPT:])
        return JSONResponse({"next": f"{done.next}{'&' if '?' in done.next else '?'}said={token}"})

    def _render(self, page: Page, form: WebForm, request: Request, status: int = 200) -> Response:
        context = {"clerk": form.clerk, "can_rename": not self._name_header, "path": request.url.path}
        context["said"] = self._said.get(form["said"])
        return HTMLResponse(self._templates.get_template(page.template).render(context | page.context), status)

    def _clerk(self, request: Request) -> str:
        if self._name_header:  # Starlette reads a header as Latin-1, and a proxy sends a name in UTF-8
            return one_line(request.headers[self._name_header].encode("latin-1").decode(errors="replace"))
        return one_line(unquote(request.cookies.get(_NAME_COOKIE, "")))

    def _signed(self, request: Request) -> str:
        if clerk := self._clerk(request):
            return clerk
        raise OutOfDate("the desk no longer has your name")


async def _sign(request: Request) -> Response:
    if not (name := WebForm(await _read_form(request), "").text("name")):
        raise UserError("Fill in your name.")
    response = JSONResponse({"next": ""})
    response.set_cookie(_NAME_COOKIE, quote(name[:100]), _NAME_KEPT_S, httponly=True)
    return response


async def _read_form(request: Request) -> str:
    return b"".join([piece async for piece in _body(request, _MOST_FORM_BYTES)]).decode(errors="replace")


async def _body(request: Request, most: int) -> AsyncIterator[bytes]:
    too_large = UserError(f"The desk takes up to {most / 10**6:,g} MB. Copy a larger file into the inbox folder.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    async for piece in request.stream():
        if (most := most - len(piece)) < 0:
            raise too_large
        yield piece


def _ask(request: Request, question: Exception) -> Response:
    return JSONResponse({"question": vars(question)})


def _refuse(request: Request, error: Exception) -> Response:
    is_stale = isinstance(error, OutOfDate)
    return JSONResponse({"error": labels.sentence(str(error)), "is_stale": is_stale}, 409 if is_stale else 400)


def _own(name: str) -> str:
    return (files(__package__) / "web" / name).read_text(encoding="utf-8")


_STATIC: dict[str, Callable[[], str]] = {
    "desk.css": lambda: read_web("page.css") + _own("desk.css"),
    "desk.js": lambda: _own("desk.js"),
    "charts.js": lambda: _own("figures.js") + read_web("data.js", "charts.js") + _own("charts.js"),
    "plotly.js": cache(read_library),
}


def _static(name: str, request: Request) -> Response:
    headers = {"cache-control": "private, max-age=86400"} if name == "plotly.js" else None
    return Response(_STATIC[name](), headers=headers, media_type="text/css" if ".css" in name else "text/javascript")
