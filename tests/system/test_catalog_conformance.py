import pytest

from odp import testing


class TestDuckDBFile(testing.CatalogSuite):
    @pytest.fixture
    def catalog(self):
        return None


class TestLocal(testing.CatalogSuite):
    @pytest.fixture(params=["delta", "parquet"])
    def catalog(self, request):
        return {"type": "local", "root": "lake", "file_format": request.param}


class CommitSuite(testing.ConcurrencySuite, testing.CrashSuite):
    """The cases that depend on the store or the file format: each kind of commit, conflicts and crashes."""

    test_replace = testing.TableSuite.test_replace_may_change_the_columns_or_leave_no_rows
    test_delete_and_insert = testing.PartitionSuite.test_a_run_replaces_only_its_own_partition


class TestLocalText(CommitSuite):
    test_scalar_types = testing.TableSuite.test_scalar_types_round_trip
    test_nested_types = testing.TableSuite.test_nested_types_round_trip_unless_the_format_lacks_them

    @pytest.fixture(params=["csv", "ndjson"])
    def catalog(self, request):
        return {"type": "local", "root": "lake", "file_format": request.param}


class TestS3(CommitSuite):
    @pytest.fixture(params=["delta", "parquet"])
    def catalog(self, request, s3_catalog):
        return s3_catalog | {"file_format": request.param}


class TestAzure(CommitSuite):
    @pytest.fixture(params=["delta", "csv"])
    def catalog(self, request, azure_catalog):
        return azure_catalog | {"file_format": request.param}
