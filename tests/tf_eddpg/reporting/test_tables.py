import pytest

from tf_eddpg.reporting.tables import format_csv_table, format_markdown_table


def test_format_markdown_table_escapes_names():
    table = format_markdown_table(["Name", "Score"], [["a|b <i>", "-1"]])
    assert table == "| Name | Score |\n| --- | --- |\n| a\\|b \\<i\\> | -1 |\n"


@pytest.mark.parametrize(
    ("cell", "expected"), [("=1+1", "'=1+1"), (-1.5, "-1.5"), ("a,b", '"a,b"')]
)
def test_format_csv_table_escapes_formulas_but_not_numbers(cell, expected):
    assert format_csv_table(["name"], [[cell]]) == f"name\n{expected}\n"
