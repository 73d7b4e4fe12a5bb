"""Test metrics that follow from a run's files, although its results.json lacks them."""

from typing import Any

import numpy as np

from mdlt_timm.evaluation.metrics import balanced, by_class, shot_groups, summarise
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runs.predictions import load_predictions


def full_test_metrics(folder: RunFolder, results: dict[str, Any]) -> dict[str, Any]:
    """results["test"], with the trivial baseline by domain and shot too, and with what 0.1.0 did not record."""
    data, test = results["data"], results["test"]
    train, tested, correct = (np.array(results["pairs"][key]) for key in ("train", "test", "correct"))
    if "classes" not in test and folder.predictions_file.is_file():
        answers = load_predictions(folder, results)
        test = test | by_class(answers.labels, answers.predictions, data["classes"])
    classes, commonest = np.arange(train.shape[1]), train.sum(0).argmax()
    labels, trivial = classes.repeat(tested.sum(0)), np.stack([tested * (classes == commonest), tested])
    baseline = {
        "class": data["classes"][commonest],
        "macro_f1": by_class(labels, np.full_like(labels, commonest), data["classes"])["macro_f1"],
        **summarise(trivial, shot_groups(train, **data["shots"]), data["domains"]),
    }
    return {"balanced": balanced(np.stack([correct, tested])), **test, "baseline": baseline}
