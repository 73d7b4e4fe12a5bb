"""What commands print."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mdlt_timm.config.recipes import inline
from mdlt_timm.evaluation.metrics import COLUMNS, images_behind
from mdlt_timm.reporting.text_tables import console_table, number
from mdlt_timm.runs.folder import RunFolder


def accuracy_table(scores: dict[str, dict[str, Any]]) -> str:
    """A column for each named set of metrics, a row for each group and domain, and the images behind each row."""
    last = list(scores.values())[-1]
    behind = images_behind(last)
    rows = [["accuracy, %", *scores, "images"]]
    rows += [[key, *(number(each[key]) for each in scores.values()), str(behind[key])] for key in COLUMNS]
    for name, count in last["images"]["domains"].items():
        shown = name if name.isprintable() else ascii(name)
        rows.append([f"  {shown}", *(number(each["domains"][name]) for each in scores.values()), str(count)])
    return console_table(rows)


def run_summary(results: dict[str, Any], out: Path) -> str:
    folder, data = RunFolder(out.expanduser()), results["data"]
    split = "the official split" if data["official_split"] else "not an official split"
    written = (folder.model, folder.report_file, folder.results_file, folder.predictions_file, folder.shards)
    return "\n\n".join(
        [
            f"\nTest of {results['name']} on {data['name']} ({split}), after each stage",
            accuracy_table({stage["name"]: stage["test"] for stage in results["stages"]}),
            "\n".join(f"{path.stem:<12} {path}" for path in written if path.exists()),
        ]
    )


def annotated_recipe(dry_run: dict[str, Any]) -> str:
    """YAML, with the source of each value in a comment."""

    def lines(tree: dict[str, Any], path: tuple[str, ...]) -> Iterator[str]:
        for key, value in tree.items():
            if isinstance(value, dict) and value:
                yield f"{'  ' * len(path)}{inline(key)}:"
                yield from lines(value, (*path, key))
            else:
                line = f"{'  ' * len(path)}{inline(key)}: {inline(value)}"
                yield f"{line:<44} # {dry_run['sources']['.'.join((*path, key))]}"

    return "\n".join([*lines(dry_run["config"], ()), *(f"# {line}" for line in dry_run.get("plan", ()))])
