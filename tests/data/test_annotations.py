"""COCO JSON, Camtrap DP, and the crops of `--boxes`."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mdlt_timm.data.prepare import prepare
from mdlt_timm.data.sources.boxes import read_boxes
from mdlt_timm.data.sources.folders import folder_files
from tests.data.pictures import encoded, jpegs, picture, put, rows
from tests.data.reading import here, read, refused, touch, write  # noqa: F401

LEFT, RIGHT = (0.125, 0.25, 0.25, 0.5), (0.625, 0.25, 0.25, 0.5)
SEEN = [["fox"], ["fox", "fox"], [], ["hare"], ["fox", "hare"], ["hare"]]
# Path, site, sequence and animals. File names repeat from site to site.
FRAMES = [
    (f"{site}/IMG_{n}.JPG", site, f"{site}-{n // 2}", seen) for site in ("s1", "s2") for n, seen in enumerate(SEEN)
]
SINGLE = {path: (site, (*seen, "empty")[0], None) for path, site, _, seen in FRAMES if len(set(seen)) < 2}
CROPS = {
    f"{path}#{number}": (site, label, box)
    for path, site, _, seen in FRAMES
    for number, (label, box) in enumerate(zip(seen, (LEFT, RIGHT), strict=False), 1)
}


@pytest.fixture
def frames():
    touch(*(f"images/{frame[0]}" for frame in FRAMES))


def coco(name="coco.json", *, sizes=True, **changes):
    names = ["empty", "hare", "fox", "unseen"]
    size = {"width": 160, "height": 80} if sizes else {}
    images = [
        {"id": n, "file_name": path, "location": site, "seq_id": sequence, **size}
        for n, (path, site, sequence, _) in enumerate(FRAMES)
    ]
    annotations = [
        {
            "image_id": n,
            "category_id": names.index(label),
            **({"bbox": (np.array(box) * (160, 80, 160, 80)).tolist()} if seen else {}),
        }
        for n, (*_, seen) in enumerate(FRAMES)
        for label, box in zip(seen or ["empty"], (LEFT, RIGHT), strict=False)
    ]
    categories = [{"id": number, "name": label} for number, label in enumerate(names)]
    return write(name, json.dumps({"images": images, "annotations": annotations, "categories": categories} | changes))


def package(level="media"):
    write("images/deployments.csv", ["deploymentID,locationName", "d-s1,s1", "d-s2,s2"])
    media = ["mediaID,deploymentID,timestamp,filePath,fileMediatype", "v,d-s1,2026-05-01T00:00:00Z,clip.mp4,video/mp4"]
    media.append("far,d-s1,2026-05-02T00:00:00Z,https://example.org/far/file,image/jpeg")
    seen_rows = [
        "observationID,deploymentID,mediaID,eventID,eventStart,eventEnd,"
        "observationType,scientificName,bboxX,bboxY,bboxWidth,bboxHeight"
    ]
    for n, (path, site, sequence, seen) in enumerate(FRAMES):
        media.append(f"m{n},d-{site},2026-05-01T12:{n % 6:02d}:05+02:00,{path},image/jpeg")
        minute = f"2026-05-01T10:{n % 6:02d}"
        start = f"o{n},d-{site},{f'm{n}' * (level == 'media')},{sequence},{minute}:00Z,{minute}:05Z"
        seen_rows += [
            f"{start},animal,{label},{','.join(map(str, box))}" for label, box in zip(seen, (LEFT, RIGHT), strict=False)
        ] or [f"{start},blank,,,,,"]
    seen_rows += [
        f"far{label},d-s1,far,e,2026-05-02T00:00:00Z,2026-05-02T00:00:00Z,animal,{label},,,," for label in "ab"
    ]
    write("images/media.csv", media)
    write("images/observations.csv", seen_rows)
    resources = [{"name": name, "path": f"{name}.csv"} for name in ("deployments", "media", "observations")]
    return write("images/datapackage.json", json.dumps({"resources": resources}))


def detections(found, spell=str):
    images = [
        {
            "file": spell(path),
            "detections": some and [{"category": kind, "conf": conf, "bbox": box} for kind, conf, box in some],
        }
        for path, some in found.items()
    ]
    return write("md.json", json.dumps({"detection_categories": {"1": "animal", "2": "person"}, "images": images}))


def crops(found):
    return {path: (*row[:2], found.locations[path].box) for path, row in found.rows.items()}


def test_coco_camera_traps(frames):
    found = read(coco(), root="images")
    assert (found.rows, found.classes, found.notes) == (SINGLE, ["empty", "hare", "fox"], {"several_labels": 2})
    assert found.groups == {path: sequence.replace("-", "_") for path, _, sequence, _ in FRAMES if path in SINGLE}


@pytest.mark.parametrize(("level", "source"), [("media", "images/datapackage.json"), ("event", "images")])
def test_camtrap_dp(frames, level, source):
    package(level)
    found = read(source)
    assert (found.rows, found.groups) == (SINGLE, read(coco(), root="images").groups)
    assert found.notes == {"several_labels": 2, "videos": 1, "remote": 1}


def test_inaturalist():
    categories = [{"id": n, "name": f"Genus {n}", "class": "Aves", "common_name": "Tit"} for n in range(2)]
    expected = {}
    for name, split in (("train_mini", "train"), ("val", "val"), ("public_test", None)):
        paths = [f"{name}/{f'0000{n}_Animalia/' * bool(split)}{n}.jpg" for n in range(2)]
        content = {"images": [{"id": n, "file_name": path} for n, path in enumerate(paths)], "categories": categories}
        if split:
            content["annotations"] = [{"id": n, "image_id": n, "category_id": n} for n in range(2)]
            expected |= {path: ("inat", f"Genus {n}", split) for n, path in enumerate(paths)}
        touch(*(f"inat/{path}" for path in paths))
        write(f"inat/{name}.json", json.dumps(content))
    found = read(sorted(Path("inat").glob("*.json")))
    assert (found.rows, found.notes) == (expected, {"unlabelled": 2})


def test_corrupt_images_are_counted(frames):
    content = json.loads(Path(coco()).read_text())
    content["images"][0]["corrupt"] = True
    assert read(coco(**content), root="images").notes == {"several_labels": 2, "corrupt": 1}


@pytest.mark.parametrize("way", ["coco", "boxes alone", "package"])
def test_drawn_boxes_have_their_own_labels(frames, way):
    file = package() if way == "package" else coco()
    found = read("images", boxes=file, split_file=file if way == "coco" else None)
    assert crops(found) == CROPS
    assert found.notes["no_box"] == 2
    assert found.groups["s1/IMG_4.JPG#1"] == found.groups["s1/IMG_4.JPG#2"] == found.groups["s1/IMG_5.JPG#1"]


@pytest.mark.parametrize(
    "spell", [str, lambda path: "D:\\survey\\" + path.replace("/", "\\"), "/mnt/all/images/{}".format]
)
def test_detections_take_their_frames_label(frames, spell):
    file = detections(
        {
            "s1/IMG_0.JPG": [("1", 0.5, LEFT), ("1", 0.9, RIGHT), ("1", 0.1, (0, 0, 1, 1)), ("2", 0.3, (0, 0, 1, 1))],
            "s1/IMG_1.JPG": None,  # the detector failed
            "s1/IMG_2.JPG": [("1", 0.9, LEFT)],  # a false one
            "s1/IMG_3.JPG": [],
            "s1/IMG_4.JPG": [("1", 0.9, LEFT)],  # the fox or the hare
            "s2/IMG_3.JPG": [("1", 0.9, (0.75, -0.25, 0.5, 0.5))],
            "s3/IMG_0.JPG": [("1", 0.9, LEFT)],
        },
        spell,
    )
    found = read(coco(), root="images", boxes=file)
    assert crops(found) == {
        "s1/IMG_0.JPG#1": ("s1", "fox", RIGHT),
        "s1/IMG_0.JPG#2": ("s1", "fox", LEFT),
        "s1/IMG_2.JPG#1": ("s1", "empty", LEFT),
        "s2/IMG_3.JPG#1": ("s2", "hare", (0.75, 0, 0.25, 0.25)),
    }
    assert found.notes == {"not_in_box_file": 7, "no_box": 2, "unlabelled_boxes": 2}
    assert "s1/IMG_0.JPG#2" not in read("coco.json", root="images", boxes=file, box_confidence=0.6).rows


def test_boxes_in_pixels_without_sizes_are_measured_on_the_picture():
    put(Path("images"), "s1/IMG_0.JPG", encoded(picture("a", (160, 80))))
    found = read_boxes(Path(coco(sizes=False)), folder_files(Path("images")))
    assert {path: [box[:5] for box in some] for path, some in found.items()} == {"s1/IMG_0.JPG": [(*LEFT, "fox")]}


def test_crops_are_stored_and_a_frames_crops_share_a_split():
    colours, found = {"red": (200, 0, 0), "blue": (0, 0, 200)}, {}
    for number in range(24):
        label = list(colours)[number % 2]
        frame = picture(str(number), (160, 80))
        for left in (20, 100):
            frame.paste(
                Image.blend(Image.new("RGB", (40, 40), colours[label]), picture(f"{number} {left}", (40, 40)), 0.25),
                (left, 20),
            )
        found[put(Path("images"), f"{label}/{number}.jpg", encoded(frame))] = [("1", 0.9, LEFT), ("1", 0.8, RIGHT)]
    assert prepare("images", "out", boxes=detections(found), size=32, workers=1).crops
    stored = rows("out")
    assert {row[2] for row in stored.values()} == {"train", "val", "test"}
    assert all(stored[f"{path}#1"] == stored[f"{path}#2"] for path in found)
    for path, jpeg in jpegs("out").items():
        pixels = np.asarray(Image.open(io.BytesIO(jpeg)))
        assert pixels.shape == (32, 32, 3)
        assert np.abs(pixels.mean((0, 1)) - colours[stored[path][1]]).max() < 55
    assert prepare("out", "again", resplit=True, seed=1, workers=1).crops
    again = rows("again")
    assert all(again[f"{path}#1"] == again[f"{path}#2"] for path in found)


def test_refusals(frames):
    table = coco()
    for make, message in [
        (lambda: detections({"other.jpg": []}), "none of the images in md.json"),
        (lambda: detections({"D:/s3/IMG_0.JPG": [("1", 0.9, LEFT)]}), "none of the images in md.json"),
        (lambda: detections({"s1/IMG_0.JPG": []}), "no box for any labelled image"),
        (lambda: detections({"s1/IMG_0.JPG": [("1", 0.9, [1, 2])]}), "a bbox of four numbers"),
        (lambda: write("cut.json", '{"images": ['), "not valid JSON"),
        (lambda: write("list.json", "[]"), "holds no boxes"),
        (lambda: "absent.json", "does not exist"),
    ]:
        assert message in refused(table, root="images", boxes=make())
    assert "Give it as --boxes" in refused("md.json", root="images")
    assert "from 0 to 1" in refused(table, root="images", boxes="md.json", box_confidence=20)
    assert "categories lack" in refused(coco(categories=[{"id": 0, "name": "empty"}]), root="images")
    assert "not valid COCO" in refused(coco(annotations=[{}]), root="images")
    package()
    write("images/media.csv", ["mediaID,deploymentID", "m1,d-s1"])
    assert "lacks filePath" in refused("images")


def test_two_images_with_one_id_are_refused(frames):
    images = [{"id": 0, "file_name": path} for path, *_ in FRAMES[:2]]
    assert "one id" in refused(coco(images=images), root="images")


def test_a_persons_observation_beats_a_machines():
    touch("0.jpg", "1.jpg")
    seen = [("0", "machine", "Lepus"), ("0", "human", "Vulpes"), ("1", "machine", "Lepus")]
    common = {"deploymentID": "d", "observationType": "animal"}
    tables = {
        "deployments": [common],
        "media": [{"deploymentID": "d", "mediaID": n, "filePath": f"{n}.jpg"} for n in "01"],
        "observations": [
            common | {"mediaID": n, "classificationMethod": by, "scientificName": name} for n, by, name in seen
        ],
    }
    package = {"resources": [{"name": name, "data": data} for name, data in tables.items()]}
    found = read(write("datapackage.json", json.dumps(package)))
    assert [row[1] for row in found.rows.values()] == ["Vulpes", "Lepus"]
