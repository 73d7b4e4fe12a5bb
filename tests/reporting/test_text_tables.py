import pytest

from mdlt_timm.reporting.escaping import markdown_text
from mdlt_timm.reporting.text_tables import console_table, latex_rows, markdown_table


@pytest.mark.parametrize("name", ["007", "1e3", "1.10", "nan", "True", "1,000", "a|b"])
def test_names_that_look_like_numbers_stay_text(name):
    rows = [[name, name], [name, name]]
    assert console_table(rows) == f"{name}  {name}\n{name}  {name}"
    assert latex_rows(rows) == f"{name} & {name} \\\\\n\\midrule\n{name} & {name} \\\\"
    cell = markdown_text(name)
    assert markdown_table([[cell, cell]] * 2) == f"| {cell} | {cell} |\n|:--|--:|\n| {cell} | {cell} |"


def test_the_terminal_keeps_indents_and_aligns_numbers_to_the_right():
    assert console_table([["", "n"], ["mean", "10.0"], ["  day", "–"]]) == "          n\nmean   10.0\n  day     –"
