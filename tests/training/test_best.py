"""`best` and `quick` with pretrained weights, on small data of the shapes that can make them collapse."""

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

import mdlt_timm
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import write_csv
from mdlt_timm.training.planning.pilot import Pilot
from tests.training.interrupting import assert_identical, saved

PRETRAINED = {"model.name": "test_resnet.r160_in1k", "model.image_size": 32}
QUIET = {"runtime.report": False, "runtime.track": False}
PHOTOS = load_sample_images().images


def shards_of(folder, rows):
    """From (domain, label, split, pixels)."""
    table = [("domain", "label", "split", "path")]
    for number, (*names, pixels) in enumerate(rows):
        table.append((*names, f"{number:04d}.png"))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((32, 32), Image.BICUBIC).save(
            folder / table[-1][-1]
        )
    with (folder / "table.csv").open("w") as file:
        write_csv(file, table)
    mdlt_timm.prepare(folder / "table.csv", folder / "shards", workers=1)
    return folder / "shards"


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """Two laboratories that look alike. One has most images, and six digits that the other never trains on."""
    data, rows = load_digits(), []
    counts = {"large": [60, 45, 30, 20, 14, 10, 7, 5, 4, 3], "small": [0] * 6 + [2, 4, 8, 12]}
    for label in range(10):
        images = iter(data.images[data.target == label] * 16)
        for domain, shade in (("large", 1), ("small", 0.8)):
            held = 1 if counts[domain][label] else 0
            splits = ["train"] * counts[domain][label] + ["val"] * 4 * held + ["test"] * 15 * held
            rows += [(domain, label, split, shade * next(images)) for split in splits]
    return shards_of(tmp_path_factory.mktemp("digits"), rows)


def train(*recipes, data, out, **more):
    return mdlt_timm.train(*recipes, data=data, out=out, settings={**PRETRAINED, **QUIET, **more})


def test_best_does_not_collapse_where_domains_have_classes_of_their_own(digits, tmp_path):
    best = train("best", data=digits, out=tmp_path / "best", steps=61)
    short = {"steps": 61, "batch_size": 24, "stages.classifier.steps": 501}
    crt = train("crt", data=digits, out=tmp_path / "crt", **short)
    assert best["test"]["mean"] > max(60, crt["test"]["mean"] + 10) and best["test"]["worst"] > 55
    assert best["stages"][1]["step"] is not None and best["stages"][-1]["learnt_from_val"]
    assert mdlt_timm.evaluate(tmp_path / "best", digits) == best["test"]
    assert "validation images" in (tmp_path / "best/model/README.md").read_text()


def test_under_a_protocol_validation_only_selects(digits, tmp_path):
    (tmp_path / "ours.yaml").write_text("protocol: {seed: 1}")
    results = train("quick", tmp_path / "ours.yaml", data=digits, out=tmp_path / "run")
    assert "learnt_from_val" not in results["stages"][-1]
    assert mdlt_timm.evaluate(tmp_path / "run", digits, split="val") == results["val"]


def test_best_reuses_the_features_of_quick_and_gives_the_same_bits(digits, tmp_path, monkeypatch):
    monkeypatch.setenv("MDLT_CACHE", str(tmp_path / "cache"))
    frozen = {"stages.representation.skip": True}
    train("best", data=digits, out=tmp_path / "cold", **frozen, **{"runtime.feature_cache": False})
    assert not (tmp_path / "cache").exists()
    train("quick", data=digits, out=tmp_path / "quick")
    files = sorted((tmp_path / "cache/features").iterdir())
    read, rows = Shards.read, []
    monkeypatch.setattr(Shards, "read", lambda self, asked: rows.extend(asked) or read(self, asked))
    given = {f"stages.{name}.steps": 1 for name in ("probe", "representation", "classifier")}  # so nothing is timed
    train("best", data=digits, out=tmp_path / "warm", **frozen, **given)
    assert len(files) == 3 and rows == []
    files[0].write_bytes(files[0].read_bytes()[:-4] + b"junk")
    train("best", data=digits, out=tmp_path / "damaged", **frozen, **given)
    assert rows
    for name in ("warm", "damaged"):
        assert_identical(saved(tmp_path / name)["head"], saved(tmp_path / "cold")["head"])
    train("quick", data=digits, out=tmp_path / "larger", **{"model.image_size": 40})
    assert len(list((tmp_path / "cache/features").iterdir())) == 6


