import pyarrow.fs as pafs
import pytest

from heat_rollups_tests.defs.cluster.servers import SECRET, run_postgres, run_redis, run_s3
from heat_rollups_tests.serving import free_port


@pytest.fixture(scope="module")
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture
def database(postgres, monkeypatch):
    """A new one, whose URL is in HEAT_DATABASE."""
    monkeypatch.setenv("HEAT_DATABASE", url := postgres.new_database())
    return url


@pytest.fixture
def broker(tmp_path, monkeypatch):
    """A new Redis server, whose URL is in HEAT_BROKER."""
    with run_redis(tmp_path, free_port()) as url:
        monkeypatch.setenv("HEAT_BROKER", url)
        yield url


@pytest.fixture
def bucket(monkeypatch):
    """The `files` setting for a new S3 server. With these variables, the AWS SDK asks no other host for anything."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with run_s3() as port:
        place = {"region": "us-east-1", "scheme": "http", "endpoint_override": f"127.0.0.1:{port}"}
        pafs.S3FileSystem(access_key="dummy", secret_key=SECRET, allow_bucket_creation=True, **place).create_dir("heat")
        yield "s3://heat/rollups?" + "&".join(f"{name}={setting}" for name, setting in place.items())
