"""Every file and command in the docs is written and run, page by page."""

import os
import re
import runpy
import shutil
import sqlite3
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from odp.cli.main import create_parser

REPO = Path(__file__).parents[2]
PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
# These install odp or never end. Other tests run them, or they run the tests.
UNTESTED_COMMANDS = re.compile(r"(?m)^(make|pip install|dagster dev|odp worker) .*")


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_page(page, example, api):
    if page.name == "tutorial.md":
        shutil.rmtree(example.root)
        example.root.mkdir()
    api.routes["/prints"] = [{"id": 1, "sizes": [{"cm": 30}]}]
    shop = sqlite3.connect(example.root.parent / "shop.db")
    shop.executescript(
        "CREATE TABLE orders (id INT, changed_at TIMESTAMP); INSERT INTO orders VALUES (1, '2026-01-01 10:00:00')"
    )
    shop.close()
    environment = os.environ | {
        "SHOP_API": api.url,
        "SHOP_TOKEN": "dummy-token",
        "SHOP_DATABASE": "sqlite:///../shop.db",
    }
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"

    def run_shell(script):
        process = subprocess.run(
            ["bash", "-ec", script], cwd=example.root, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, f"{script}\n{process.stdout}{process.stderr}"
        return process.stdout

    printed = ""
    for language, text in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text()):
        if language == "sh":
            printed = run_shell(
                re.sub(
                    r"(?m)^(.*?) +# exits 1$",
                    r"if \1; then false; else test $? = 1; fi",
                    UNTESTED_COMMANDS.sub("", text),
                )
            )
        elif language in ("yaml", "python"):
            example.write_file(re.match(r"# (\S+)\n", text)[1], text)
        elif text.startswith("fail "):
            assert text in printed
    run_shell("odp validate")


def test_reference_is_up_to_date():
    assert (
        runpy.run_path(str(REPO / "docs/reference.py"))["format_reference"]()
        == (REPO / "docs/reference.md").read_text()
    ), "run: make reference"


def test_every_command_and_option_is_in_the_docs():
    text = (REPO / "docs/commands.md").read_text()
    commands = create_parser()._subparsers._group_actions[0].choices
    options = {
        option for command in commands.values() for action in command._actions for option in action.option_strings
    }

    assert [
        name for name in [*(f"`odp {name}" for name in commands), *options - {"-h", "--help"}] if name not in text
    ] == []


def test_link_targets_exist():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', '.')}$", path.read_text()), (
                f"{page.name}: {anchor}"
            )


def test_walkthrough_names_exist():
    steps = re.findall(r"`(\w+)` in `([\w/]+)\.py`", (REPO / "docs/development.md").read_text())
    missing = [name for name, path in steps if not hasattr(import_module(f"odp.{path.replace('/', '.')}"), name)]

    assert (len(steps), missing) == (13, [])
