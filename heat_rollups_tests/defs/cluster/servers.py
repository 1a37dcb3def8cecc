"""PostgreSQL, Redis and an S3 server on loopback, as children of the tests. Each asks for SECRET."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from heat_rollups_tests.serving import free_port, wait_for

SECRET = "s3cret-of-the-tests"


def require(found, what):
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def require_module(name):
    return __import__(name) if os.environ.get("CI") else pytest.importorskip(name)


@contextmanager
def running(line, is_up, stop=signal.SIGTERM, **options):
    process = subprocess.Popen(list(map(str, line)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        wait_for(lambda: process.poll() is not None or is_up(), line[0])
        assert process.poll() is None, f"{line[0]} did not start"
        yield
    finally:
        process.send_signal(stop)
        process.wait()


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


class Postgres:
    def __init__(self):
        self.port, self._databases, self._driver = free_port(), 0, require_module("psycopg2")

    def connect(self, database="postgres"):
        return self._driver.connect(host="127.0.0.1", port=self.port, user="heat", password=SECRET, dbname=database)

    def is_up(self):
        with suppress(self._driver.OperationalError), closing(self.connect()):
            return True

    def new_database(self):
        """Its URL."""
        self._databases += 1
        with closing(self.connect()) as connection:
            connection.autocommit = True
            connection.cursor().execute(f"CREATE DATABASE heat_{self._databases}")
        return f"postgresql+psycopg2://heat:{SECRET}@127.0.0.1:{self.port}/heat_{self._databases}"


@contextmanager
def run_postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs, server = Path(require(initdb, "PostgreSQL")).resolve().parent, Postgres()
    # It refuses to run as root, and the user postgres cannot enter pytest's folders.
    user = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
    with TemporaryDirectory() as folder:
        Path(folder, "password").write_text(SECRET)
        if user:
            shutil.chown(folder, "postgres")
        create = ["-D", "data", "-U", "heat", "--pwfile", "password", "-A", "password", "-E", "UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", *create], cwd=folder, check=True, capture_output=True, **user)
        line = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", server.port, "-k", "", "-F"]
        line += ["-c", "client_connection_check_interval=500"]  # so that a killed client stops waiting for a lock
        with running(line, server.is_up, signal.SIGINT, cwd=folder, **user):
            yield server


@contextmanager
def run_redis(folder, port):
    """Yields its URL. It keeps nothing across a restart."""
    (folder / "redis.conf").write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {SECRET}\nsave ""\n')
    with running([require(shutil.which("redis-server"), "Redis"), "redis.conf"], lambda: listens(port), cwd=folder):
        yield f"redis://:{SECRET}@127.0.0.1:{port}/0"


@contextmanager
def run_s3():
    """Yields the port of moto's server, which takes any credentials."""
    require_module("moto")
    port = free_port()
    with running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], lambda: listens(port)):
        yield port
