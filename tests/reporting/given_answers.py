"""A run folder made to hold any test images and predictions, scored as training would score them."""

import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F

from mdlt_timm.config.schema import Shots
from mdlt_timm.evaluation.scoring import score
from mdlt_timm.runtime.files import write_csv

NO_OVERLAP = {"copies": 0, "group_mates": 0, "left_out": True}


def give_answers(folder, train, domains, labels, predictions, groups=None, classes=None, rows=None, overlap=NO_OVERLAP):
    """`train` is by domain and class. Only `rows` of the test images are scored."""
    train, domains, labels, predictions = map(np.array, (train, domains, labels, predictions))
    rows = np.arange(len(labels)) if rows is None else rows
    sites = [f"site {number}" for number in range(len(train))]
    classes = classes or [f"class {number}" for number in range(train.shape[1])]
    shards = SimpleNamespace(domain=domains, label=labels, manifest=SimpleNamespace(domains=sites, classes=classes))
    logits = (F.one_hot(piece, len(classes)).float() for piece in torch.from_numpy(predictions[rows]).split(1000))
    test = score(logits, shards, rows, train, Shots())

    results = folder.results()
    results["test"] = test.metrics | {"overlap": overlap}
    results["stages"] = [{**stage, "test": results["test"]} for stage in results["stages"]]
    results["data"] |= {"domains": sites, "classes": classes}
    results["pairs"] = {"train": train.tolist(), "correct": test.table[0].tolist(), "test": test.table[1].tolist()}
    folder.results_file.write_text(json.dumps(results))

    table = [(f"@{n}.jpg", sites[domains[n]], classes[labels[n]], classes[predictions[n]], 0.5) for n in rows]
    with folder.predictions_file.open("w", encoding="utf-8") as file:
        write_csv(file, [("path", "domain", "label", "prediction", "confidence"), *table])
    folder.test_groups_file.unlink(missing_ok=True)
    if groups is not None:
        columns = {"path": [row[0] for row in table], "group": np.array(groups)[rows]}
        pq.write_table(pa.table(columns), folder.test_groups_file)
    return folder


def as_released(folder):
    """Take out what release 0.1.0 did not record."""
    results = folder.results()
    del results["selected_on"]
    for metrics in (
        results["test"],
        results["val"],
        *(s[split] for s in results["stages"] for split in ("val", "test")),
    ):
        for key in ("balanced", "macro_f1", "classes", "baseline", "overlap"):
            metrics.pop(key, None)
    folder.results_file.write_text(json.dumps(results))
    folder.test_groups_file.unlink(missing_ok=True)
    return folder
