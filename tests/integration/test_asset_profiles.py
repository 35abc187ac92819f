"""The metadata that the UI shows for an asset."""

import base64


def get_metadata(result):
    assert result.success
    return {
        event.asset_key.to_user_string(): event.materialization.metadata
        for event in result.get_asset_materialization_events()
    }


def list_records(table):
    return [record.data for record in table.records]


def test_table_assets_have_profile_metadata(project, materialize):
    project.add_values("raw/t", "id, note", [(1, "![x](http://x)"), (2, None)])
    project.workflow["assets"][0]["example"] = {"id": 2}
    entry = {
        "description": "Renamed",
        "column_descriptions": {"KEY": "The id"},
        "stats": {"top": "max(key)", "broken": "max(note::INT)"},
    }
    project.add_transform("u", "SELECT id AS key, id + 1 AS id, note FROM raw.t", entry)
    project.add_asset(
        "out",
        "duckdb_table_to_file",
        {"preview": False},
        source_table_id="u",
        select=["key AS k"],
        where="key > 1",
        destination_file_uri="out.csv",
    )
    metadata = get_metadata(materialize(project))
    u, out = metadata["u"], metadata["out"]

    assert (u["dagster/row_count"].value, u["top"].value, u["seconds"].value > 0) == (2, 2, True)
    assert [(c.name, c.type, c.description) for c in u["dagster/column_schema"].schema.columns][:2] == [
        ("key", "INTEGER", "The id"),
        ("id", "INTEGER", None),
    ]
    assert list_records(u["preview"])[0] == {"key": "1", "id": "2", "note": "![x](http://x)"}
    assert list_records(u["example"]) == [{"key": "2", "id": "3", "note": None}]
    assert u["notes"].value[0].startswith("the stat broken is omitted: Conversion Error")
    assert project.fetch_query("SELECT comment FROM duckdb_tables() WHERE table_name = 'u'") == [("Renamed",)]
    [source] = out["dagster/column_lineage"].value.deps_by_column["k"]
    assert (source.asset_key.path, source.column_name) == (["u"], "key")
    assert (out["row_count"].value, out["rows_left_out"].value, "preview" in out) == (1, 1, False)
    assert project.run_command("list", "--columns", "out").out == "k\n  <- u.key\n    <- raw/t.id\n"


def test_each_chart_type_renders_a_png(project, materialize):
    charts = [
        {"type": "bar", "x": "kind", "color": "kind"},
        {"type": "line", "x": "day", "y": "n", "color": "kind"},
        {"type": "scatter", "x": "n", "y": "n"},
        {"type": "histogram", "x": "n"},
    ]
    project.add_transform(
        "t",
        "SELECT i * 1.5 AS n, DATE '2026-01-01' + (i % 90)::INT AS day, i % 3 AS kind FROM range(50000) r(i)",
        {"charts": charts},
    )
    metadata = get_metadata(materialize(project))["t"]

    for title in ("rows by kind", "n by day", "n by n", "rows by n"):
        assert base64.b64decode(metadata[title].value.partition(",")[2][:-1]).startswith(b"\x89PNG")
