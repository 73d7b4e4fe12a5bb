"""Rewrite the tables of docs/results.md from the run folders of a sweep.

    python tools/results.py RUNS

The table of each of the sweep's data sets replaces what stands between `<!-- NAME -->` and `<!-- end -->`.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mdlt_timm.config.schema import MAIN_STAGE
from mdlt_timm.reporting.comparison.grouping import Group, Run, bucket, group_runs
from mdlt_timm.reporting.comparison.significance import Tests
from mdlt_timm.reporting.comparison.table_formats import markdown_table
from mdlt_timm.reporting.comparison.tables import Table, accuracy_table, analysed, plain_column
from mdlt_timm.reporting.escaping import markdown_text
from mdlt_timm.runs.discovery import find_entries

PAGE = Path(__file__).resolve().parents[1] / "docs/results.md"


def after_representation(run: Run) -> float:
    return next(stage["test"]["mean"] for stage in run.results["stages"] if stage["name"] == MAIN_STAGE)


def scale_free(run: Run) -> float | None:
    """Distances grow with the features' length, which differs between methods. Their ratio doesn't."""
    alpha, beta = analysed("alpha", run), analysed("beta", run)
    return beta / alpha if alpha and beta else None


def table_of(group: Group) -> Table:
    """The papers' table, led by validation and stage 1, and with transferability where it was analysed."""
    table = accuracy_table(Tests(group))
    if group.leaves_out:
        return table
    before: dict[str, Callable[[Run], float | None]] = {
        "validation": lambda run: run.results["val"]["mean"],
        "stage 1": after_representation,
    }
    after: dict[str, Callable[[Run], float | None]] = {
        name: partial(analysed, key) for name, key in [("α", "alpha"), ("β", "beta"), ("(β + γ) − α", "gap")]
    }
    after["β / α"] = scale_free
    first = [plain_column(group, name, value, ".1f") for name, value in before.items()]
    last = [plain_column(group, name, value) for name, value in after.items()]
    table.columns = [column for column in (*first, *table.columns, *last) if any(column.values)]
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, help="the --out of `mdlt sweep accuracy-cpu`")
    parser.add_argument("--page", type=Path, default=PAGE)
    args = parser.parse_args()
    text = args.page.read_text(encoding="utf-8")
    for name, entries in bucket(find_entries([args.runs]), lambda entry: entry.data).items():
        for group in group_runs(entries):
            place = re.search(rf"(?<=<!-- {re.escape(str(name))} -->\n).*?(?=<!-- end -->)", text, re.DOTALL)
            if not place:
                raise SystemExit(f"{args.page} has no place for {name}. Add <!-- {name} --> and <!-- end -->.")
            table = table_of(group)
            written = "\n\n".join([markdown_table(table), *map(markdown_text, table.notes)])
            text = f"{text[: place.start()]}{written}\n{text[place.end() :]}"
    args.page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
