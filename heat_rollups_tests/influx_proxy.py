"""A proxy in front of the test server that spoils chosen answers, as a network or a gateway would."""

import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import urllib3


class Reply(NamedTuple):
    status: int
    body: bytes
    # More than the body has, to break the connection in mid-answer.
    promised_length: int | None = None
    headers: dict | None = None


class Handler(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def forward():
            answer = urllib3.request(
                self.command, self.server.target + self.path, body=body, headers=dict(self.headers), timeout=60
            )
            product = {name: value for name, value in answer.headers.items() if "influxdb" in name.lower()}
            return Reply(answer.status, answer.data, headers=product)

        request = self.path.encode() + b" " + body
        self.server.requests.append(request)
        reply = self.server.tamper(request, forward)
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in (reply.headers or {}).items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(reply.promised_length or len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)

    do_GET = do_POST = relay

    def log_message(self, *_):
        pass


def pass_on(request, forward):
    return forward()


@contextmanager
def proxy_to(target, tamper=pass_on, certificate=None):
    """`tamper(request, forward)` returns the `Reply`; `request` is the path and the body. It can be set later."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.target, server.tamper, server.requests = target, tamper, []
    server.url = f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
