import json
import shutil
from collections.abc import Callable, Iterator, Sized
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from odp.config.validation import Model, Names
from odp.formats.options import ReadOptions
from odp.formats.writers import is_delimited_format, write_rows
from odp.runtime.errors import OdpError, create_missing_extra_error, format_list
from odp.sql import engine
from odp.sql.identifiers import TableId, find_name
from odp.storage.files import SourceFile, find_files, open_bytes
from odp.tasks import frames, user_code
from odp.tasks.base import File, Rows, TableTask, odp_task
from odp.tasks.registry import CompileContext

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

type InputKind = Literal[
    "polars", "polars_lazy", "pandas", "arrow", "duckdb", "spark", "json", "bytes", "path", "directory"
]


class Input(ReadOptions):
    asset: str | None = Field(None, description="An asset whose table or file is read.")
    path: str | None = Field(None, description="A path, glob or fsspec URI, instead of `asset`.")
    kind: InputKind = Field("arrow", alias="as", description="What the function receives.")
    many: Literal["list", "lazy"] | None = Field(
        None, description="One value for each file: a list, or an iterator with a length."
    )
    model: str | None = Field(None, alias="schema", description="For `as: json`: a pydantic model, as `module:name`.")
    health_checks: Names = Field([], description="Functions that must return true for this input.")

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.asset is None) == (self.path is None):
            raise ValueError("give exactly one of asset and path.")
        if self.model and self.kind != "json":
            raise ValueError("schema requires as: json.")
        return self


class Output(Model):
    path: str = Field(description="The path or fsspec URI of the file or directory.")
    directory: str | None = Field(
        None, description="The function's parameter that receives an empty directory to fill."
    )
    escape_formulas: bool = Field(
        True, description="In CSV and TSV: whether a cell that a spreadsheet would evaluate gets a leading apostrophe."
    )


class LazyFiles(Sized):
    """Reads each file only as it is reached."""

    def __init__(self, files: list[SourceFile], read: Callable[[list[SourceFile]], Any]) -> None:
        self._files, self._read = files, read
        self._iterator = iter(self)

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[Any]:
        return (self._read([file]) for file in self._files)

    def __next__(self) -> Any:
        return next(self._iterator)


