"""The `odp` command. Each subcommand's module is imported only when it is called."""

import argparse
import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module


class _VersionAction(argparse.Action):
    """Reads the version only when it is requested, since importing `importlib.metadata` is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"odp {version('odp')}")
        parser.exit()


def create_parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        "odp",
        description="Checked data pipelines in YAML, run by Dagster.",
        epilog="For the UI, run: dagster dev -m odp",
    )
    project_help = "the project's root; by default the nearest directory with odp_config"
    root.add_argument("--project", metavar="DIR", help=project_help)
    root.add_argument("--version", action=_VersionAction, nargs=0, default=argparse.SUPPRESS, help="print the version")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)

    def add_command(name: str, target: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(target=target)
        if name != "init":
            subparser.add_argument("--project", metavar="DIR", default=argparse.SUPPRESS, help=project_help)
        return subparser

    def add_selection_arguments(subparser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        subparser.add_argument(
            "selection", nargs="*", metavar="SELECTION", help="asset keys or Dagster selections; by default all"
        )
        subparser.add_argument("--job", metavar="ID", help="take a job's assets")
        subparser.add_argument("--partition", metavar="KEY", help="one partition")
        subparser.add_argument("--from", dest="first", metavar="KEY", help="the first of several partitions")
        subparser.add_argument("--to", dest="last", metavar="KEY", help="the last of them")
        subparser.add_argument("--json", action="store_true", help="print only the results, as JSON")
        return subparser

    add_command("init", "init:init_project", "write the example project").add_argument("directory", metavar="DIR")
    add_command("validate", "inspect:validate_project", "load everything, run nothing")
    run = add_selection_arguments(add_command("run", "run:run_assets", "build, check and publish assets"))
    run.add_argument("--changed", action="store_true", help="skip assets whose code and inputs are unchanged")
    run.add_argument("--full-refresh", action="store_true", help="rebuild tables that keep their rows")
    run.add_argument(
        "--accept",
        action="append",
        default=[],
        metavar="ASSET",
        help="take its change as the new baseline of history checks",
    )
    check = add_selection_arguments(add_command("check", "run:check_assets", "run the checks on what is published"))
    check.add_argument("--suggest", metavar="ASSET", help="write a starter check file from the asset's table")
    query = add_command("query", "query:run_query", "run read-only SQL")
    query.add_argument("sql", metavar="SQL")
    query.add_argument("--format", choices=["table", "csv", "json"], default="table")
    add_command("list", "inspect:list_assets", "show the asset graph").add_argument(
        "--columns", metavar="ASSET", help="trace each of its columns to its sources"
    )
    schema = add_command("schema", "schema:print_schema", "print the JSON Schema for editors")
    schema.add_argument("file", nargs="?", choices=["workflow", "config"], default="workflow")
    add_command("history", "versions:print_history", "list the versions of a Delta table").add_argument(
        "asset", metavar="ASSET"
    )
    restore = add_command("restore", "versions:restore_version", "go back to a version of a Delta table")
    restore.add_argument("asset", metavar="ASSET")
    restore.add_argument("version", metavar="VERSION", type=int)
    vacuum = add_command("vacuum", "versions:vacuum_tables", "delete the files of old Delta versions")
    vacuum.add_argument(
        "--keep-hours", type=int, default=168, metavar="HOURS", help="keep versions this recent; by default a week"
    )
    worker = add_command("worker", "run:start_worker", "start a Celery worker")
    worker.add_argument("--concurrency", type=int, default=2, metavar="STEPS")
    worker.add_argument("--name", help="needed for a second worker on one machine")
    return root


def main(argv: Sequence[str] | None = None) -> int:
    arguments = create_parser().parse_args(argv)
    from odp.runtime.errors import InvalidCommand, OdpError
    from odp.runtime.secrets import redact_error
    from odp.runtime.streams import wrap_standard_streams

    module, _, name = arguments.target.partition(":")
    # A closed pipe neither stops the command nor changes its exit status.
    with wrap_standard_streams():
        try:
            return int(getattr(import_module(f"odp.cli.{module}"), name)(arguments) or 0)
        except (OdpError, OSError) as error:
            print(redact_error(error), file=sys.stderr)
            return 2 if isinstance(error, InvalidCommand) else 1
        except KeyboardInterrupt:
            print("Interrupted. Unpublished changes were discarded.", file=sys.stderr)
            return 130


def _print_redacted_traceback(_type: object, error: BaseException, _traceback: object) -> None:
    import traceback

    from odp.runtime.secrets import redact_text

    sys.stderr.write(redact_text("".join(traceback.format_exception(error))))


def run() -> None:
    # Imports make many objects and no garbage, and tearing them all down at exit takes longer than a small run.
    gc.set_threshold(100_000, 20, 20)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    sys.excepthook = _print_redacted_traceback
    status = main()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(BrokenPipeError):
            stream.flush()
    os._exit(status)
