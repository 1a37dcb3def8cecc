"""The tutorial, followed word for word in a shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"
BLOCK = re.compile(r'^```(?:csv title="(?P<file>.+)"|console)\n(?P<text>(?s:.*?))^```$', re.MULTILINE)


def followed(page, folder):
    """The page with what its commands print now."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(command):
        nonlocal folder
        if command.startswith("cd "):
            folder /= command.removeprefix("cd ")
            return ""
        shell = ["bash", "-o", "pipefail", "-c", command]
        done = subprocess.run(
            shell, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    def follow(block):
        if block["file"]:
            (folder / block["file"]).write_text(block["text"])
            return block[0]
        commands = re.findall(r"^\$ (.*)$", block["text"], re.MULTILINE)
        return "```console\n" + "".join(f"$ {command}\n{run(command)}" for command in commands) + "```"

    return BLOCK.sub(follow, page)


def test_every_command_prints_what_the_tutorial_shows(tmp_path):
    page = PAGE.read_text()
    assert "Closed 2026-01" in page
    assert followed(page, tmp_path) == page
