"""What commands print."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mdlt_timm.config.recipes import inline
from mdlt_timm.errors import listing
from mdlt_timm.evaluation.metrics import HEADLINES, images_behind
from mdlt_timm.reporting.full_metrics import full_test_metrics
from mdlt_timm.reporting.labels import label
from mdlt_timm.reporting.text_tables import console_table, number
from mdlt_timm.reporting.wording import counted
from mdlt_timm.runs.folder import RunFolder

MOST_PRINTED_DOMAINS = 12


def accuracy_table(scores: dict[str, dict[str, Any]]) -> str:
    """A column for each named set of metrics and for the trivial baseline. Below it, what the last did not score."""
    last = list(scores.values())[-1]
    baseline, domains = last["baseline"], last["images"]["domains"]
    columns = scores | {f"always {label(baseline['class'])}": baseline}
    behind = dict.fromkeys(HEADLINES, last["images"]["all"]) | images_behind(last)
    rows = [["accuracy, %", *columns, "images"]]
    rows += [[key, *(number(each.get(key)) for each in columns.values()), str(count)] for key, count in behind.items()]
    notes = []
    if len(domains) > MOST_PRINTED_DOMAINS:
        notes.append(f"--json gives the accuracy in each of the {len(domains):,} domains.")
    else:
        for name, count in domains.items():
            values = (each.get("domains", {}).get(name) for each in columns.values())
            rows.append([f"  {name if name.isprintable() else ascii(name)}", *map(number, values), str(count)])
    tested = {name: each for name, each in last.get("classes", {}).items() if each["images"]}
    if missed := [name for name, each in tested.items() if not each["recall"]]:
        names = listing(map(label, sorted(missed, key=lambda name: -tested[name]["images"])))
        notes.append(f"Never found: {len(missed):,} of {counted(len(tested), 'tested class')} ({names}).")
    if unknown := last.get("unknown_classes"):
        images, names = counted(sum(unknown.values()), "image"), listing(map(label, unknown))
        notes.append(f"Not scored: {images} of {counted(len(unknown), 'class')} that the model doesn't know ({names}).")
    return "\n".join([console_table(rows), *notes])


def run_summary(results: dict[str, Any], out: Path) -> str:
    folder, data = RunFolder(out.expanduser()), results["data"]
    split = "the official split" if data["official_split"] else "not an official split"
    written = (folder.model, folder.report_file, folder.results_file, folder.predictions_file, folder.shards)
    scores = {stage["name"]: stage["test"] for stage in results["stages"]}
    scores[results["stages"][-1]["name"]] = full_test_metrics(folder, results)
    table = accuracy_table(scores)
    tested = map(any, zip(*results["pairs"]["test"], strict=True))
    if untested := [label(name) for name, has_any in zip(data["classes"], tested, strict=True) if not has_any]:
        table += f"\nUntested: {counted(len(untested), 'class')} with no test image ({listing(untested)})."
    return "\n\n".join(
        [
            f"\nTest of {results['name']} on {data['name']} ({split}), after each stage",
            table,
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
