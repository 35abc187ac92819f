"""The conformance tests of a catalog, grouped by feature.

Subclass `CatalogSuite`, or single groups, and give it a `catalog` fixture that returns the `catalog` resource's
params for a new, empty catalog.
"""

import json
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from odp.catalogs.base import Catalog
from odp.catalogs.factory import create_catalog
from odp.config.settings import load_settings
from odp.runtime.errors import Diagnostics
from odp.sql.identifiers import TableId
from odp.testing.processes import ForkedRun
from odp.testing.project import Project

_SOURCE = """
    import json
    from pathlib import Path

    import dlt

    @dlt.resource
    def orders():
        yield json.loads(Path("orders.json").read_text())
"""
# Column values by name, with the file formats that must reject each.
_NESTED_VALUES = {
    "list": ("[1, NULL]", {"csv"}),
    "array": ("[1, 2]::UTINYINT[2]", {"csv"}),
    "struct": ("{'a b': 'x', 'TIME': [DATE '2026-01-31'], 'UNION': NULL::INTEGER, 'DECIMAL': true}", {"csv"}),
    "map": ("MAP {'k': TIME '01:02:03'}", {"csv"}),
    "exact": ("{'price': 1.50, 'big': [170141183460469231731::HUGEINT]}", {"csv", "ndjson"}),
    "interval": ("[INTERVAL '1 month 2 days 0.000003 seconds']", {"csv", "parquet"}),
    "union": ("[union_value(n := 1)]", {"csv", "ndjson", "parquet", "delta"}),
}


class _Suite:
    @pytest.fixture
    def project(self, tmp_path: Path, catalog: Mapping[str, Any] | None) -> Project:
        return Project(tmp_path / "project", catalog)


def _add_harvest(project: Project, orders: list[tuple[int, int, list[str]]], **params: Any) -> None:
    project.write_file("source.py", _SOURCE)
    project.write_file("orders.json", json.dumps([{"id": id, "seq": seq, "items": items} for id, seq, items in orders]))
    project.add_asset("raw/orders", "dlt", source_module="source.orders", **params)


def _fetch_order_items(project: Project) -> list[tuple[Any, ...]]:
    return project.fetch_rows(
        "raw.orders o FULL JOIN raw.orders__items i ON i._dlt_parent_id = o._dlt_id", "o.id, i.value"
    )


def _load_catalog(project: Project) -> Catalog:
    diagnostics = Diagnostics()
    catalog = create_catalog(load_settings(project.root / "odp_config", diagnostics), diagnostics)
    diagnostics.raise_any()
    assert catalog
    return catalog


def _assert_same_rows(project: Project, table: str, select: str) -> None:
    """Assert that the table has the query's column names, types and values."""
    columns = "typeof(COLUMNS(*)) || ': ' || coalesce(COLUMNS(*)::VARCHAR, '<NULL>') AS '\\0'"
    assert project.fetch_records(f"SELECT {columns} FROM {table}") == project.fetch_records(
        f"SELECT {columns} FROM ({select})"
    )


