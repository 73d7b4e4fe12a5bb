"""Over generated layouts and tables: every image is stored or counted as left out, and no given test image trains."""

import json
import random
import re
from itertools import product

from mdlt_timm.errors import UserError
from tests.data.reading import here, read, touch, write  # noqa: F401

SPELLINGS = {
    "train": ["train", "Training", "train_set", "trainval", "full", "learn"],
    "val": ["val", "valid", "id_val", "dev", "extra"],
    "test": ["test", "TEST", "id_test", "testing", "PrivateTest", "test_images"],
}
SEEDS = (*range(250), 1549, 1993, 3340, 3863)  # the last have classes that sound like splits


def generate(seed):
    """Write a source: (the arguments of `read`, {path: (class, split)}, split names, image count)."""
    rng, root = random.Random(seed), f"s{seed}"
    names = {split: rng.choice(some) for split, some in SPELLINGS.items() if split != "val" or rng.random() < 0.6}
    domains = rng.sample(["art", "site 2", "007", "Real World"], rng.randint(1, 3))
    classes = rng.sample(["cat", "red fox", "train", "3", ".308", "test tube"], rng.randint(2, 4))
    form = rng.choice(["folders", "folders", "column", "lists", "labels", "jsonl"])
    levels = ["{domain}"] * (len(domains) > 1) + ["{label}"] if form == "folders" or rng.random() < 0.6 else []
    extra = ["{split}"] * (form in ("folders", "labels") or rng.random() < 0.3)
    for level in extra + rng.sample(["images", "v2", "raw"], rng.randint(0, 2)):
        levels.insert(rng.randint(0, len(levels)), level)
    truth, rows = {}, []
    for number, (split, domain, label, _) in enumerate(product(names, domains, classes, range(2))):
        if rng.random() < 0.7:  # sparse
            path = "/".join([*levels, f"{number}.jpg"]).format(split=names[split], domain=domain, label=label)
            label = rng.choice(classes) if form != "folders" and rng.random() < 0.05 else label
            truth[path] = (label, split)
            if rng.random() < 0.95:
                rows.append({"path": path, "label": label if rng.random() < 0.95 else "", "split": names[split]})
    strays = rng.sample(["banner.png", "docs/plot.png"], rng.randint(0, 2))
    touch(*(f"{root}/data/{path}" for path in [*truth, *strays]))
    tables = []
    if form == "jsonl":
        tables = [write(f"{root}/rows.jsonl", map(json.dumps, rows))]
    elif form == "lists":
        for name in {row["split"] for row in rows if row["label"]}:
            lines = [f"{row['path']} {row['label']}" for row in rows if row["split"] == name and row["label"]]
            tables.append(write(f"{root}/{name}.txt", lines))
    elif form != "folders":
        header, mark = ["path", "label", "split"][: 2 if form == "labels" else 3], rng.choice(",;\t")
        tables = [write(f"{root}/rows.csv", [mark.join(header), *(mark.join(map(row.get, header)) for row in rows)])]
    return {"source": f"{root}/data", "split_file": sorted(tables)}, truth, names, len(truth) + len(strays)


def answered(arguments, names):
    """Read as a user would: pass `--splits` when asked to. None if that is not what a refusal asks for."""
    try:
        return read(**arguments)
    except UserError as error:
        assert re.search(r"--(splits|layout|label-column)", str(error)), error
    try:
        return read(
            **arguments, splits={name: use for use, name in names.items() if name in ("full", "learn", "extra")}
        )
    except UserError:
        return None


def test_no_image_is_lost_and_no_test_image_trains():
    exact = 0
    for seed in SEEDS:
        arguments, truth, names, images = generate(seed)
        if found := answered(arguments, names):
            assert len(found.rows) + sum(found.notes.values()) == images, seed
            tested = {found.rows[path][2] for path in found.rows.keys() & truth.keys() if truth[path][1] == "test"}
            assert tested <= {"test"}, seed
            assert all(row[1:] == truth.get(path) for path, row in found.rows.items()), seed
            exact += 1
    assert exact > 0.9 * len(SEEDS)  # refusing everything would hold the two properties too
