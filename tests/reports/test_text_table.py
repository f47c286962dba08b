"""Plain-text tables for terminal reports."""

from shortlist.reports.text_table import TABLE_WIDTH, format_table


def test_cells_are_aligned_and_not_interpreted_as_markup():
    table = format_table(["Name", "Value"], [("[bold]a", ":smile:"), ("b", "2")])
    assert table == " Name     Value\n [bold]a  :smile:\n b        2\n"


def test_a_long_cell_is_wrapped_without_truncation():
    table = format_table(["Name"], [["x" * 300]])
    assert table.count("x") == 300
    assert max(map(len, table.splitlines())) <= TABLE_WIDTH
