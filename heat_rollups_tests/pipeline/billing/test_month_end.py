"""The commands of docs/month-end.md, run as a reader would."""

import re
import runpy
import shlex
from pathlib import Path

from typer.testing import CliRunner

from heat_rollups.cli import build_app

PAGE = Path(__file__).parents[3] / "docs" / "month-end.md"
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.M | re.S)


def test_each_command_prints_what_the_page_shows(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    app, lines_found = build_app(), 0
    for name, language, text in BLOCK.findall(PAGE.read_text("utf-8")):
        if language != "console":
            Path(name).write_text(text)
            continue
        for line, *shown in (each.splitlines() for each in text.split("$ ")[1:]):
            program, *arguments = shlex.split(line)
            if program == "python":
                runpy.run_path(*arguments)
                continue
            caplog.clear()
            done = CliRunner().invoke(app, arguments, catch_exceptions=False)
            printed = "\n".join([done.output, *caplog.messages])
            assert done.exit_code == 0, printed
            for expected in shown:
                pattern = ".*".join(re.escape(part.strip()) for part in expected.split("..."))
                assert re.search(f"^{pattern}$", printed, re.M), (line, expected, printed)
                lines_found += 1
    assert lines_found > 10
