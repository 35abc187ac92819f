"""Random batches and hints give the same tables through odp as through plain dlt into DuckDB."""

import importlib.util
import json
import random
import sys

import dlt
import duckdb
import pytest

BATCH_COUNT = 4
SOURCE = """
import json, pathlib, dlt

def create_items():
    directory = pathlib.Path(__file__).parent
    hints, rows = (json.loads((directory / name).read_text()) for name in ("hints.json", "batch.json"))
    if hints.pop("at_run_time"):
        def generate_items():
            yield dlt.mark.with_hints(rows, dlt.mark.make_hints(**hints))
        return dlt.resource(generate_items, name="items")
    return dlt.resource([rows], name="items", **hints)
"""
HINT_CASES = {
    "append": {"write_disposition": "append"},
    "replace": {"write_disposition": "replace", "primary_key": "id"},
    "primary_key": {"write_disposition": "merge", "primary_key": "id"},
    "compound_key": {"write_disposition": "merge", "primary_key": ["id", "region"]},
    "merge_key": {"write_disposition": "merge", "merge_key": "region"},
    "both_keys": {"write_disposition": "merge", "primary_key": "id", "merge_key": "region"},
    **{
        strategy: {"write_disposition": {"disposition": "merge", "strategy": strategy}, "primary_key": "id"}
        for strategy in ("upsert", "insert-only", "cdc", "scd2")
    },
    **{
        f"{strategy}_merge_key": {
            "write_disposition": {"disposition": "merge", "strategy": strategy},
            "primary_key": "id",
            "merge_key": "region",
        }
        for strategy in ("cdc", "scd2")
    },
    "scd2_no_key": {"write_disposition": {"disposition": "merge", "strategy": "scd2"}},
    "scd2_natural_key": {"write_disposition": {"disposition": "merge", "strategy": "scd2"}, "merge_key": "id"},
}


def create_hints(case, generator):
    hints = {**HINT_CASES[case], "columns": {}, "at_run_time": generator.random() < 0.3}
    # dlt's upsert inserts a deleted row whose key is not stored, which odp does not copy.
    if case != "upsert" and generator.random() < 0.6:
        hints["columns"]["deleted"] = {"hard_delete": True, "data_type": generator.choice(["bool", "text"])}
    if case in ("primary_key", "compound_key", "both_keys") and generator.random() < 0.7:
        hints["columns"]["sequence"] = {"dedup_sort": generator.choice(["asc", "desc"]), "data_type": "bigint"}
    if generator.random() < 0.5:
        hints["nested_hints"] = {"lines": {"columns": {"quantity": {"name": "quantity", "data_type": "text"}}}}
    if "scd2" not in case and generator.random() < 0.5:
        modes = ["discard_value", "discard_row"]
        hints["schema_contract"] = {"columns": generator.choice(modes), "data_type": generator.choice(modes)}
    return hints


def create_batch(hints, index, generator):
    has_repeated_keys = "sequence" in hints["columns"] or "primary_key" not in hints
    is_versioned = "scd2" in str(hints["write_disposition"])
    choose_ids = generator.choices if has_repeated_keys and not is_versioned else generator.sample
    ids = choose_ids(range(7), k=generator.randint(2, 6))
    rows = []
    for id, sequence in zip(ids, generator.sample(range(50), len(ids)), strict=True):
        # A key stays in its region under scd2, since odp keeps one current version of each primary key.
        row = {"id": id, "region": "abc"[id % 3] if is_versioned else generator.choice("abc")}
        row["amount"] = generator.randint(1, 2)
        if not is_versioned:
            row["sequence"] = sequence
        line_count = generator.randint(0 if rows else 1, 2)
        row["lines"] = [{"quantity": generator.randint(1, 2)} for _ in range(line_count)]
        # dlt's insert-only adds the later nested rows of a stored key, which odp does not copy.
        if "insert-only" in str(hints["write_disposition"]):
            row["lines"] = [{"quantity": id}] * (1 + id % 2)
        if deleted := hints["columns"].get("deleted"):
            row["deleted"] = generator.choice(
                [None, None, False, True] if deleted["data_type"] == "bool" else [None, None, "x"]
            )
        if index and generator.random() < 0.2:
            row["extra"] = "new"
        # dlt discards a whole row at its first violation, so only rows after the first have one.
        if index and rows and "schema_contract" in hints and generator.random() < 0.2:
            row["amount"] = "many"
        rows.append(row)
    return rows


def select_contents(columns, valid_to):
    """Return a query for each root row's values, whether it is current, and its nested rows."""
    values = ", ".join(name if name in columns else "NULL" for name in ("id", "region", "amount", "sequence", "extra"))
    is_current = f"{valid_to} IS NULL" if valid_to in columns else "true"
    lines = "SELECT list(quantity ORDER BY _dlt_list_idx) FROM raw.items__lines WHERE _dlt_parent_id = items._dlt_id"
    return f"SELECT to_json(row({values}, {is_current}, ({lines})))::VARCHAR AS content FROM raw.items ORDER BY 1"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("case", HINT_CASES)
def test_tables_equal_those_of_plain_dlt(project, tmp_path, monkeypatch, case, seed):
    generator = random.Random(f"{case} {seed}")
    hints = create_hints(case, generator)
    project.write_file("hints.json", json.dumps(hints))
    project.write_file("source.py", SOURCE)
    spec = importlib.util.spec_from_file_location("reference_source", project.root / "source.py")
    reference = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(reference)
    project.add_asset("raw/items", "dlt", source_module="source.create_items")
    database = str(tmp_path / "reference.duckdb")
    pipeline = dlt.pipeline(
        "reference", str(tmp_path / "dlt"), destination=dlt.destinations.duckdb(database), dataset_name="raw"
    )
    for index in range(BATCH_COUNT):
        monkeypatch.setitem(sys.modules, spec.name, reference)
        project.write_file("batch.json", json.dumps(create_batch(hints, index, generator)))
        pipeline.run(reference.create_items())
        pipeline.deactivate()
        project.run_assets().assert_success()
        with duckdb.connect(database) as connection:
            expected = connection.execute(
                select_contents(connection.table("raw.items").columns, "_dlt_valid_to")
            ).fetchall()

        assert project.fetch_query(select_contents(project.fetch_types("raw.items"), "_valid_to")) == expected, (
            hints,
            index,
        )
