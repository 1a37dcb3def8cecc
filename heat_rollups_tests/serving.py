"""`heat-rollups serve` as a child of the tests."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return found


class Server:
    def __init__(self, folder):
        self.port, self.log = free_port(), folder / "serve.log"
        self.url = f"http://127.0.0.1:{self.port}"
        with self.log.open("w") as log:
            line = [sys.executable, "-m", "heat_rollups", "serve", "--port", str(self.port)]
            self.process = psutil.Popen(line, cwd=folder, stdout=log, stderr=subprocess.STDOUT, start_new_session=True)

    def wait_until_up(self):
        wait_for(lambda: self.url in self.log.read_text() or self.process.poll() is not None, "serve")
        assert self.process.poll() is None, self.log.read_text()

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def kill(self):
        """The whole tree at once, as a power cut would."""
        with suppress(psutil.NoSuchProcess):
            for member in self.family():
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def serving(folder):
    server = Server(folder)
    try:
        server.wait_until_up()
        yield server
    finally:
        server.kill()
        print(server.log.read_text()[-5000:])
