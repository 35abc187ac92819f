"""Determines whether an asset's inputs are unchanged since it was published."""

from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass

from odp.catalogs.base import Catalog
from odp.checks.models import Suite
from odp.compiler.project import Asset, Project
from odp.execution.stored_state import read_state
from odp.runtime import templates
from odp.runtime.errors import OdpError
from odp.state.models import PartitionRecord
from odp.storage.cache import compute_hash
from odp.storage.files import SourceFile, list_files


@dataclass(frozen=True)
class Fingerprint:
    value: str
    # A hash of the input files' ctimes, which show a rewrite that kept a file's size and mtime.
    change_times: str | None
    # The value that odp 0.1.0 stored for the same inputs. Without it, an upgrade would repeat an append.
    format_1_value: str

    def matches_record(self, record: PartitionRecord) -> bool:
        # Format 1 stored no ctimes.
        return record.fingerprint in (self.value, self.format_1_value) and record.change_times in (
            None,
            self.change_times,
        )


def compute_code_version(asset: Asset) -> str:
    """Return a hash of the asset's task type, params and SQL."""
    return compute_hash(asset.entry.task_type, asset.entry.params, asset.io.sql)[:12]


def compute_fingerprint(
    project: Project, catalog: Catalog, asset: Asset, lookup: templates.Lookup
) -> Fingerprint | None:
    """Return a hash of the asset's code, params, checks and input versions, or None if an input is volatile."""
    definers = _list_upstream_definers(project, asset)
    if not all(map(_is_deterministic, [asset, *definers])) or asset.key in project.shared:
        return None
    if any(suite.file.is_volatile or not suite.source.is_warehouse for suite in asset.suites):
        return None
    keys = dict.fromkeys(key for reader in [asset, *definers] for key in reader.parents)
    versions = {key: _read_data_version(project, catalog, key) for key in keys}
    if None in versions.values():
        return None
    try:
        texts = [asset.io.sql or "", *(text for _, text in templates.iterate_strings(asset.entry.params))]
        names = [name for text in texts for name, _ in templates.list_template_names(text)]
        names += [name for suite in asset.suites for name, _ in suite.file.template_names]
        values = [str(lookup(name)) for name in names]
        paths = [templates.render_text(path, lookup) for path in getattr(asset.task, "list_input_files", list)()]
        own_files = [file for path in paths or asset.io.files_read for file in list_files(path, project.settings)]
        definer_paths = [path for definer in definers for path in definer.io.files_read]
        files = [*own_files, *(file for path in definer_paths for file in list_files(path, project.settings))]
    except OdpError:
        return None

    def hash_inputs(
        input_files: list[SourceFile], input_keys: Iterable[str], hash_checks: Callable[[Suite], str]
    ) -> str:
        return compute_hash(
            compute_code_version(asset),
            values,
            [(file.name, file.version) for file in input_files],
            [versions[key] for key in input_keys],
            [
                (hash_checks(suite), suite.entry.blocking, suite.entry.scope, suite.source.schema)
                for suite in asset.suites
            ],
        )

    # Format 1 omitted the inputs of views and macros. Only an append, which a rerun would duplicate, accepts that.
    is_append = getattr(asset.task, "strategy", None) == "append"
    format_1_keys = [key for key in asset.parents if key not in asset.indirect_parents] if is_append else keys
    return Fingerprint(
        hash_inputs(files, keys, _hash_checks),
        compute_hash([file.change_time for file in files]) if files else None,
        hash_inputs(own_files if is_append else files, format_1_keys, lambda suite: suite.file.format_1_hash),
    )


def _is_deterministic(asset: Asset) -> bool:
    # The paths in `files_read` have placeholders for the values of run-time templates.
    return asset.io.is_deterministic and not ("{{" in (asset.io.sql or "") and asset.io.files_read)


def _list_upstream_definers(project: Project, asset: Asset) -> list[Asset]:
    """Return the assets whose views and macros are evaluated, on their current inputs, when `asset` runs."""
    definers: dict[str, Asset] = {}
    readers = [asset]
    while readers:
        for parent in project.list_parents(readers.pop()):
            has_macros = any(name.object_type == "function" for name in parent.io.objects_defined)
            if (parent.io.views or has_macros) and parent.key not in definers:
                definers[parent.key] = parent
                readers.append(parent)
    return list(definers.values())


def _read_data_version(project: Project, catalog: Catalog, key: str) -> str | None:
    asset = project.assets.get(key)
    # An external table, or one that another asset changes, can change without a new data version.
    if not asset or not asset.is_written_by_odp or key in project.shared:
        return None
    return read_state(catalog, asset).table.data_version


def _hash_checks(suite: Suite) -> str:
    """Return a hash of the suite's checks that depends on no line number and no Python identifier."""
    return compute_hash(
        [
            (
                check.text,
                check.options,
                check.table,
                check.where,
                check.other_where,
                check.datasets and astuple(check.datasets),
            )
            for check in suite.file.checks
        ]
    )


def is_unchanged(
    project: Project, catalog: Catalog, asset: Asset, partition_key: str, fingerprint: Fingerprint | None
) -> bool:
    record = read_state(catalog, asset).get_partition(partition_key)
    if fingerprint is None or not fingerprint.matches_record(record) or record.is_blocking:
        return False
    if record.output_file:
        uri, *versions = record.output_file
        if [file.version for file in list_files(uri, project.settings)] != versions:
            return False
    return catalog.has_tables(asset.tables)
