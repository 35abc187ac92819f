"""Detects numbers that dlt's own load would round, since it types a column by its first value."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import dlt

from odp.runtime.errors import OdpError

_MAX_EXACT_INTEGER = 2**53


@dataclass
class PrecisionMonitor:
    # By field name: the decimal with the most places, and an integer that a double cannot hold.
    decimals: dict[str, Decimal] = field(default_factory=dict)
    integers: dict[str, int] = field(default_factory=dict)

    def inspect_row(self, row: Any) -> Any:
        self._inspect_value("value", row)
        return row

    def _inspect_value(self, name: str, value: Any) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self._inspect_value(str(key), item)
        elif isinstance(value, list):
            for item in value:
                self._inspect_value("value", item)
        elif isinstance(value, Decimal) and value.is_finite():
            self.decimals[name] = max(value, self.decimals.get(name, value), key=_count_places)
        elif isinstance(value, int) and abs(value) > _MAX_EXACT_INTEGER and float(value) != value:
            self.integers[name] = value

    def validate_schema(self, schema: dlt.Schema, default_scale: int) -> None:
        """Raise if the normalized schema gives one of the inspected numbers a column that would round it."""
        numbers = [*self.decimals.items(), *((name, Decimal(value)) for name, value in self.integers.items())]
        for field_name, value in numbers:
            name = schema.naming.normalize_identifier(field_name)
            for table in schema.data_tables():
                for column_name, hints in table["columns"].items():
                    if schema.naming.break_path(column_name)[-1] != name:
                        continue
                    scale = default_scale if hints.get("scale") is None else hints["scale"]
                    if (hints.get("data_type") == "double" and Decimal(repr(float(value))) != value) or (
                        hints.get("data_type") == "decimal" and _count_places(value) > (scale or 0)
                    ):
                        raise OdpError(
                            f"dlt would round {value} in column {column_name}. Declare a type that holds it in "
                            "run_params, "
                            f"such as columns: {{{column_name}: {{data_type: decimal, precision: 38, scale: 18}}}}."
                        )


def _count_places(value: Decimal) -> int:
    return len(f"{value:f}".partition(".")[2].rstrip("0"))
