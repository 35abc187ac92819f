import duckdb
import pytest

from odp.catalogs.warehouse import get_warehouse
from odp.config.settings import load_settings
from odp.runtime.errors import Diagnostics
from odp.sql.identifiers import TableId

PARENT, CHILD = TableId("main", "parent"), TableId("main", "child")


@pytest.fixture
def warehouse(project):
    catalog = get_warehouse(load_settings(project.root / "odp_config", Diagnostics()))
    publish_parent(catalog, 1)
    yield catalog
    catalog.release_locks()


def publish_parent(warehouse, value):
    with warehouse.draft("parent") as draft:
        draft.replace(PARENT, f"SELECT {value} AS n")
        draft.commit("replace")


def test_other_drafts_do_not_list_the_staging_table(warehouse):
    with warehouse.draft("child") as draft:
        draft.needs_recovery = True
        draft.replace(CHILD, "FROM parent")
        with warehouse.draft("") as reader:
            assert (reader.tables(), set(draft.tables())) == ([PARENT], {PARENT, CHILD})


def test_savepoint_keeps_the_snapshot_of_a_republished_parent(warehouse):
    with warehouse.draft("child") as draft:
        draft.needs_recovery = True
        draft.open([PARENT])
        draft.columns(PARENT)
        publish_parent(warehouse, 2)
        draft.replace(CHILD, "FROM parent")
        assert draft.execute_sql("FROM parent, child") == [(1, 1)]
        draft.commit("replace")
    with warehouse.draft("") as reader:
        assert reader.execute_sql("FROM parent, child") == [(2, 1)]


@pytest.mark.parametrize("is_republished", [False, True])
def test_writes_are_recovered_only_with_the_same_parent(warehouse, is_republished):
    with warehouse.draft("child") as draft:
        draft.needs_recovery = True
        draft.open([PARENT])
        draft.replace(CHILD, "FROM parent")
        if is_republished:
            publish_parent(warehouse, 2)
        with pytest.raises(duckdb.InvalidInputException):
            draft.execute_sql("SELECT error('check') FROM child")

        assert draft.recover_writes() is not is_republished
