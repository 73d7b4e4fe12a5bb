"""Tables as Markdown, LaTeX and CSV. In each, users' names stay text."""

import io
from collections.abc import Callable

from mdlt_timm.reporting import text_tables
from mdlt_timm.reporting.comparison.grouping import Estimate
from mdlt_timm.reporting.comparison.tables import Table
from mdlt_timm.reporting.escaping import latex_text, markdown_text
from mdlt_timm.reporting.text_tables import number
from mdlt_timm.runtime.files import write_csv

LEGEND = "Mean ± standard error over seeds; a single seed has no standard error."


def shown(table: Table, value: Estimate | None) -> tuple[str, str]:
    """The mean, and what follows it."""
    form = ".1f" if table.images else ".2f"
    if value is None:
        return number(None), ""
    return number(value.mean, form), "" if value.error is None else f" ± {number(value.error, form)}"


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
        if table.images:
            rows.insert(-1, r"\midrule")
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
    rows: list[tuple] = [("table", "method", "column", "mean", "standard_error", "seeds", "images")]
    for table in tables:
        for line in table.lines:
            images = table.images or [None] * len(table.columns)
            for column, value, count in zip(table.columns, line.values, images, strict=True):
                numbers = (value.mean, value.error, value.seeds) if value else (None, None, 0)
                rows.append((table.title, line.label, column, *numbers, count))
    return csv_text(rows + [("Missing runs", run, None, None, None, 0, None) for run in missing])


def csv_text(rows: list[tuple]) -> str:
    text = io.StringIO()
    write_csv(text, rows)
    return text.getvalue()


def _grid(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    rows = [["method", "seeds", *map(escape, table.columns)]]
    for line in table.lines:
        rows.append([escape(line.label), line.seeds])
        for column, value in enumerate(line.values):
            mean, rest = map(escape, shown(table, value))
            rows[-1].append(f"{bold.format(mean) if table.is_best(line, column) else mean} {rest}".rstrip())
    if table.images:
        rows.append(["test images", "", *(escape(number(count, ",")) for count in table.images)])
    return rows
