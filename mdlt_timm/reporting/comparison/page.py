"""What `mdlt report` makes of runs: the papers' tables, the analyses across runs, and a page."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from matplotlib.figure import Figure

from mdlt_timm.errors import UserError, listing, unknown
from mdlt_timm.reporting import drawing, pages
from mdlt_timm.reporting.comparison import across_runs, figures, table_formats, tables
from mdlt_timm.reporting.comparison.folder import write_files
from mdlt_timm.reporting.comparison.grouping import Group, Row, group_runs, mean_accuracy
from mdlt_timm.reporting.run.page import run_page
from mdlt_timm.runs.discovery import FoundRun, find_entries
from mdlt_timm.runs.folder import RunFolder

PAGE = "report.html"
MOST_DRAWN_GROUPS, MOST_GAIN_PANELS, MOST_FAILING_PAIRS = 8, 12, 3


def find_runs(paths: Sequence[Path]) -> list[RunFolder]:
    """The runs that the tables rest on: finished, final where they are a sweep's, and no seed twice."""
    runs = (run for group in group_runs(find_entries(paths)) for run in group.runs)
    return list({run.entry.folder.path: run.entry.folder for run in runs}.values())


def write_comparison(paths: Sequence[Path], out: Path, baseline: str | None = None) -> str:
    """Write the tables, figures and page into `out`, and return the main tables as Markdown.

    For a single run, the page is that run's own, made afresh.
    """
    entries = find_entries(paths)
    groups, missing = group_runs(entries), tables.missing_runs(entries)
    if not groups:
        raise UserError(f"no run is finished yet: {listing(missing, 2)}. Run their `mdlt train` or `mdlt sweep` again.")
    if baseline and not any(group.baseline(baseline) for group in groups):
        raise unknown("baseline", baseline, (row.label for group in groups for row in group.rows))
    sections = [_section(group, group.baseline(baseline), out) for group in groups]
    overviews = tables.overview_tables(groups)
    main = overviews + [section["accuracy"] for section in sections]
    every = main + [section[key] for section in sections for key in ("domains", "diagnostics") if section[key]]
    printed = [table for table in every if table.printed or table in main]
    if len(entries) == 1:
        page, pngs = run_page(entries[0].folder)
    else:
        pngs, shifts = _draw(groups, sections)
        page = pages.render(
            "comparison.html",
            overviews=overviews,
            sections=sections,
            missing=missing,
            figures=pngs,
            shifts=shifts,
            shown=table_formats.shown,
            legend=table_formats.LEGEND,
        )
    texts = {
        PAGE: page,
        "tables.md": table_formats.markdown(printed, missing),
        "tables.tex": table_formats.latex(printed, missing),
        "tables.csv": table_formats.csv(every, missing),
    }
    if gains := [pair for section in sections for pair in _gain_rows(section["group"], section["gains"])]:
        header = ("table", "method", "domain", "class", "training_images", "test_images", "gain")
        texts["gains.csv"] = table_formats.csv_text([header, *gains])
    files = {name: text.encode() for name, text in texts.items()} | {f"{n}.png": png for n, png in pngs.items()}
    write_files(out, files)
    return table_formats.markdown(main, missing)


def _section(group: Group, baseline: Row | None, out: Path) -> dict[str, Any]:
    accuracy = {row.label: value for row in group.rows if (value := group.estimate(row, mean_accuracy))}
    leader = max(
        (row for row in group.rows if row.label in accuracy), key=lambda row: accuracy[row.label].mean, default=None
    )
    lead = None
    if leader and baseline and leader is not baseline and baseline.label in accuracy:
        ours, theirs = accuracy[leader.label], accuracy[baseline.label]
        error = None if ours.error is None or theirs.error is None else math.hypot(ours.error, theirs.error)
        lead = {"points": ours.mean - theirs.mean, "error": error}
    gains = {row.label: across_runs.pair_gains(row, baseline) for row in group.rows if baseline and row is not baseline}
    return {
        "group": group,
        "baseline": baseline,
        "leader": leader,
        "means": accuracy,
        "lead": lead,
        "images": tables.test_images(group),
        "failing": across_runs.failing_pairs(leader)[:MOST_FAILING_PAIRS] if leader else [],
        "accuracy": tables.accuracy_table(group),
        "domains": tables.domain_table(group),
        "diagnostics": tables.diagnostics_table(group, baseline),
        "gains": {label: pairs for label, pairs in gains.items() if len(pairs)},
        "links": {run.entry.shown: _link(run.entry, out) for run in group.runs},
    }


def _draw(groups: list[Group], sections: list[dict[str, Any]]) -> tuple[dict[str, bytes], dict[str, str]]:
    """PNG files by name, and the titles of those about label shift. Each section learns the names of its own."""
    pngs: dict[str, bytes] = {}

    def keep(title: str, kind: str, figure: Figure) -> str:
        stem = "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:60]
        name = f"{stem}-{kind}".lstrip("-")
        name += f"-{len(pngs)}" * (name in pngs)
        pngs[name] = drawing.png(figure)
        return name

    with drawing.styled():
        for number, (group, section) in enumerate(zip(groups, sections, strict=True)):
            section["drawn"] = number < MOST_DRAWN_GROUPS
            drawn = _group_figures(group, section) if section["drawn"] else {}
            section["figures"] = {kind: keep(group.title, kind, figure) for kind, figure in drawn.items()}
        curves = {
            "images removed, %": across_runs.thinning_curves(groups),
            "√JS between the domains' labels": across_runs.divergence_curves(groups),
        }
        shifts = {
            keep(title, "label-shift", figures.label_shift(each, across)): title
            for across, by_title in curves.items()
            for title, each in by_title.items()
        }
    return pngs, shifts


def _group_figures(group: Group, section: dict[str, Any]) -> dict[str, Figure]:
    drawn = {}
    if gains := section["gains"]:
        drawn["gains"] = figures.gains(dict(list(gains.items())[:MOST_GAIN_PANELS]))
    if len(points := across_runs.transfer_points(group)) > 1:
        section["correlation"] = across_runs.correlation(points)
        drawn["transferability"] = figures.transfer(points)
    ratio = tables.relative_time(group, section["baseline"])
    if len(times := {row.label: value for row in group.rows if (value := group.estimate(row, ratio))}) > 1:
        drawn["time"] = figures.times(times)
    return drawn


def _gain_rows(group: Group, gains: dict[str, np.ndarray]) -> list[tuple]:
    data = group.runs[0].results["data"]
    return [
        (group.title, method, data["domains"][domain], data["classes"][label], train, test, round(gain, 4))
        for method, pairs in gains.items()
        for domain, label, train, test, gain in pairs.tolist()
    ]


def _link(entry: FoundRun, out: Path) -> str | None:
    page = entry.folder.report_file
    return quote(os.path.relpath(page.resolve(), out.resolve())) if page.is_file() else None