@odp_task("python", compute_kind="python")
class Python(TableTask):
    """A plain Python function, whose result becomes a table or a file."""

    function: str = Field(description="`module:name`, from the project's root.")
    inputs: dict[str, Input] = Field({}, description="Data for the function's parameters, by name.")
    arguments: dict[str, Any] = Field({}, description="Plain values for its other parameters.")
    output: Output | None = Field(None, description="Where to write the result, instead of a table.")
    health_checks: Names = Field([], description="Functions that must return true for the result.")

    def get_table(self, key: str) -> TableId | None:
        return None if self.output else super().get_table(key)

    def _get_health_checks(self, name: str | None) -> dict[str, str]:
        references = self.inputs[name].health_checks if name else self.health_checks
        return {
            "_".join(filter(None, [name, reference.replace(":", ".").rpartition(".")[2]])): reference
            for reference in references
        }

    def describe_io(self, context: CompileContext) -> None:
        super().describe_io(context)
        io = context.io
        io.has_external_file_assets = True
        user_code.validate_reference(context, self.function, "function")
        for name in self.inputs.keys() & self.arguments.keys():
            context.report_error(f"{name} is both an input and an argument. Keep one.", "arguments", name)
        for name, source in self.inputs.items():
            if source.asset:
                io.assets_read.append((source.asset, context.node.get_location("inputs", name, "asset")))
            else:
                io.files_read.append(context.render_uri(source.path or ""))
            if source.model:
                user_code.validate_reference(context, source.model, "inputs", name, "schema")
            if (library := frames.FRAME_LIBRARIES.get(source.kind)) and not find_spec(library):
                context.report_error(
                    str(create_missing_extra_error(f"as: {source.kind}", library.removeprefix("py"))),
                    "inputs",
                    name,
                    "as",
                )
        for input_name in [*self.inputs, None]:
            path = ("inputs", input_name, "health_checks") if input_name else ("health_checks",)
            checks = self._get_health_checks(input_name)
            if len(checks) < len(self.inputs[input_name].health_checks if input_name else self.health_checks):
                context.report_error("two health checks have one name. Rename one of the functions.", *path)
            io.health_checks += checks
            for reference in checks.values():
                user_code.validate_reference(context, reference, *path)
        if self.output:
            io.files_written.append(context.render_uri(self.output.path))
            io.escapes_formulas = self.output.escape_formulas
            if self.strategy or self.destination_table_id:
                context.report_error(
                    "with output the result is a file, so strategy and destination_table_id have no effect.", "output"
                )

    def list_slow_imports(self) -> list[str]:
        libraries = [frames.FRAME_LIBRARIES.get(source.kind) for source in self.inputs.values()]
        return [*filter(None, libraries), *["pyarrow"] * (self.output is None)]

    def get_published_uri(self) -> str | None:
        return self._step.settings.resolve_uri(self.output.path) if self.output else None

    def run(self) -> Rows | File | None:
        step, get_step_connection = self._step, cache(engine.open_connection)
        function = user_code.load_reference(self.function)
        arguments = self.arguments | {
            name: self._load_input(name, source, get_step_connection) for name, source in self.inputs.items()
        }
        if not all([self._run_health_checks(name, arguments[name]) for name in self.inputs]):  # noqa: C419
            return None
        if self.output and self.output.directory:
            (directory := step.get_temporary_directory() / "output").mkdir(exist_ok=True)
            arguments[self.output.directory] = directory
        with user_code.wrap_user_errors():
            result = function(**arguments)
            result = directory if self.output and self.output.directory else result
            if not self._run_health_checks(None, result):
                return None
            if self.output:
                return self._create_file_output(self.output, result)
            if not (frames.is_frame(result) or isinstance(result, list)):
                raise OdpError(
                    f"{self.function} returned {type(result).__name__}. "
                    f"Return a frame or a list of dicts, or set output."
                )
            return Rows(frames.materialize_frame(result, step.get_temporary_directory), is_stable=True)

    def _run_health_checks(self, name: str | None, value: object) -> bool:
        checks = self._get_health_checks(name)
        for check, reference in checks.items():
            try:
                check_result = user_code.load_reference(reference)(value)
                is_boolean = type(check_result).__name__ in ("bool", "bool_")
                self._step.health[check] = (
                    bool(check_result)
                    if is_boolean
                    else f"it returned {type(check_result).__name__}, not true or false."
                )
            except Exception as error:
                self._step.health[check] = (
                    str(error) if isinstance(error, OdpError) else user_code.format_user_error(error)
                )
        return all(self._step.health[check] is True for check in checks)

    def _load_input(self, name: str, source: Input, get_step_connection: Callable[[], Connection]) -> Any:
        step, path = self._step, source.path
        if source.asset:
            with step.read_asset(source.asset) as asset_data:
                if not isinstance(asset_data, str):
                    if source.kind not in frames.FRAME_LIBRARIES or source.many:
                        raise OdpError(
                            f"input {name}: {source.asset} is a table. Read it as one frame, such as as: arrow."
                        )
                    columns = engine.describe_columns(*asset_data)
                    if missing := [column for column in source.required_columns if not find_name(column, columns)]:
                        raise OdpError(
                            f"{source.asset} lacks the required columns {format_list(missing)}. "
                            f"It has: {format_list(columns)}."
                        )
                    return frames.fetch_frame(
                        *asset_data, source.kind, step.get_temporary_directory, get_step_connection
                    )
                path = asset_data
        assert path
        if source.kind == "directory":
            return self._fetch_directory(name, path)
        files = find_files(path, step.settings)
        if source.many:
            lazy_files = LazyFiles(files, lambda batch: self._read_files(source, batch, get_step_connection))
            return lazy_files if source.many == "lazy" else list(lazy_files)
        if len(files) > 1 and source.kind not in frames.FRAME_LIBRARIES:
            raise OdpError(f"input {name}: {path} matches {len(files)} files. Set many to list or lazy.")
        return self._read_files(source, files, get_step_connection)

    def _fetch_directory(self, name: str, path: str) -> Path:
        step = self._step
        if "://" not in (uri := step.settings.resolve_uri(path)):
            if not Path(uri).is_dir():
                raise OdpError(f"input {name}: {path} is not a directory.")
            return Path(uri)
        directory = step.get_temporary_directory() / "inputs" / name
        for file in find_files(path, step.settings, is_directory=True):
            target = directory / file.uri.removeprefix(uri).lstrip("/")
            if target.resolve().is_relative_to(directory.resolve()):
                target.parent.mkdir(parents=True, exist_ok=True)
                file.fetch_local_path(step.get_temporary_directory).rename(target)
        return directory

    def _read_files(self, source: Input, files: list[SourceFile], get_step_connection: Callable[[], Connection]) -> Any:
        get_temporary_directory = self._step.get_temporary_directory
        if source.kind in frames.FRAME_LIBRARIES:
            from odp.formats.reader import FileReader

            reader = FileReader(files, source, get_temporary_directory)
            return reader.read_into(
                get_step_connection(),
                lambda select: frames.fetch_frame(
                    get_step_connection(), select, source.kind, get_temporary_directory, get_step_connection
                ),
            )
        path = files[0].fetch_local_path(get_temporary_directory)
        if source.kind != "json":
            return path if source.kind == "path" else path.read_bytes()
        try:
            with open_bytes(path) as file:
                text = file.read().decode(source.encoding).removeprefix("\ufeff")
            return (
                TypeAdapter(user_code.load_reference(source.model)).validate_json(text)
                if source.model
                else json.loads(text)
            )
        except ValidationError as error:
            messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
            raise OdpError(f"{files[0].name} does not match {source.model}: {format_list(messages, 10)}") from error
        except ValueError as error:
            raise OdpError(f"{files[0].name} is not JSON in the encoding {source.encoding}: {error}") from error

    def _create_file_output(self, output: Output, result: Any) -> File:
        uri = self._step.settings.resolve_uri(output.path)
        if frames.is_frame(result) or (isinstance(result, list) and is_delimited_format(uri)):
            rows = Rows(frames.materialize_frame(result, self._step.get_temporary_directory), is_stable=True)

            def write_frame(connection: Connection, path: Path, select: str) -> dict[str, Any]:
                return write_rows(connection, select, path, uri, escape_formulas=output.escape_formulas)

            return File(uri, write_frame, rows)
        if result is None:
            raise OdpError(f"{self.function} returned nothing to write. To fill a directory, set output.directory.")
        if isinstance(result, str) and not uri.endswith(".json"):
            result = result.encode()
        elif not isinstance(result, bytes | Path):
            result = TypeAdapter(Any).dump_json(result, indent=2) + b"\n"

        def write_file(_connection: Connection, path: Path, _select: str) -> dict[str, Any]:
            if isinstance(result, bytes):
                return {"size_bytes": path.write_bytes(result)}
            shutil.copytree(result, path) if result.is_dir() else shutil.copyfile(result, path)
            return {}

        return File(uri, write_file)