def textures(random):
    """A patch of a photo, with no side or way up of its own."""
    photo = PHOTOS[random.integers(2)]
    top, left = random.integers(300, size=2)
    return np.rot90(photo[top : top + 96 : 3, left : left + 96 : 3][:, :: random.choice([-1, 1])], random.integers(4))


def sides(random, label):
    pixels = textures(random) // 4 + 190.0
    pixels[:, :12] -= 170
    return pixels[:, :: (-1) ** label]


def hues(random, label):
    return 0.3 * textures(random) + 0.7 * np.array([(220, 40, 20), (220, 130, 20), (210, 210, 20)][label])


def shades(random, label):
    return random.normal((110, 130)[label], 1, (32, 32, 3))


def grains(random, label):
    size = (32, 4)[label]
    return np.kron(random.uniform(0, 255, (size, size)), np.ones((32 // size,) * 2))


def skies(random, label):
    return 0.5 * grains(random, label) + np.linspace(127, 0, 32)[:, None]


@pytest.mark.parametrize(
    ("draw", "classes", "expected"),
    [
        (sides, 2, {"flip": 0, "rotate": 0}),
        (hues, 3, {"hue": 0, "greyscale": 0}),
        (shades, 2, {"jitter": 0, "greyscale": 0}),
        (grains, 2, {"flip": 0.5, "rotate": 0.75, "jitter": 0.3, "hue": None, "greyscale": 0.1}),
        (skies, 2, {"flip": 0.5, "rotate": 0, "jitter": 0.3}),
    ],
)
def test_the_augmentation_keeps_what_tells_the_classes_apart(draw, classes, expected, tmp_path, capfd):
    random = np.random.default_rng(0)
    larger = {"model.image_size": 64}  # at 32, few of this backbone's features are ever above 0
    splits = ["train"] * 50 + ["val"] * 4 + ["test"] * 15
    shards = shards_of(tmp_path, [("all", c, split, draw(random, c)) for c in range(classes) for split in splits])
    results = train("best", data=shards, out=tmp_path / "run", steps=11, **larger)
    augment = RunFolder(tmp_path / "run").config()["augment"]
    assert {key: augment[key] for key in expected} == expected
    assert "Augmentation, from the data: " in capfd.readouterr().err
    assert results["test"]["mean"] > 90
    others = mdlt_timm.train("crt", data=shards, settings=PRETRAINED | larger, dry_run=True)["config"]["augment"]
    assert {key: others[key] for key in expected} == expected
    given = mdlt_timm.train("erm", "mdlt", data=shards, settings=PRETRAINED | {"steps": 1}, dry_run=True)["config"]
    assert [given["augment"][key] for key in ("flip", "rotate", "jitter", "hue", "greyscale")] == [
        0.5,
        0,
        0.3,
        None,
        0.1,
    ]


def test_a_backbone_that_ignores_flips_does_not_hide_a_direction(tmp_path, monkeypatch):
    features, random = Pilot._features, np.random.default_rng(0)
    monkeypatch.setattr(
        Pilot, "_features", lambda pilot, x, *more: features(pilot, x, *more) + features(pilot, x.flip(2), *more)
    )
    splits = ["train"] * 30 + ["val", "test"]
    shards = shards_of(tmp_path, [("all", c, split, sides(random, c)) for c in range(2) for split in splits])
    assert mdlt_timm.train("crt", data=shards, settings=PRETRAINED, dry_run=True)["config"]["augment"]["flip"] == 0
