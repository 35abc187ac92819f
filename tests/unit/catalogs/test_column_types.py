import pytest

from odp.catalogs.delta import DeltaFormat
from odp.catalogs.plain_formats import CsvFormat, NdjsonFormat, ParquetFormat

UNCHANGED = "unchanged"


@pytest.mark.parametrize(
    ("data_type", "expected"),
    [
        ('STRUCT("UNION" INTEGER, "a, BIT)" DATE)', [UNCHANGED, UNCHANGED, None, UNCHANGED]),
        ("ENUM('UNION', 'BLOB')", ["VARCHAR", "VARCHAR", UNCHANGED, UNCHANGED]),
        ("ENUM('HUGEINT', 'BIT')[]", ["VARCHAR[]", UNCHANGED, None, UNCHANGED]),
        ("HUGEINT[2]", ["DECIMAL(38,0)[]", "DECIMAL(38,0)[2]", None, None]),
        ("MAP(UUID, JSON)", ["MAP(VARCHAR, VARCHAR)", UNCHANGED, None, UNCHANGED]),
        ("TIME", ["VARCHAR", UNCHANGED, UNCHANGED, UNCHANGED]),
        ("TIMESTAMP WITH TIME ZONE", [UNCHANGED, UNCHANGED, UNCHANGED, "VARCHAR"]),
        ("VARIANT", [None, None, None, None]),
    ],
)
def test_stored_type_in_each_format(data_type, expected):
    formats = [DeltaFormat(), ParquetFormat(), CsvFormat(), NdjsonFormat()]

    assert [file_format.get_stored_type(data_type) for file_format in formats] == [
        data_type if stored_type == UNCHANGED else stored_type for stored_type in expected
    ]
