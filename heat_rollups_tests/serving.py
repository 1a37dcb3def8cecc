"""Processes that the tests start, `heat-rollups serve` among them."""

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


class Child:
    """A Python process with its own log."""

    def __init__(self, folder, name, *arguments, **options):
        self._log = folder / f"{name}.log"
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                [sys.executable, *arguments], cwd=folder, stdout=log, stderr=subprocess.STDOUT, **options
            )

    def log(self):
        return self._log.read_text()

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def kill(self):
        """The whole tree at once, as a power cut would."""
        with suppress(psutil.NoSuchProcess):
            for member in self.family():
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        self.process.wait()


class Server(Child):
    def __init__(self, folder, command, **options):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__(folder, "serve", "-m", *command, "--port", str(self.port), start_new_session=True, **options)

    def wait_until_up(self):
        wait_for(lambda: self.url in self.log() or self.process.poll() is not None, "serve")
        assert self.process.poll() is None, self.log()

    def kill(self):
        """Its process group too, for any that it started just as it was killed."""
        super().kill()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


@contextmanager
def serving(folder, command=("heat_rollups", "serve"), **options):
    server = Server(folder, command, **options)
    try:
        server.wait_until_up()
        yield server
    finally:
        server.kill()
        print(server.log()[-5000:])
