"""The type that each column in `fixtures/type_inference.yaml` is read as."""

from pathlib import Path

import pytest
import yaml
from format_support import read_error, read_table

CASES = yaml.safe_load((Path(__file__).parent / "fixtures/type_inference.yaml").read_text())


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_column_type(tmp_path, case):
    content = "label,value\n" + "".join(f'row,"{cell}"\n' for cell in case["cells"])

    if "error" in case:
        assert case["error"] in read_error(tmp_path, content)
    else:
        types, rows = read_table(tmp_path, content)
        assert (types["value"], [value for _, value in rows]) == (case["type"], case["values"])
