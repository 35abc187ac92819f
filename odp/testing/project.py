"""A small project on disk, run through the real command line."""

import io
import json
import os
import subprocess
import sys
import textwrap
from collections.abc import Mapping
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from decimal import Decimal
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import yaml

from odp.cli.main import main
from odp.runtime import secrets


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def statuses(self) -> dict[str, str]:
        return {key: asset["status"] for key, asset in self.json["assets"].items()}

    @property
    def outcomes(self) -> list[tuple[str, Any]]:
        return [(check["outcome"], check["value"]) for check in self.json["checks"]]

    def get_error(self, key: str) -> str:
        """Return the message of an asset that failed."""
        assert self.statuses[key] == "failed", self.err
        return str(self.json["assets"][key]["error"])

    def assert_success(self) -> CommandResult:
        assert self.code == 0, self.err or self.out
        return self


class Project:
    def __init__(self, root: Path, catalog: Mapping[str, Any] | None = None) -> None:
        self.root = root
        resources = [{"resource_kind": "catalog", "params": dict(catalog)}] if catalog else []
        self.config: dict[str, Any] = {"resources": resources}
        self.workflow: dict[str, list[dict[str, Any]]] = {"assets": [], "soda_checks": [], "partitions": [], "jobs": []}
        self.save_config()

    def write_file(self, name: str, content: str | bytes) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # Python would reuse a module's stale bytecode if a rewrite kept its size and its mtime in seconds.
        Path(cache_from_source(str(path))).unlink(missing_ok=True)
        path.write_bytes(textwrap.dedent(content).lstrip("\n").encode() if isinstance(content, str) else content)
        return path

    def save_config(self) -> None:
        self.write_file("odp_config/dagster_config.yaml", yaml.safe_dump(self.config, sort_keys=False))
        self.write_file("odp_config/workflows/main.yaml", yaml.safe_dump(self.workflow, sort_keys=False))

    def add_asset(self, key: str, task_type: str, entry: Mapping[str, Any] | None = None, /, **params: Any) -> None:
        """Add an asset, or replace the asset with its key."""
        others = [asset for asset in self.workflow["assets"] if asset["asset_key"] != key]
        self.workflow["assets"] = [
            *others,
            {"asset_key": key, "task_type": task_type, **(entry or {}), "params": params},
        ]
        self.save_config()

    def add_transform(self, key: str, sql: str, entry: Mapping[str, Any] | None = None, /, **params: Any) -> None:
        self.add_asset(key, "duckdb_transform", entry, sql=sql, **params)

    def add_values(self, key: str, columns: str, rows: list[tuple[Any, ...]], /, **params: Any) -> None:
        """Add an asset that gives these rows."""
        row_literals = ", ".join(
            f"({', '.join('NULL' if value is None else repr(value) for value in row)})" for row in rows
        )
        empty = f"({', '.join('NULL' for _ in columns.split(','))}) LIMIT 0"
        self.add_transform(key, f"FROM (VALUES {row_literals or empty}) AS given({columns})", **params)

    def add_checks(self, key: str, checks: str | list[Any], /, name: str | None = None, **entry: Any) -> None:
        """Add a check file to an asset: its full text, or a list of checks for its table."""
        table = key.rpartition("/")[2]
        file = f"{name or table}.yml"
        self.write_file(
            f"soda/scans/{file}",
            checks if isinstance(checks, str) else yaml.safe_dump({f"checks for {table}": checks}, sort_keys=False),
        )
        others = [other for other in self.workflow["soda_checks"] if other["check_file_path"] != file]
        self.workflow["soda_checks"] = [*others, {"asset_key": key, "check_file_path": file, **entry}]
        self.save_config()

    def add_partitions(self, *keys: str, **params: Any) -> None:
        self.workflow["partitions"].append({"assets": list(keys), "params": params})
        self.save_config()

    def run_command(self, *arguments: str) -> CommandResult:
        """Run a command in this process, leaving the process as it was."""
        out, err, path, environment = io.StringIO(), io.StringIO(), list(sys.path), dict(os.environ)
        try:
            with chdir(self.root), redirect_stdout(out), redirect_stderr(err):
                code = main(arguments)
        finally:
            sys.path[:] = path
            sys.path_importer_cache.clear()
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            for name, module in list(sys.modules.items()):
                module_paths = [vars(module).get("__file__"), *getattr(vars(module).get("__path__"), "_path", ())]
                if name != "soda" and any(str(module_path).startswith(str(self.root)) for module_path in module_paths):
                    del sys.modules[name]
            secrets.clear_secrets()
        return CommandResult(code, out.getvalue(), err.getvalue())

    def start_command(self, *arguments: str, **options: Any) -> subprocess.Popen[str]:
        """Start a command in a process of its own."""
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "odp", *arguments], cwd=self.root, text=True, **pipes | options
        )

    def wait_for_command(self, process: subprocess.Popen[str]) -> CommandResult:
        out, err = process.communicate(timeout=600)
        return CommandResult(process.returncode, out, err)

    def run_assets(self, *arguments: str) -> CommandResult:
        return self.run_command("run", "--json", *arguments)

    def fetch_records(self, sql: str) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = json.loads(
            self.run_command("query", "--format", "json", sql).assert_success().out, parse_float=Decimal
        )
        return records

    def fetch_query(self, sql: str) -> list[tuple[Any, ...]]:
        return [tuple(record.values()) for record in self.fetch_records(sql)]

    def fetch_rows(self, table: str, columns: str = "*") -> list[tuple[Any, ...]]:
        return self.fetch_query(f"SELECT {columns} FROM {table} ORDER BY ALL")

    def fetch_types(self, table: str) -> dict[str, str]:
        return dict(self.fetch_query(f"SELECT column_name, column_type FROM (DESCRIBE {table})"))
