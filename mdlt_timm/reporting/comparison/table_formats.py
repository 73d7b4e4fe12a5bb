"""Tables as Markdown, LaTeX and CSV. In each, users' names stay text."""

import io
from collections.abc import Callable

from mdlt_timm.reporting import text_tables
from mdlt_timm.reporting.comparison.tables import Column, Table
from mdlt_timm.reporting.escaping import latex_text, markdown_text
from mdlt_timm.reporting.text_tables import number
from mdlt_timm.runtime.files import write_csv

LEGEND = "Mean ± standard error over seeds; a single seed has no standard error."


def shown(column: Column, line: int) -> tuple[str, str]:
    """The mean, and what follows it."""
    if (value := column.values[line]) is None:
        return number(None), ""
    return number(value.mean, column.form), "" if value.error is None else f" ± {number(value.error, column.form)}"


def footer(table: Table) -> list[list[str]]:
    """The rows below the methods': the trivial baseline and the test images, where any column has them."""
    rows = {
        table.trivial: ["" if each.trivial is None else number(each.trivial) for each in table.columns],
        "test images": ["" if each.images is None else number(each.images, ",") for each in table.columns],
    }
    return [[name, "", *cells] for name, cells in rows.items() if any(cells)]


def markdown_table(table: Table) -> str:
    return text_tables.markdown_table(_grid(table, markdown_text, "**{}**"))


def markdown(tables: list[Table], missing: list[str]) -> str:
    parts = [LEGEND]
    for table in tables:
        parts += [f"## {markdown_text(table.title)}", markdown_table(table), *map(markdown_text, table.notes)]
    if missing:
        parts += ["## Missing runs", "\n".join(f"- {markdown_text(run)}" for run in missing)]
    return "\n\n".join(parts) + "\n"


def latex(tables: list[Table], missing: list[str]) -> str:
    lines = ["% Needs \\usepackage{booktabs}."]
    for table in tables:
        rows = text_tables.latex_rows(_grid(table, latex_text, "\\textbf{{{}}}")).split("\n")
        if below := footer(table):
            rows.insert(-len(below), r"\midrule")
        lines += [
            "",
            r"\begin{table}",
            r"\centering",
            f"\\caption{{{latex_text(' '.join([table.title + '.', LEGEND, *table.notes]))}}}",
            f"\\begin{{tabular}}{{l{'r' * (len(table.columns) + 1)}}}",
            *(r"\toprule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join([*lines, *(f"% Missing: {latex_text(run)}" for run in missing)]) + "\n"


def csv(tables: list[Table], missing: list[str]) -> str:
    """One number a row, unrounded."""
    header = ("table", "method", "column", "mean", "standard_error", "seeds", "images", "bold", "trivial_baseline")
    rows: list[tuple] = [header]
    for table in tables:
        for line, (method, _) in enumerate(table.lines):
            for column in table.columns:
                value = column.values[line]
                numbers = (value.mean, value.error, value.seeds) if value else (None, None, 0)
                bold = ("yes" if line in column.bold else "no") if value and column.bold else None
                rows.append((table.title, method, column.name, *numbers, column.images, bold, column.trivial))
    return csv_text(rows + [("Missing runs", run, None, None, None, 0, None, None, None) for run in missing])


def csv_text(rows: list[tuple]) -> str:
    text = io.StringIO()
    write_csv(text, rows)
    return text.getvalue()


def _grid(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    rows = [["method", "seeds", *(escape(column.name) for column in table.columns)]]
    for line, (method, seeds) in enumerate(table.lines):
        rows.append([escape(method), seeds])
        for column in table.columns:
            mean, rest = map(escape, shown(column, line))
            rows[-1].append(f"{bold.format(mean) if line in column.bold else mean} {rest}".rstrip())
    return rows + [[*map(escape, row)] for row in footer(table)]
