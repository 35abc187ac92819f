import io

import duckdb
import pytest
from PIL import Image

from odp.config.workflow import Chart
from odp.execution.charts import build_specification, render_chart

COLUMNS = {"shop": "VARCHAR", "n": "INTEGER"}
ROWS = "(VALUES ('a', 1), ('b', 21), ('a', 1), ('a', 5)) AS t(shop, n)"
# The default color of Vega-Lite's marks.
MARK_COLOR = (76, 120, 168)


def run_query(sql):
    relation = duckdb.sql(sql)
    return relation.columns, relation.fetchall()


@pytest.mark.parametrize(
    ("options", "mark", "expected"),
    [
        ({"type": "bar", "x": "shop"}, "bar", [("a", 3, 1), ("b", 1, 1)]),
        ({"type": "bar", "x": "shop", "y": "n"}, "bar", [("a", 7, 1), ("b", 21, 1)]),
        ({"type": "line", "x": "n", "y": "n", "color": "shop"}, "line", [(1, 2, "a"), (5, 5, "a"), (21, 21, "b")]),
        ({"type": "scatter", "x": "n", "y": "n"}, "point", [(1, 1, 1), (1, 1, 1), (5, 5, 1), (21, 21, 1)]),
        ({"type": "histogram", "x": "n"}, "bar", [(1, 2, 2), (5, 6, 1), (20, 21, 1)]),
    ],
)
def test_specification_has_the_reduced_rows(options, mark, expected):
    specification = build_specification(Chart(**options), run_query, ROWS, COLUMNS)
    [rows] = specification["datasets"].values()

    assert (specification["mark"]["type"], sorted(tuple(row.values()) for row in rows)) == (mark, expected)


def test_bar_heights_are_proportional_to_the_values():
    png = render_chart(Chart(type="bar", x="shop", y="n"), run_query, ROWS, COLUMNS)
    image = Image.open(io.BytesIO(png)).convert("RGB")
    heights = [sum(image.getpixel((x, y)) == MARK_COLOR for y in range(image.height)) for x in range(image.width)]
    first_height, second_height = dict.fromkeys(filter(None, heights))

    assert first_height / second_height == pytest.approx(21 / 7, abs=0.1)