class TableSuite(_Suite):
    def test_every_task_publishes(self, project: Project) -> None:
        project.write_file("in.csv", "id,code\n1,007\n2,\n")
        project.write_file(
            "steps.py", "def double(rows):\n    return [{'n': row['id'] * 2} for row in rows.to_pylist()]\n"
        )
        project.add_asset("raw/in", "file_to_duckdb", source_file_uri="in.csv")
        project.add_transform("a/Codes", 'SELECT id, code FROM raw."in"')
        project.add_asset(
            "b/more",
            "duckdb_query",
            query="CREATE OR REPLACE TABLE b.more AS FROM a.codes; DELETE FROM b.more WHERE id = 2",
        )
        project.add_asset("c/twice", "python", function="steps:double", inputs={"rows": {"asset": "a/Codes"}})
        project.add_asset("out", "duckdb_table_to_file", source_table_id="b.more", destination_file_uri="out.csv")

        for _ in range(2):
            project.run_assets().assert_success()
            assert project.fetch_rows("a.codes") == [(1, "007"), (2, None)]
            assert project.fetch_rows("c.twice") == [(2,), (4,)]
            assert (project.root / "out.csv").read_text() == "id,code\n1,007\n"

    def test_replace_may_change_the_columns_or_leave_no_rows(self, project: Project) -> None:
        project.add_values("t", "a", [(1,)])
        project.run_assets().assert_success()
        project.add_transform("t", "SELECT 'x' AS b, TIMESTAMP '2026-01-01' AS c WHERE false")
        project.run_assets().assert_success()

        assert (project.fetch_types("t"), project.fetch_rows("t")) == ({"b": "VARCHAR", "c": "TIMESTAMP"}, [])

    def test_scalar_types_round_trip(self, project: Project) -> None:
        values = (
            "true, 1::TINYINT, 9223372036854775807, 255::UTINYINT, 18446744073709551615::UBIGINT, 0.1::FLOAT, "
            "0.1::DOUBLE + 0.2, 'nan'::DOUBLE, 12345678901234567890.123456789::DECIMAL(38,9), "
            "(10::HUGEINT ** 20)::HUGEINT + 1, '', "
            "NULL::VARCHAR, e'a,\"b\"\\n', DATE '2026-01-31', TIME '14:45:01.5', "
            "TIMESTAMP '2026-01-31 01:02:03.456789', "
            "TIMESTAMPTZ '2026-01-31 01:02:03+02', TIMESTAMP_NS '2026-01-31 01:02:03.123456789', "
            "INTERVAL '1 month 2 days 0.000003 seconds', '\\x00\\xFF'::BLOB, '{\"a\": 1}'::JSON, "
            "'550e8400-e29b-41d4-a716-446655440000'::UUID, 'b'::ENUM('a', 'b')"
        )
        sql = f"FROM (SELECT {values}) AS t({', '.join(f'c{index}' for index in range(23))})"
        project.add_transform("t", sql)
        project.run_assets().assert_success()

        _assert_same_rows(project, "t", sql)

    def test_nested_types_round_trip_unless_the_format_lacks_them(
        self, project: Project, catalog: Mapping[str, Any] | None
    ) -> None:
        file_format = (catalog or {}).get("file_format")
        if catalog and not file_format:
            file_format = getattr(_load_catalog(project).config, "file_format", None)
        rejected = {name for name, (_, formats) in _NESTED_VALUES.items() if file_format in formats}
        for name, (value, _) in _NESTED_VALUES.items():
            project.add_transform(f"of_{name}", f"SELECT {value} AS c")
        result = project.run_assets()

        assert result.statuses == {
            f"of_{name}": "failed" if name in rejected else "published" for name in _NESTED_VALUES
        }
        for name, (value, _) in _NESTED_VALUES.items():
            if name in rejected:
                assert f"which {file_format} files cannot hold" in result.get_error(f"of_{name}")
            else:
                _assert_same_rows(project, f"of_{name}", f"SELECT {value} AS c")

    def test_changed_skips_until_an_input_changes(self, project: Project) -> None:
        project.add_values("a", "n", [(1,)])
        project.add_transform("b", "FROM a")
        project.run_assets().assert_success()
        assert project.run_assets("--changed").statuses == {"a": "unchanged", "b": "unchanged"}
        project.add_values("a", "n", [(2,)])

        assert project.run_assets("--changed").statuses == {"a": "published", "b": "published"}


class ChecksSuite(_Suite):
    @pytest.mark.parametrize("strategy", ["replace", "append"])
    def test_failed_check_keeps_the_published_rows(self, project: Project, strategy: str) -> None:
        project.add_values("sales", "price", [(10,)], strategy=strategy)
        project.add_checks("sales", ["min(price) >= 0"])
        project.add_transform("report", "FROM sales")
        project.run_assets().assert_success()
        project.add_values("sales", "price", [(-10,)], strategy=strategy)

        assert project.run_assets().statuses == {"sales": "blocked", "report": "skipped"}
        assert project.fetch_rows("sales") == project.fetch_rows("report") == [(10,)]
        assert project.run_command("check", "--json").outcomes == [("pass", 10)]

    def test_blocked_batch_is_not_the_baseline(self, project: Project) -> None:
        outcomes = []
        for row_count in (10, 100, 11):
            project.add_transform("t", f"FROM range({row_count})")
            project.add_checks("t", ["change for row_count < 5"])
            outcomes += project.run_assets().outcomes

        assert outcomes == [("pending", None), ("fail", 90), ("pass", 1)]

    def test_sql_error_in_a_check_that_does_not_block_keeps_the_load(self, project: Project) -> None:
        project.add_values("t", "v", [("x",)])
        project.add_checks("t", [{"failed rows": {"fail condition": "v::INT > 0"}}, "row_count = 1"], blocking=False)

        assert project.run_assets().assert_success().outcomes == [("error", None), ("pass", 1)]
        assert project.fetch_rows("t") == [("x",)]


class StrategySuite(_Suite):
    @pytest.mark.parametrize(
        ("params", "expected"),
        [
            ({"strategy": "append"}, [(1, "a"), (2, "b"), (2, "c"), (3, "d")]),
            ({"strategy": "merge", "unique_key": "id"}, [(1, "a"), (2, "c"), (3, "d")]),
            ({"strategy": "delete_insert", "unique_key": "id"}, [(1, "a"), (2, "c"), (3, "d")]),
        ],
        ids=["append", "merge", "delete_insert"],
    )
    def test_second_batch(self, project: Project, params: dict[str, str], expected: list[Any]) -> None:
        for rows in ([(1, "a"), (2, "b")], [(2, "c"), (3, "d")]):
            project.add_values("t", "id, v", list(rows), **params)
            project.run_assets().assert_success()

        assert project.fetch_rows("t") == expected

    def test_scd2_keeps_each_version(self, project: Project) -> None:
        for rows in ([(1, "a"), (2, None)], [(1, "b"), (2, None)], [(2, None)]):
            project.add_values("t", "id, v", list(rows), strategy="scd2", unique_key="id", close_missing=True)
            project.run_assets().assert_success()

        assert project.fetch_rows("t", "id, v, _valid_to IS NULL") == [
            (1, "a", False),
            (1, "b", False),
            (2, None, True),
        ]

    def test_columns_are_added_and_widened(self, project: Project) -> None:
        project.add_values("t", "id, price", [(1, 10)], strategy="append")
        project.run_assets().assert_success()
        project.add_values("t", "id, price, note", [(2, 2.5, "new")], strategy="append")
        project.run_assets().assert_success()

        assert project.fetch_rows("t") == [(1, 10, None), (2, 2.5, "new")]


