"""Random sequences of files, strategies, partitions, checks, YAML edits and crashes, against an in-memory model."""

import shutil
import signal
import tempfile
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from odp.testing import Project
from odp.testing.processes import ForkedRun

STRATEGIES = st.sampled_from(["append", "merge", "scd2", "replace"])
PARTITIONS = st.sampled_from(["a", "b"])
IDS = st.lists(st.integers(0, 4), min_size=1, max_size=3, unique=True)


@dataclass(frozen=True)
class StoredPartition:
    # Each row is (id, value, is_current). Every value is in one file only.
    rows: tuple = ()
    loaded_values: frozenset = frozenset()
    strategy: str | None = None


@dataclass(frozen=True)
class TableModel:
    partitions: dict = field(default_factory=dict)
    strategy: str | None = None

    def is_compatible(self, strategy):
        if self.strategy in (None, strategy):
            return True
        if self.strategy == "replace":
            return strategy != "scd2"
        id_lists = [[id for id, _, _ in partition.rows] for partition in self.partitions.values()]
        has_unique_ids = all(len(set(ids)) == len(ids) for ids in id_lists)
        return (self.strategy, strategy) == ("append", "merge") and has_unique_ids

    def load_files(self, key, files, strategy):
        stored = self.partitions.get(key, StoredPartition())
        if strategy == "replace" or (strategy, stored.strategy) == ("append", "replace"):
            stored = StoredPartition()
        rows = stored.rows
        new_rows = [row for name in sorted(files) for row in files[name] if row[1] not in stored.loaded_values]
        for id, value in new_rows:
            if strategy == "merge":
                rows = tuple(row for row in rows if row[0] != id)
            elif strategy == "scd2":
                rows = tuple((*row[:2], row[2] and row[0] != id) for row in rows)
            rows += ((id, value, True),)
        values = frozenset() if strategy == "replace" else stored.loaded_values | {value for _, value in new_rows}
        return TableModel(self.partitions | {key: StoredPartition(rows, values, strategy)}, strategy)

    def list_rows(self):
        return sorted(row for partition in self.partitions.values() for row in partition.rows)


class FileLoadMachine(RuleBasedStateMachine):
    catalog = None

    @initialize(strategy=STRATEGIES, is_partitioned=st.booleans())
    def create_project(self, strategy, is_partitioned):
        self.directory = Path(tempfile.mkdtemp())
        self.project = Project(self.directory / "project", self.catalog)
        self.strategy, self.is_partitioned, self.asset_key = strategy, is_partitioned, "raw/t"
        self.numbers, self.model, self.files = count(1000), TableModel(), {"a": {}, "b": {}}
        for key in self.files:
            self.write_file(key, f"{next(self.numbers)}.csv", [(0, next(self.numbers))])

    def teardown(self):
        shutil.rmtree(self.directory)

    def get_partition_key(self, key):
        return key if self.is_partitioned else "a"

    def write_file(self, key, name, rows):
        self.files[key][name] = rows
        self.project.write_file(f"{key}/{name}", "".join(f"{id},{value}\n" for id, value in [("id", "value"), *rows]))

    def save_workflow(self, is_check_failing=False):
        project = self.project
        project.workflow = {"assets": [], "soda_checks": [], "partitions": []}
        path = "{{context.partition_key}}/*.csv" if self.is_partitioned else "a/*.csv"
        key = {"unique_key": "id"} if self.strategy in ("merge", "scd2") else {}
        project.add_asset(self.asset_key, "file_to_duckdb", source_file_uri=path, strategy=self.strategy, **key)
        project.add_checks(self.asset_key, ["row_count = 0" if is_check_failing else "row_count > 0"])
        if self.is_partitioned:
            project.add_partitions(self.asset_key, values=["a", "b"])

    def fetch_rows(self):
        if not self.project.fetch_query("FROM information_schema.tables WHERE table_name = 't'"):
            return []
        is_current = "_valid_to IS NULL" if "_valid_to" in self.project.fetch_types("raw.t") else "true"
        return self.project.fetch_rows("raw.t", f"id, value, {is_current}")

    def get_arguments(self, key):
        return ["--partition", key] if self.is_partitioned else []

    def run_asset(self, key, is_check_failing=False):
        self.save_workflow(is_check_failing)
        status = "blocked" if is_check_failing else "published"
        if not self.model.is_compatible(self.strategy):
            status = "failed"
        elif not is_check_failing:
            self.model = self.model.load_files(key, self.files[key], self.strategy)
        result = self.project.run_assets(*self.get_arguments(key))

        assert result.statuses == {self.asset_key: status}, result.err
        assert self.fetch_rows() == self.model.list_rows()

    @rule(key=PARTITIONS, id_lists=st.lists(IDS, min_size=1, max_size=2), is_check_failing=st.booleans())
    def add_files(self, key, id_lists, is_check_failing):
        key = self.get_partition_key(key)
        for ids in id_lists:
            self.write_file(key, f"{next(self.numbers)}.csv", [(id, next(self.numbers)) for id in ids])
        self.run_asset(key, is_check_failing)

    @rule(key=PARTITIONS)
    def extend_first_file(self, key):
        files = self.files[key := self.get_partition_key(key)]
        name, number = min(files), next(self.numbers)
        self.write_file(key, name, [*files[name], (number, number)])
        self.run_asset(key)

    @rule(key=PARTITIONS, is_deleted=st.booleans())
    def move_or_delete_first_file(self, key, is_deleted):
        files = self.files[key := self.get_partition_key(key)]
        path = self.project.root / key / min(files)
        if is_deleted and len(files) > 1:
            path.unlink()
            del files[path.name]
        else:
            files[path.rename(path.with_stem(str(next(self.numbers)))).name] = files.pop(path.name)
        self.run_asset(key)

    @rule(key=PARTITIONS, strategy=STRATEGIES, asset_key=st.sampled_from(["raw/t", "shop/raw/t"]))
    def edit_workflow(self, key, strategy, asset_key):
        self.strategy, self.asset_key = strategy, asset_key
        self.run_asset(self.get_partition_key(key))
        self.strategy = self.model.strategy or strategy

    @rule(key=PARTITIONS)
    def refresh_asset(self, key):
        key = self.get_partition_key(key)
        self.save_workflow()
        others = {other: partition for other, partition in self.model.partitions.items() if other != key}
        self.model = replace(self.model, partitions=others).load_files(key, self.files[key], self.strategy)
        self.project.run_assets(self.asset_key, "--full-refresh", *self.get_arguments(key)).assert_success()

        assert self.fetch_rows() == self.model.list_rows()

    @rule(key=PARTITIONS, ids=IDS, kill_index=st.integers(0, 1))
    def kill_run(self, key, ids, kill_index):
        key = self.get_partition_key(key)
        self.write_file(key, f"{next(self.numbers)}.csv", [(id, next(self.numbers)) for id in ids])
        self.save_workflow()
        result = ForkedRun(self.project, *self.get_arguments(key), kill_index=kill_index).wait_for_result()
        committed = self.model.load_files(key, self.files[key], self.strategy)

        assert result.code == -signal.SIGKILL, result.err
        assert self.fetch_rows() in (self.model.list_rows(), committed.list_rows())
        self.run_asset(key)


@pytest.mark.parametrize("catalog", [None, {"type": "local", "root": "lake"}], ids=["duckdb", "delta"])
def test_file_loads_match_the_model(catalog):
    options = settings(
        max_examples=8,
        stateful_step_count=8,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(type("Machine", (FileLoadMachine,), {"catalog": catalog}), settings=options)
