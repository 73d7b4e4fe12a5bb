"""report.html of one run, made from its folder alone."""

from collections import Counter
from typing import Any

import numpy as np

from mdlt_timm.config.recipes import flatten
from mdlt_timm.evaluation.metrics import SHOTS, images_behind, shot_groups
from mdlt_timm.evaluation.mistakes import margin, worst_pairs
from mdlt_timm.reporting import pages
from mdlt_timm.reporting.portable import portable_config
from mdlt_timm.reporting.run.figures import draw
from mdlt_timm.runs.arrays import Arrays, load_arrays, thumbnail_file
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import write_bytes, write_text

MOST_LISTED_PAIRS = 2_500


def write_run_report(folder: RunFolder) -> None:
    """Write the figures and report.html of a run that has its results.json."""
    page, figures = run_page(folder)
    folder.analysis.mkdir(exist_ok=True)
    for name, picture in figures.items():
        write_bytes(folder.analysis / f"{name}.png", picture)
    write_text(folder.report_file, page)


def run_page(folder: RunFolder) -> tuple[str, dict[str, bytes]]:
    """The page, and the PNG files in it by name."""
    results, config, arrays = folder.results(), portable_config(folder), load_arrays(folder)
    figures = draw(results, folder.metrics(), arrays)
    train, table = np.array(results["pairs"]["train"]), np.array([results["pairs"][k] for k in ("correct", "test")])
    launches = folder.record()["launches"]
    seconds: Counter[str] = Counter()
    for launch in launches:
        seconds.update(launch["seconds"])
    groups = shot_groups(train, **results["data"]["shots"])
    page = pages.render(
        "run.html",
        results=results,
        config=config,
        analysis=results.get("analysis") if arrays else None,
        margin=margin(table),
        behind=images_behind(results["test"]),
        training_images=int(train.sum()),
        shot_pairs={shot: int((groups[shot] & (table[1] > 0)).sum()) for shot in SHOTS},
        tested_pairs=int((table[1] > 0).sum()),
        pairs=_pairs(folder, results["data"], train, table, arrays),
        confusions=[cell for cell in arrays.get("confusions", np.empty(0)).tolist() if cell[0] != cell[1]][:3],
        figures=figures,
        settings={key: value for key, value in flatten(config).items() if value is not None},
        launch=launches[-1],
        seconds=seconds,
    )
    return page, figures


def _pairs(
    folder: RunFolder, data: dict[str, Any], train: np.ndarray, table: np.ndarray, arrays: Arrays
) -> list[dict[str, Any]]:
    """The tested pairs from the worst, each with the pictures that were kept of its mistakes."""
    pictures: dict[tuple[int, int], list[dict[str, Any]]] = {}
    for number, (domain, label, prediction) in enumerate(arrays.get("mistakes", ())):
        if (file := thumbnail_file(folder, number)).is_file():
            mistake = {
                "jpeg": file.read_bytes(),
                "prediction": data["classes"][prediction],
                "confidence": 100 * float(arrays["mistake_confidences"][number]),
                "path": str(arrays["mistake_paths"][number]),
            }
            pictures.setdefault((domain, label), []).append(mistake)
    return [
        {
            "domain": data["domains"][domain],
            "label": data["classes"][label],
            "train": int(train[domain, label]),
            "correct": int(table[0, domain, label]),
            "test": int(table[1, domain, label]),
            "mistakes": pictures.get((domain, label), []),
        }
        for domain, label in worst_pairs(table)[:MOST_LISTED_PAIRS]
    ]
