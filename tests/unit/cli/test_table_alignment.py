from odp.cli.tables import format_table


def test_wide_and_combining_characters_align():
    assert format_table(["name", "n"], [["東京都", 1], ["e\u0301", 22]], right=[1]) == [
        "name     n",
        "------  --",
        "東京都   1",
        "e\u0301       22",
    ]


def test_wide_text_is_truncated_by_its_width():
    assert format_table(["name"], [["東" * 40]])[2] == "東" * 29 + "…"
