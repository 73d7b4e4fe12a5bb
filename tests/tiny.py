"""A data set and settings small enough that a whole run takes about a second."""

import numpy as np
from PIL import Image

from mdlt_timm.data.prepare import prepare
from mdlt_timm.runtime.files import write_csv

CLASSES = ["blue", "green", "red", "yellow"]
COLOURS = np.array([[40, 40, 220], [40, 200, 40], [220, 40, 40], [220, 220, 40]])
# A pair with one image, an empty pair, and a class that only one domain trains on.
TRAIN = {"day": [24, 8, 3, 1], "dusk": [2, 6, 22, 0], "night": [5, 0, 9, 0]}

SETTINGS = {
    "model.name": "test_resnet",
    "model.pretrained": False,
    "model.image_size": 16,
    "batch_size": 4,
    "augment.crop_area": 0.7,
    "augment.flip": 0.5,
    "augment.jitter": 0.3,
    "steps": 11,
    "optimizer.lr": 1e-3,
    "runtime.report": False,
    "runtime.track": False,
}


def write_images(folder, train=TRAIN, val=2, test=3, size=20):
    """Noisy colours under `folder`/images, and `folder`/split.csv."""
    random, table = np.random.default_rng(0), [("env", "label", "path", "split")]
    for shade, (domain, counts) in enumerate(train.items()):
        for label, count in enumerate(counts):
            (folder / "images" / domain / CLASSES[label]).mkdir(parents=True)
            for number, split in enumerate(["train"] * count + ["val"] * val + ["test"] * test):
                pixels = COLOURS[label] * (1 - 0.2 * (shade % 3)) + random.normal(0, 40, (size, size, 3))
                path = f"{domain}/{CLASSES[label]}/{number}.jpg"
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / "images" / path)
                table.append((domain, label, path, split))
    with (folder / "split.csv").open("w") as file:
        write_csv(file, table)


def make_shards(folder, train=TRAIN, val=2, test=3, **options):
    write_images(folder, train, val, test)
    prepare(folder / "images", folder / "shards", split_file=folder / "split.csv", **options)
    return folder / "shards"


def settings(*recipes, **more):
    """SETTINGS, with every other stage of `recipes` as short. In `more`, `a__b` stands for `a.b`."""
    from mdlt_timm.config.merge import combine, gather

    stages = combine(gather([str(recipe) for recipe in recipes], {}))["stages"]
    others = [name for name in stages if name != "representation"]
    short = {f"stages.{name}.{key}": n for name in others for key, n in [("steps", 9), ("validate_every", 4)]}
    return {**SETTINGS, **short, **{key.replace("__", "."): value for key, value in more.items()}}


def flags(*recipes, **more):
    """The same, as arguments of `mdlt train`."""
    return [*map(str, recipes), *(f"--set={key}={value}" for key, value in settings(*recipes, **more).items())]


def train(*recipes, data, out, **more):
    import mdlt_timm

    return mdlt_timm.train(*recipes, data=data, out=out, settings=settings(*recipes, **more))


def resolved(*recipes, sizes=(2000, 1500, 3000), val=500, **settings):
    """The configuration for data of this size."""
    from mdlt_timm.config.load import load_config
    from mdlt_timm.config.resolve import resolve

    config = load_config(recipes, {"precision": "fp32", **settings})
    return resolve(config, sizes, val, config.model.image_size or 224)
