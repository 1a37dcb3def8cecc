"""This module keeps other sites from reading the desk, framing it or making it act."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from heat_rollups.config.desk import LOOPBACK, DeskConfig

NO_FRAMES = "frame-ancestors 'none'"
_OWN_NAMES = (LOOPBACK, "localhost")  # on any port, since a tunnel may change it
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; connect-src 'self'; img-src data:; "
        f"form-action 'self'; base-uri 'none'; {NO_FRAMES}"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Guards:
    """This middleware refuses requests from other sites, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, config: DeskConfig) -> None:
        self._app, self._config = app, config

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope["method"], Headers(scope=scope))
        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_guarded)

    def _refusal(self, method: str, headers: Headers) -> str:
        host, url, name_header = headers.get("host", "").lower(), self._config.url, self._config.name_header
        name, _, port = host.partition(":")
        is_local = name in _OWN_NAMES and (port.isdigit() or not port)
        if not (is_local or (url and host == urlsplit(url).netloc)):
            return "The desk does not answer under this name. Behind a proxy, set `url` under [desk]."
        own_origins = {url, f"http://{host}" if is_local else url} - {""}
        if method not in ("GET", "HEAD") and headers.get("origin") not in own_origins:
            return "The desk acts only on what is sent from its own pages."
        if name_header and not headers.get(name_header, "").strip():
            return f"The request has no {name_header} header. Open the desk through its proxy."
        return ""
