"""report.html of one run, made from its folder alone."""

from collections import Counter
from typing import Any

import numpy as np

from mdlt_timm.config.recipes import flatten
from mdlt_timm.evaluation.intervals import FEWEST_GROUPS
from mdlt_timm.evaluation.metrics import SHOTS, images_behind, shot_groups
from mdlt_timm.reporting import pages
from mdlt_timm.reporting.full_metrics import full_test_metrics
from mdlt_timm.reporting.portable import portable_config, without_folders
from mdlt_timm.reporting.run import findings
from mdlt_timm.reporting.run.figures import draw
from mdlt_timm.reporting.wording import NO_GROUPS, SCORE_NAMES, overlap_note
from mdlt_timm.runs.arrays import Arrays, load_arrays, thumbnail_file
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runs.predictions import load_predictions
from mdlt_timm.runtime.files import write_bytes, write_text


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
    data, test = results["data"], load_predictions(folder, results)
    results["test"] = results["stages"][-1]["test"] = metrics = full_test_metrics(folder, results)
    figures = draw(results, folder.metrics(), arrays)
    train, tested = np.array(results["pairs"]["train"]), np.array(results["pairs"]["test"])
    shots = shot_groups(train, **data["shots"])
    commonest = data["classes"].index(metrics["baseline"]["class"])
    launches = folder.record()["launches"]
    seconds: Counter[str] = Counter()
    for launch in launches:
        seconds.update(launch["seconds"])
    page = pages.render(
        "run/page.html",
        results=results,
        config=config,
        headline=results.get("selected_on", "balanced"),
        score_names=SCORE_NAMES,
        scores=findings.scores(test, commonest),
        overlap_note=overlap_note(metrics.get("overlap")),
        grouped=test.grouped,
        no_groups="" if folder.test_groups_file.is_file() else NO_GROUPS,
        fewest=FEWEST_GROUPS,
        most_rows=findings.MOST_ROWS,
        classes=findings.classes(test, data["classes"], train.sum(0), metrics["classes"]),
        domains=findings.domains(test, data["domains"], train.sum(1), commonest),
        pairs=findings.pairs(test, data, train),
        photos=_photos(folder, data, arrays),
        analysis=results.get("analysis") if arrays else None,
        behind=images_behind(metrics),
        training_images=int(train.sum()),
        shot_pairs={shot: int((shots[shot] & (tested > 0)).sum()) for shot in SHOTS},
        figures=figures,
        settings={key: without_folders(value) for key, value in flatten(config).items() if value is not None},
        launch=launches[-1],
        seconds=seconds,
    )
    return page, figures


def _photos(folder: RunFolder, data: dict[str, Any], arrays: Arrays) -> dict[str, list[dict[str, Any]]]:
    """The pictures that were kept of mistakes, by their class."""
    photos: dict[str, list[dict[str, Any]]] = {}
    for number, (domain, label, prediction) in enumerate(arrays.get("mistakes", ())):
        if (file := thumbnail_file(folder, number)).is_file():
            mistake = {
                "jpeg": file.read_bytes(),
                "domain": data["domains"][domain],
                "prediction": data["classes"][prediction],
                "confidence": 100 * float(arrays["mistake_confidences"][number]),
                "path": without_folders(arrays["mistake_paths"][number]),
            }
            photos.setdefault(data["classes"][label], []).append(mistake)
    return photos
