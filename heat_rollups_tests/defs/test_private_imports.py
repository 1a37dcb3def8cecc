"""Any release of Dagster's series may be installed, so none of its private modules is imported."""

import re
from pathlib import Path

import heat_rollups


def test_no_private_module_of_dagster_is_imported():
    sources = Path(heat_rollups.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(r"dagster\w*\._", path.read_text())] == []
