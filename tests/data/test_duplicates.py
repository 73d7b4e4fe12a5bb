"""Copies are found and different things are not, within one data set and between two."""

import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw

from mdlt_timm.data import signatures
from mdlt_timm.data.duplicates import overlap
from mdlt_timm.data.prepare import make_shards, prepare
from mdlt_timm.data.prepare.grouping import near_duplicates
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.signatures import Looks, distances, near_pairs
from mdlt_timm.data.sources.base import Location, Source, SourceImage
from tests.data.pictures import as_version_1, encoded, photo, picture, put, rows


def looks(images, times=None):
    taken = np.array(times or [np.nan] * len(images), dtype=float)
    signature = signatures.signatures([signatures.thumbnail(image) for image in images])
    return Looks(signature, signatures.moments(taken), np.zeros(len(images)))


def firsts(every):
    """Each image is a pair of its own, so none is a look-alike."""
    numbers = np.arange(len(every.label))
    return near_duplicates(every, numbers, numbers)[0]


def saved_again(image, **options):
    return Image.open(io.BytesIO(encoded(image, **options)))


def test_copies_stay_in_one_split_and_are_reported(tmp_path, mdlt):
    for number in range(12):
        original = picture(str(number), (160, 120))
        put(tmp_path / "source", f"a/x/{number}.jpg", photo(original, 1000 * number, quality=95))
        put(tmp_path / "source", f"a/x/{number}.png", encoded(saved_again(original, quality=95), "PNG"))
        put(tmp_path / "source", f"a/x/{number}.jpeg", encoded(original, quality=60))
        put(tmp_path / "source", f"b/x/{number}.webp", encoded(original.resize((64, 64)), "WEBP"))
    _, _, err = mdlt("prepare", tmp_path / "source", "--out", tmp_path / "out", "--size", 48, "--workers", 1)
    found = {(path[4:].split(".")[0], row[2]) for path, row in rows(tmp_path / "out").items()}
    assert len(found) == 12 and len({split for _, split in found}) == 3
    assert "near-duplicates: 48 images in 12 sets of up to 4, such as a/x/" in err
    assert np.bincount(Shards(str(tmp_path / "out")).group).tolist() == [4] * 12


def with_thing(ground, name, side):
    image, random = ground.copy(), np.random.default_rng(list(name.encode()))
    image.paste(picture(name, (side, side)), tuple(random.integers(0, min(ground.size) - side, 2).tolist()))
    return image


def letter(character):
    image = Image.new("L", (64, 64), 255)
    ImageDraw.Draw(image).text((32, 32), character, anchor="mm", font_size=48)
    return image


DIFFERENT = {
    "a fixed camera": lambda: [with_thing(picture("scene", (160, 120)), str(n), 14) for n in range(100)],
    "specks on white": lambda: [with_thing(Image.new("RGB", (64, 64), "white"), str(n), 8) for n in range(100)],
    "printed characters": lambda: list(map(letter, "OQ0CGEFPRB83")),
    "fine textures": lambda: list(map(texture, range(20))),
}


@pytest.mark.parametrize("kind", DIFFERENT)
def test_different_things_are_not_joined(kind):
    images = DIFFERENT[kind]()
    assert firsts(looks(images)).tolist() == list(range(len(images)))


@pytest.mark.parametrize(
    "copy",
    [
        lambda image: saved_again(image, quality=40),
        lambda image: saved_again(image.resize((113, 85), Image.Resampling.LANCZOS)),
        lambda image: saved_again(image.resize((340, 256))),
    ],
)
def test_copies_of_thin_lines_on_white_are_found(copy):
    sketches = [Image.new("RGB", (227, 170), "white") for _ in range(20)]
    for number, sketch in enumerate(sketches):
        ImageDraw.Draw(sketch).line(np.random.default_rng(number).integers(0, 170, 16).tolist(), "black")
    assert firsts(looks([*sketches, *map(copy, sketches)])).tolist() == [*range(20)] * 2


def texture(number):
    return Image.fromarray(np.random.default_rng(number).integers(100, 156, (256, 256), dtype=np.uint8))


def test_a_large_jpeg_and_its_exact_png_are_joined(tmp_path):
    for number in range(6):
        image = texture(number) if number % 2 else picture(str(number), (400, 300))
        path = put(tmp_path / "source", f"x/{number}.jpg", encoded(image))
        Image.open(tmp_path / "source" / path).save(tmp_path / f"source/x/{number}.png", compress_level=0)
    prepare(tmp_path / "source", tmp_path / "out", size=64, workers=1)
    assert np.bincount(Shards(str(tmp_path / "out")).group).tolist() == [2] * 6


def test_parts_that_all_look_alike_are_split_and_scored(tmp_path):
    random = np.random.default_rng(0)
    for label, number in np.ndindex(2, 9):
        part = np.asarray(picture(str(label), (64, 64))) + random.normal(0, 3, (64, 64, 1))
        put(tmp_path / "source", f"{label}/{number}.png", encoded(Image.fromarray(part.clip(0, 255).astype("u1"))))
    shutil.copy(tmp_path / "source/0/0.png", tmp_path / "source/0/copy.png")
    manifest = prepare(tmp_path / "source", tmp_path / "out", workers=1)
    assert (manifest.notes["look_alikes"], list(manifest.notes["grouped"])) == (19, ["identical images"])
    prepare(tmp_path / "source", tmp_path / "again", seed=1, workers=1)
    known, new = identities(tmp_path / "out", ["0/0.png", "1/0.png"]), ["0/copy.png", "0/1.png", "1/1.png"]
    assert masks(known, identities(tmp_path / "again", new)) == ["copy", "", ""]


