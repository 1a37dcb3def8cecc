import pytest


@pytest.fixture
def save(tmp_path):
    def save(content, name="input.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
