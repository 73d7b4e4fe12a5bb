"""Tables as Markdown, LaTeX and CSV. In each, users' names stay text."""

import io
import re
from collections.abc import Callable

from mdlt_timm.reporting.grouping import Estimate
from mdlt_timm.reporting.pages import ABSENT, number
from mdlt_timm.reporting.tables import Table
from mdlt_timm.system import write_csv

LEGEND = "Mean ± standard error over seeds; a single seed has no standard error."
LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after a row's \\ they would be its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
        "α": r"$\alpha$",
        "β": r"$\beta$",
        "γ": r"$\gamma$",
    }
)


def shown(table: Table, value: Estimate | None) -> tuple[str, str]:
    """The mean, and what follows it."""
    form = ".1f" if table.images else ".2f"
    if value is None:
        return ABSENT, ""
    return number(value.mean, form), "" if value.error is None else f" ± {number(value.error, form)}"


def markdown_table(table: Table) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in _grid(table, _markdown, "**{}**"))
    return "\n".join([head, "|:--" + "|--:" * (len(table.columns) + 1) + "|", *body])


def markdown(tables: list[Table], missing: list[str]) -> str:
    parts = [LEGEND]
    for table in tables:
        parts += [f"## {_markdown(table.title)}", markdown_table(table), *map(_markdown, table.notes)]
    if missing:
        parts += ["## Missing runs", "\n".join(f"- {_markdown(run)}" for run in missing)]
    return "\n\n".join(parts) + "\n"


def latex(tables: list[Table], missing: list[str]) -> str:
    lines = ["% Needs \\usepackage{booktabs}."]
    for table in tables:
        head, *body = (" & ".join(row) + r" \\" for row in _grid(table, _latex, "\\textbf{{{}}}"))
        if table.images:
            body.insert(-1, r"\midrule")
        lines += [
            "",
            r"\begin{table}",
            r"\centering",
            f"\\caption{{{_latex(' '.join([table.title + '.', LEGEND, *table.notes]))}}}",
            f"\\begin{{tabular}}{{l{'r' * (len(table.columns) + 1)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join([*lines, *(f"% Missing: {_latex(run)}" for run in missing)]) + "\n"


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
            rows[-1].append((bold.format(mean) if table.is_best(line, column) else mean) + rest)
    if table.images:
        rows.append(["test images", "", *(escape(number(count, ",")) for count in table.images)])
    return rows


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]|^[-+]", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    return _one_line(text).translate(LATEX)