def test_one_still_burst_of_a_rare_class_is_no_look_alike():
    scene = picture("scene", (64, 48))
    images = [saved_again(scene, quality=90 + n) for n in range(6)] + [picture(str(n)) for n in range(30)]
    first, alike = near_duplicates(looks(images), np.repeat([0, 1], [6, 30]), np.arange(36))
    assert not alike.any() and set(first[:6]) == {0}


def test_two_exposures_of_a_still_scene_are_no_copies():
    scene = picture("scene", (64, 48))
    assert firsts(looks([scene] * 3, [0, 900, 0])).tolist() == [0, 1, 0]


def test_small_steps_do_not_chain_one_picture_to_another():
    one, other = picture("one", (64, 48)), picture("other", (64, 48))
    steps = [Image.blend(one, other, share) for share in np.linspace(0, 1, 50)]
    every = looks([*steps, steps[20].convert("RGBA")])
    assert (distances(every, np.arange(49), every, np.arange(1, 50)) <= 1).all()
    first = firsts(every)
    assert np.bincount(first).max() <= 6 and first[50] == first[20]


def test_the_search_finds_what_comparing_every_pair_does():
    originals = [picture(str(number), (48, 36)) for number in range(150)]
    known, new = looks(originals), looks([saved_again(image, quality=50) for image in originals[::-1]])
    one, other = np.indices((150, 150)).reshape(2, -1)
    near = distances(known, one, new, other) <= 1
    assert near.sum() > 140
    assert set(zip(*near_pairs(known, new)[:2], strict=True)) == set(zip(one[near], other[near], strict=True))


def test_the_search_compares_each_image_with_few_even_among_thousands_alike(monkeypatch):
    base = looks([picture("scene")])
    noise = np.random.default_rng(0).integers(0, 2, (3000, signatures.SIGNATURE_BYTES), dtype=np.uint8)
    crowd = base.take(np.zeros(3000, dtype=int))._replace(signature=base.signature // 2 + noise)
    compared = []
    monkeypatch.setattr(signatures, "distances", lambda *args: compared.append(len(args[1])) or distances(*args))
    assert len(set(firsts(crowd))) == 1
    assert sum(compared) < 20 * 3000


def shards_of(folder, name, images, **settings):
    """`images` is {path: (picture, group)}."""
    listed = [
        SourceImage(path, "a", "x", Location(str(folder / put(folder, path, encoded(image)))), "train", group)
        for path, (image, group) in images.items()
    ]
    make_shards(Source(name, listed), folder / "out", val_per_pair=0, test_per_pair=0, workers=1, **settings)
    return folder / "out"


def identities(out, paths=None):
    shards = Shards(str(out))
    names = shards.paths(np.arange(len(shards.label)))
    return shards.identities(np.array([names.index(path) for path in paths or sorted(names)]))


def large(name):
    return picture(name, (96, 72))


def masks(known, new):
    return ["copy" if copy else "mate" if mate else "" for copy, mate in zip(*overlap(known, new), strict=True)]


def test_overlap_within_one_set_of_shards(tmp_path):
    images = {"a": (large("a"), "1"), "b": (large("a").resize((48, 36)), None), "c": (large("c"), "1")}
    out = shards_of(tmp_path, "one", images | {"d": (large("d"), "2"), "e": (large("a"), None)})
    assert masks(identities(out, "a"), identities(out, "bcde")) == ["copy", "mate", "", "copy"]
    assert masks(identities(out).slice(0, 0), identities(out, "b")) == [""]
    assert masks(identities(out), identities(out).slice(0, 0)) == []


@pytest.mark.parametrize(("version", "size"), [(1, 256), (2, 48)])
def test_overlap_between_shards_and_through_a_stored_table(tmp_path, version, size):
    old = shards_of(tmp_path / "old", "old", {name: (large(name), None) for name in "ab"})
    unrelated = shards_of(tmp_path / "unrelated", "unrelated", {"z": (large("z"), None)})
    if version == 1:
        as_version_1(old)
        assert Shards(str(old)).group is None
    pq.write_table(pa.concat_tables([identities(unrelated), identities(old)]), tmp_path / "known.parquet")
    images = {"1": (large("b"), "visit"), "2": (large("c"), "visit"), "3": (large("d"), None), "4": (large("z"), None)}
    new = shards_of(tmp_path / "new", "new", images, size=size)
    assert masks(pq.read_table(tmp_path / "known.parquet"), identities(new)) == ["copy", "mate", "", "copy"]


@pytest.mark.parametrize(
    ("name", "shared_image", "expected"),
    [("other", False, ["", ""]), ("clinic", False, ["", "mate"]), ("other", True, ["mate", "mate"])],
)
def test_group_names_count_only_between_related_data(tmp_path, name, shared_image, expected):
    shared = {"c": (large("c"), "9")}
    old = shards_of(tmp_path / "old", "clinic", {"a": (large("a"), "1"), "b": (large("b"), "P7"), **shared})
    images = {"d": (large("d"), "1"), "e": (large("e"), "p7")}
    new = shards_of(tmp_path / "new", name, images | shared if shared_image else images)
    assert masks(identities(old, "ab"), identities(new, "de")) == expected


def test_a_given_splits_near_duplicates_are_reported(tmp_path):
    for split, quality in (("train", 95), ("val", 80), ("test", 60)):
        put(tmp_path / "source", f"{split}/x/1.jpg", encoded(large("a"), quality=quality))
    assert prepare(tmp_path / "source", tmp_path / "out").notes["across_splits"] == {"near-duplicates": 1}
