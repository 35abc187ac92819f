"""Installation, arguments and terminal output."""

import os
import pty
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from odp.cli.init import EXAMPLE_PATHS

REPO = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv"]


def read_example_files(root):
    paths = [path for name in EXAMPLE_PATHS for path in [root / name, *(root / name).rglob("*")]]
    return {
        str(path.relative_to(root)): path.read_bytes()
        for path in paths
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_plain_install_writes_and_runs_the_example(tmp_path, source):
    copy, programs = tmp_path / "copy", tmp_path / "venv/bin"
    tracked = subprocess.run(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=REPO, capture_output=True, text=True, check=True
    )
    for name in tracked.stdout.splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes((REPO / name).read_bytes())
    subprocess.run(
        "git init -q; git add -A; git -c user.name=odp -c user.email=odp@example.com commit -qm copy",
        shell=True,
        cwd=copy,
        check=True,
    )
    subprocess.run([*UV, "venv", "-q", "--python", sys.executable, tmp_path / "venv"], check=True)
    target = f"git+file://{copy}"
    if source == "wheel":
        subprocess.run([*UV, "build", "-q", "--wheel", "--python", sys.executable, copy], check=True)
        [target] = (copy / "dist").glob("*.whl")
        assert "odp/py.typed" in zipfile.ZipFile(target).namelist()
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", programs / "python", "install", "-q", "--no-compile", target],
        check=True,
    )
    subprocess.run([programs / "odp", "init", "gallery"], cwd=tmp_path, check=True)
    completed = subprocess.run([programs / "odp", "run"], cwd=tmp_path / "gallery/soda", capture_output=True, text=True)

    assert (completed.returncode, completed.stderr) == (0, "")
    assert "8 published (80 rows); checks: 1 warn, 1 pending, 15 pass" in completed.stdout
    assert "needs odp's charts extra" in completed.stdout
    assert read_example_files(tmp_path / "gallery") == read_example_files(REPO)


def test_example_opens_no_connection_and_writes_nothing_at_home(example, tmp_path):
    (home := tmp_path / "home").mkdir()
    script = f"""
import sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "socket.gethostbyname"):
        open({str(home / "network")!r}, "a").write(repr(arguments))
        raise OSError("no connection may be opened")
sys.addaudithook(watch)
from odp.cli.main import run
run()
"""
    subprocess.run([sys.executable, "-Pc", script, "run"], cwd=example.root, env={"HOME": str(home)}, check=True)

    assert list(home.iterdir()) == []
    assert len(example.fetch_query("FROM 'data/output/top_artists.json'")) == 2


def test_terminal_gets_live_progress_and_a_pipe_plain_lines(project):
    project.add_values("t", "n", [(1,)])
    controller, terminal = pty.openpty()
    project.start_command("run", stdout=terminal, env=os.environ | {"TERM": "xterm"}).communicate()
    output = os.read(controller, 10_000).decode()
    os.close(controller), os.close(terminal)

    assert "[0/1] t\r\x1b[2K\x1b[32mpublished \x1b[0m t " in output
    assert next(line.split()[:4] for line in project.run_command("run").out.splitlines()) == [
        "published",
        "t",
        "1",
        "row",
    ]


def test_version(project):
    version = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["version"]

    assert project.wait_for_command(project.start_command("--version")).assert_success().out == f"odp {version}\n"


@pytest.mark.parametrize("is_terminal", [True, False])
def test_table_aligns_wide_text_and_imports_rich_only_on_a_terminal(project, is_terminal):
    script = "import sys; from odp.cli.main import main; main(sys.argv[1:]); print('rich' in sys.modules)"
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    command = [sys.executable, "-Pc", script, "query", "FROM (VALUES ('東京', 1), ('[b]x', 2)) t(name, n)"]
    subprocess.run(command, cwd=project.root, stdout=writer, env=os.environ | {"TERM": "xterm"}, check=True)
    lines = os.read(reader, 10_000).decode().splitlines()
    os.close(reader), os.close(writer)

    assert lines[2:] == ["東京  1", "[b]x  2", "(2 rows)", str(is_terminal)]


def test_unchanged_run_imports_no_slow_library(project):
    project.add_values("t", "n", [(1,)])
    project.run_assets().assert_success()
    script = (
        "import sys; from odp.cli.main import main; main(['run', '--changed']); "
        "print(sys.modules.keys() & {'dagster', 'rich', 'soda', 'sqlglot'})"
    )
    output = subprocess.check_output([sys.executable, "-Pc", script], cwd=project.root, text=True)

    assert (output.split()[0], output.split()[-1]) == ("unchanged", "set()")


def test_query_formats(project):
    sql = "SELECT 1.50 AS n, e'a\\x1b,\"b' AS text, NULL AS n"

    assert project.run_command("query", sql).out.splitlines()[2] == '1.50  a\\x1b,"b  NULL'
    assert project.run_command("query", "--format", "csv", sql).out == 'n,text,n_1\n1.50,"a\x1b,""b",\n'
    assert project.run_command("query", "--format", "json", f"{sql} LIMIT 0;").json == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["query", "DROP TABLE t"], "only reads"),
        (["query", "COPY t TO 'stolen.csv'"], "only reads"),
        (["query", "WITH d AS (DELETE FROM t RETURNING 1) FROM d"], "one statement that only reads"),
        (["query", "SELEC 1"], "syntax error"),
        (["run", "tt"], "tt is not an asset or a selection"),
        (["run", "--job", "none"], "unknown job none"),
        (["run", "--partition", "x"], "none of these assets is partitioned"),
        (["check"], "odp check --suggest"),
        (["history", "t"], "only a catalog with file_format: delta"),
        (["init", "."], "already has odp_config"),
        (["--project", "/", "list"], "is not in an odp project"),
    ],
)
def test_wrong_command_is_status_2_and_changes_nothing(project, arguments, message):
    project.add_values("t", "n", [(1,)])
    project.run_assets().assert_success()
    result = project.run_command(*arguments)

    assert (result.code, message in result.err) == (2, True), result.err
    assert project.fetch_rows("t") == [(1,)]


def test_config_path_and_dagster_home_are_honoured(project, tmp_path):
    project.add_values("t", "n", [(1,)])
    (project.root / "odp_config").rename(project.root / "other")
    (home := tmp_path / "home").mkdir()
    environment = os.environ | {"ODP_CONFIG_PATH": str(project.root / "other"), "DAGSTER_HOME": str(home)}
    subprocess.run([sys.executable, "-m", "odp", "run"], cwd=tmp_path, env=environment, check=True)

    assert (home / "history/runs.db").exists()
    assert (project.root / "data/warehouse.duckdb").exists()