class PartitionSuite(_Suite):
    def test_a_run_replaces_only_its_own_partition(self, project: Project) -> None:
        project.add_asset(
            "t", "file_to_duckdb", source_file_uri="{{context.partition_key}}.csv", partition_column="day"
        )
        project.add_partitions("t", start="2025-03-01", schedule_type="DAILY")
        project.write_file("2025-03-01.csv", "day,item\n2025-03-01,vase\n2025-03-01,bowl\n")
        project.write_file("2025-03-02.csv", "day,item\n2025-03-02,jug\n")
        project.run_assets("--from", "2025-03-01", "--to", "2025-03-02").assert_success()
        project.run_assets("--partition", "2025-03-01").assert_success()
        assert project.fetch_rows("t", "item") == [("bowl",), ("jug",), ("vase",)]
        project.write_file("2025-03-01.csv", "day,item\n")
        project.run_assets("--partition", "2025-03-01").assert_success()

        assert project.fetch_rows("t") == [("2025-03-02", "jug")]


class HarvestSuite(_Suite):
    def test_blocked_rows_are_extracted_again(self, project: Project) -> None:
        params = {"strategy": "merge", "unique_key": "id", "cursor": "seq"}
        _add_harvest(project, [(1, 1, ["a", "b"]), (2, 2, ["c"])], **params)
        project.add_checks("raw/orders", ["row_count < 3"])
        project.run_assets().assert_success()
        _add_harvest(project, [(1, 3, ["d"]), (3, 4, ["e"])], **params)
        assert project.run_assets().statuses == {"raw/orders": "blocked"}
        assert _fetch_order_items(project) == [(1, "a"), (1, "b"), (2, "c")]
        project.add_checks("raw/orders", ["row_count < 4"])
        project.run_assets().assert_success()

        assert _fetch_order_items(project) == [(1, "d"), (2, "c"), (3, "e")]


class ConcurrencySuite(_Suite):
    def test_concurrent_writers_of_one_table_all_commit(self, project: Project) -> None:
        project.add_transform("t", "SELECT '{{context.partition_key}}' AS writer FROM range(100)")
        project.add_partitions("t", values=list("abcd"))
        project.add_checks("t", ["row_count = 100"])
        for process in [ForkedRun(project, "--partition", key) for key in "abcd"]:
            process.wait_for_result().assert_success()

        assert project.fetch_query("SELECT writer, count(*) FROM t GROUP BY 1 ORDER BY 1") == [
            (key, 100) for key in "abcd"
        ]

    def test_concurrent_harvests_load_each_row_once(self, project: Project) -> None:
        _add_harvest(project, [(1, 1, ["a"]), (2, 2, ["b"])], strategy="append", cursor="seq")
        for process in [ForkedRun(project) for _ in range(2)]:
            process.wait_for_result().assert_success()

        assert _fetch_order_items(project) == [(1, "a"), (2, "b")]


class CrashSuite(_Suite):
    def test_commit_is_atomic_at_every_fault_point(self, project: Project) -> None:
        expected: list[tuple[int, str]] = []

        def add_order() -> None:
            expected.append((len(expected), f"item {len(expected)}"))
            _add_harvest(project, [(id, id, [item]) for id, item in expected], strategy="append", cursor="seq")

        add_order()
        project.add_checks("raw/orders", ["duplicate_count(id) = 0"])
        project.run_assets().assert_success()
        add_order()
        (traced_run := ForkedRun(project)).wait_for_result().assert_success()
        points = traced_run.reached_points
        assert set(points) == _load_catalog(project).get_fault_points(TableId("raw", "orders"))

        for index in range(len(points)):
            add_order()
            killed_run = ForkedRun(project, kill_index=index)
            assert killed_run.wait_for_result().code == -signal.SIGKILL
            assert killed_run.reached_points == points[: index + 1]
            # Every second recovery is left to the run, since a reader also completes an interrupted commit.
            if index % 2:
                assert _fetch_order_items(project) in (expected[:-1], expected)
            project.run_assets().assert_success()

            assert _fetch_order_items(project) == expected


class CatalogSuite(TableSuite, ChecksSuite, StrategySuite, PartitionSuite, HarvestSuite, ConcurrencySuite, CrashSuite):
    """All the groups."""
