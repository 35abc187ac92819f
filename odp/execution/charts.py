"""Charts as PNG images. DuckDB reduces the rows first, so a chart costs the same at any size."""

from typing import Any

from odp.catalogs.base import Columns
from odp.checks.sources import CheckContext
from odp.config.errors import OdpError, format_list, missing_extra
from odp.config.secrets import get_lookahead_length, redact, truncate_text
from odp.config.workflow import Chart
from odp.sql.identifiers import find_name, quote
from odp.sql.types import is_numeric_type, is_temporal_type

MAX_BARS, MAX_POINTS, BIN_COUNT = 30, 2000, 20
MAX_LABEL_LENGTH = 60


def get_chart_title(chart: Chart) -> str:
    return chart.title or (f"{chart.y} by {chart.x}" if chart.y else f"rows by {chart.x}")


def _format_label(value: object) -> object:
    return redact(truncate_text(value, MAX_LABEL_LENGTH)) if isinstance(value, str) else value


def render_chart(chart: Chart, check_context: CheckContext, select: str, columns: Columns) -> bytes:
    try:
        import altair
        import vl_convert
    except ImportError as error:
        raise missing_extra("rendering it", "charts") from error

    def format_field(name: str | None, alias: str) -> tuple[str, Any]:
        """Return a JSON-compatible projection of a column, and its scale type."""
        if name is None:
            return f"1 AS {alias}", "quantitative"
        if not (column := find_name(name, columns)):
            raise OdpError(f"there is no column {name}. There are: {format_list(columns)}.")
        scale_type = (
            "quantitative"
            if is_numeric_type(columns[column])
            else "temporal"
            if is_temporal_type(columns[column])
            else "nominal"
        )
        if alias == "color" or (alias == "x" and chart.type == "bar") or scale_type == "nominal":
            return (
                f"left(CAST({quote(column)} AS VARCHAR), {MAX_LABEL_LENGTH + get_lookahead_length()}) AS {alias}",
                "nominal",
            )
        return (
            f"CAST({f'epoch_ms({quote(column)})' if scale_type == 'temporal' else quote(column)} AS DOUBLE) AS {alias}",
            scale_type,
        )

    (x, x_type), (y, y_type), (color, _) = (
        format_field(chart.x, "x"),
        format_field(chart.y, "y"),
        format_field(chart.color, "color"),
    )
    rows, points = f"(SELECT {x}, {y}, {color} FROM {select})", f"USING SAMPLE {MAX_POINTS} ROWS (reservoir, 1)"
    sql = {
        "bar": f"SELECT x, sum(y)::DOUBLE AS y, color FROM {rows} GROUP BY ALL ORDER BY y DESC LIMIT {MAX_BARS}",
        "line": f"FROM (SELECT x, sum(y)::DOUBLE AS y, color FROM {rows} GROUP BY ALL) {points}",
        "scatter": f"FROM {rows} {points}",
        "histogram": f"""
            SELECT low + width * least(floor((x - low) / width), {BIN_COUNT - 1}) AS start,
                start + width AS stop, count(*) AS y
            FROM {rows}, (SELECT min(x) AS low, coalesce(nullif(max(x) - low, 0), 1) / {BIN_COUNT} AS width
                FROM {rows} WHERE isfinite(x))
            WHERE isfinite(x) GROUP BY start, width""",
    }[chart.type]
    names, result_rows = check_context.run_query(sql)
    values = [
        dict(zip(names, map(_format_label, row), strict=True))
        for row in result_rows
        if all(value == value and value not in (float("inf"), float("-inf")) for value in row)
    ]
    scale: dict[str, Any] = {"scale": altair.Scale(type="utc")} if x_type == "temporal" else {}
    encodings: dict[str, Any] = {
        "x": altair.X(field="start" if chart.type == "histogram" else "x", type=x_type, title=chart.x, **scale),
        "y": altair.Y(field="y", type=y_type, title="rows" if chart.type == "histogram" else chart.y or "rows"),
    }
    if chart.type == "histogram":
        encodings |= {"x2": altair.X2(field="stop"), "y2": altair.datum(0)}
    elif chart.color:
        encodings["color"] = altair.Color(field="color", type="nominal", title=chart.color)
    if chart.type == "bar":
        encodings["x"] = encodings["x"].sort("-y").axis(labelAngle=-35)
    mark: Any = {"scatter": "point", "histogram": "bar"}.get(chart.type, chart.type)
    figure = altair.Chart(
        altair.InlineData(values=values), mark=mark, title=get_chart_title(chart), width=520, height=240
    ).encode(**encodings)
    try:
        return bytes(vl_convert.vegalite_to_png(figure.to_dict(validate=False), allowed_base_urls=[]))
    except ValueError as error:
        raise OdpError(str(error)) from error
