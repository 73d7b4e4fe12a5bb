"""What `mdlt report` makes of runs: the papers' tables, the analyses across runs, and a page."""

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
from mdlt_timm.reporting.comparison.grouping import Group, Row, group_runs
from mdlt_timm.reporting.comparison.significance import Score, Tests
from mdlt_timm.reporting.run.page import run_page
from mdlt_timm.reporting.wording import SCORE_NAMES
from mdlt_timm.runs.discovery import FoundRun, find_entries
from mdlt_timm.runs.folder import RunFolder

PAGE = "report.html"
MOST_DRAWN_GROUPS, MOST_GAIN_PANELS, MOST_FAILING_CLASSES = 8, 12, 3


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
    tests = [Tests(group) for group in groups]
    sections = [_section(each, each.group.baseline(baseline), out) for each in tests]
    overviews = tables.overview_tables(tests)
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
            footer=table_formats.footer,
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


def _section(tests: Tests, baseline: Row | None, out: Path) -> dict[str, Any]:
    group, score = tests.group, Score(tests.group.headline)
    accuracy = {row.label: value for row in group.rows if (value := group.estimate(row, score))}
    leader = max(
        (row for row in group.rows if row.label in accuracy), key=lambda row: accuracy[row.label].mean, default=None
    )
    lead = None
    if leader and baseline and leader is not baseline and baseline.label in accuracy:
        lead = tests.difference(leader, baseline, score, group.holdouts)
    gains = {row.label: across_runs.pair_gains(row, baseline) for row in group.rows if baseline and row is not baseline}
    return {
        "group": group,
        "baseline": baseline,
        "leader": leader,
        "means": accuracy,
        "lead": lead,
        "score": SCORE_NAMES[score.key],
        "trivial": tables.trivial_score(group, score, group.holdouts),
        "images": tables.test_images(group),
        "failing": across_runs.failing_classes(tests, leader)[:MOST_FAILING_CLASSES] if leader and tests.shared else [],
        "accuracy": tables.accuracy_table(tests),
        "domains": tables.domain_table(tests),
        "diagnostics": tables.diagnostics_table(group, baseline),
        "gains": {label: pairs for label, pairs in gains.items() if len(pairs)},
        "links": {run.entry.shown: link(run.entry, out) for run in group.runs},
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


def link(entry: FoundRun, out: Path) -> str | None:
    """None where the two share only the root: the link would spell out the run's absolute path."""
    page, out = entry.folder.report_file.resolve(), out.resolve()
    related = os.path.commonpath([page, out]) != page.anchor
    return quote(os.path.relpath(page, out)) if related and page.is_file() else None
