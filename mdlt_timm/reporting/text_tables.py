"""Rows of text, the header first, as a table for the terminal, Markdown or LaTeX. Cells come formatted and escaped."""

from collections.abc import Sequence
from functools import partial

from tabulate import DataRow, Line, simple_separated_format, tabulate

Rows = Sequence[Sequence[str]]

# Without these, a class called 007 or 1e3 would be printed as a number.
_verbatim = partial(tabulate, disable_numparse=True, preserve_whitespace=True)


def number(value: float | None, form: str = ".1f") -> str:
    return "–" if value is None else format(value, form).replace("-", "−")


def console_table(rows: Rows) -> str:
    return _verbatim(rows, tablefmt="plain", colglobalalign="right", colalign=["left"])


def markdown_table(rows: Rows) -> str:
    rule = Line("|:--" + "|--:" * (len(rows[0]) - 1), "", "", "|")
    return _unpadded(rows, DataRow("| ", " | ", " |"), rule)


def latex_rows(rows: Rows) -> str:
    return _unpadded(rows, DataRow("", " & ", r" \\"), Line(r"\midrule", "", "", ""))


def _unpadded(rows: Rows, row: DataRow, rule: Line) -> str:
    """tabulate's own formats pad every cell to the longest, so one new method would change every line of a table."""
    form = simple_separated_format("")._replace(headerrow=row, datarow=row, linebelowheader=rule)
    return _verbatim(rows, "firstrow", form, stralign=None)
