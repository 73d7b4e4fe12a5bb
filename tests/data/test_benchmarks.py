"""Benchmarks by name. Every download is sent to a loopback server."""

import csv
import gzip
import hashlib
import io
import shutil
import struct
import tarfile
import zipfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from mdlt_timm.data.benchmarks.digit_sets import DIGIT_SETS
from mdlt_timm.data.benchmarks.download import Download, download
from mdlt_timm.data.benchmarks.official import BENCHMARKS
from mdlt_timm.data.shards.manifest import SPLITS
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.data.shards.streaming import transfer
from mdlt_timm.errors import UserError
from tests.data.file_server import serve

# In the official files' form: classes in case-sensitive order, and a space in a domain's name.
ROWS = [
    (domain, label, f"{domain}/{name}/{split}.jpg", split)
    for domain in ("Art", "Real World")
    for label, name in enumerate(("TV", "Table"))
    for split in SPLITS
]
TABLE = "".join(",".join(map(str, row)) + "\n" for row in [("env", "label", "path", "split"), *ROWS]).encode()
TABLE_BLOB = "9d85939685b6dd2b5f7b12c7dc638ebb00caf86f"  # by `git hash-object`


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    (tmp_path / "served").mkdir()
    monkeypatch.setenv("MDLT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(transfer, "BRIEF", [0, 0])
    with serve(tmp_path / "served") as server:

        def local(file):
            return file._replace(url=f"{server.url}/{file.name}")

        for name, known in BENCHMARKS.items():
            served = known._replace(split=local(known.split), images=list(map(local, known.images)))
            monkeypatch.setitem(BENCHMARKS, name, served)
        for name, known in DIGIT_SETS.items():
            files = [local(file)._replace(md5=None) for file in known.downloads]
            monkeypatch.setitem(DIGIT_SETS, name, known._replace(downloads=files))
        yield server


@pytest.fixture
def small(monkeypatch):
    """Make TABLE the published split of officehome-mlt."""
    known = BENCHMARKS["officehome-mlt"]
    monkeypatch.setitem(BENCHMARKS, "officehome-mlt", known._replace(split=known.split._replace(git_blob=TABLE_BLOB)))


@pytest.fixture
def prepare(mdlt, tmp_path):
    def run(*args, out="shards"):
        status, _, err = mdlt("prepare", *args, "--out", tmp_path / out, "--workers", 1)
        return (Shards(tmp_path / out) if status == 0 else None), err

    return run


def stand_in(path):
    return b"P5 4 4 255\n" + hashlib.md5(path.encode()).digest()


def pack(archive, files):
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive, "w") as opened:
            for name, content in files.items():
                opened.writestr(name, content)
    else:
        with tarfile.open(archive, "w:gz", compresslevel=1, format=tarfile.USTAR_FORMAT) as opened:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                opened.addfile(member, io.BytesIO(content))
    return archive


def unpack(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def images(top="", spelling="Real World"):
    return {top + path.replace("Real World", spelling): stand_in(path) for _, _, path, _ in ROWS}


def rows_of(shards):
    columns = shards.domain, shards.label, shards.paths(np.arange(len(shards.label))), shards.split
    return sorted((shards.manifest.domains[d], c, path, SPLITS[s]) for d, c, path, s in zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("name", "stored_as", "counts"),
    [
        ("vlcs-mlt", "VLCS/{}".format, [9872, 285, 572]),
        ("officehome-mlt", "OfficeHomeDataset_10072016/{}".format, [11688, 1300, 2600]),
        ("terrainc-mlt", lambda path: f"eccv_18_all_images_sm/{path.split('/')[2]}", [23269, 353, 708]),
    ],
)
def test_the_official_splits_give_their_exact_counts(shared, server, prepare, name, stored_as, counts):
    table, [archive], _ = BENCHMARKS[name]
    shutil.copy(shared / "data/splits" / table.name, server.folder)
    with (server.folder / table.name).open() as file:
        rows = [(row["env"], int(row["label"]), row["path"], row["split"]) for row in csv.DictReader(file)]
    pack(server.folder / archive.name, {stored_as(path): stand_in(stored_as(path)) for _, _, path, _ in rows})
    shards, _ = prepare(name)
    assert (shards.manifest.name, shards.manifest.official_split) == (name, True)
    assert [len(shards.rows(split)) for split in SPLITS] == counts
    assert rows_of(shards) == sorted(rows)


def test_the_published_pacs_split_is_known_and_a_cut_of_it_is_not(shared):
    assert BENCHMARKS["pacs-mlt"].split.matches(shared / "data/splits/PACS.csv")
    assert not BENCHMARKS["pacs-mlt"].split.matches(shared / "data/splits/PACS-LT.csv")


def test_every_form_of_a_copy_gives_the_shards_of_the_download(small, server, prepare, tmp_path):
    unpack(server.folder, {"OfficeHome.csv": TABLE})
    pack(server.folder / "OfficeHome.zip", images("top/") | {"top/Art/TV/unlisted.jpg": stand_in("")})
    downloaded, err = prepare("officehome-mlt")
    assert rows_of(downloaded) == sorted(ROWS) and downloaded.manifest.classes == ["TV", "Table"]
    assert "Left out 1 images that are not listed" in err
    assert "Nothing to do" in prepare("officehome-mlt")[1]

    shutil.rmtree(tmp_path / "cache")
    folder = unpack(tmp_path / "copy", images("a/b/", "Real_World") | {"OfficeHome.csv": TABLE})
    (tmp_path / "zips").mkdir()
    for domain in ("Art", "Real World"):
        pack(tmp_path / f"zips/{domain}.zip", {k: v for k, v in images().items() if k.startswith(domain)})
    table = ["--split-file", folder / "OfficeHome.csv"]
    for number, arguments in enumerate(
        [
            [folder],
            ["--root", folder],
            [folder / "a/b/Art", folder / "a/b/Real_World", *table],
            [pack(tmp_path / "all.tar.gz", images()), *table],
            [tmp_path / "zips", *table],
        ]
    ):
        shards, _ = prepare("officehome-mlt", *arguments, out=f"from-copy-{number}")
        assert shards.manifest == downloaded.manifest.model_copy(update={"notes": shards.manifest.notes})
    assert server.gets == {"OfficeHome.csv": 1, "OfficeHome.zip": 1}


def test_only_the_whole_published_split_is_called_official(small, prepare, tmp_path):
    folder = unpack(tmp_path / "copy", images() | {"renamed.csv": TABLE, "cut.csv": TABLE.rsplit(b"Real World,", 1)[0]})

    def described(*arguments):
        manifest = prepare(*arguments)[0].manifest
        shutil.rmtree(tmp_path / "shards")
        return manifest.name, manifest.official_split

    assert described(folder, "--split-file", folder / "renamed.csv") == ("officehome-mlt", True)
    assert described(folder, "--split-file", folder / "cut.csv") == ("copy", False)
    assert described("officehome-mlt", folder, "--split-file", folder / "cut.csv") == ("cut", False)
    named = "officehome-mlt", folder, "--split-file", folder / "renamed.csv"
    assert described(*named, "--zero-shot", "Art/TV") == ("officehome-mlt", False)
    (folder / "Art/TV/test.jpg").unlink()
    assert "Art/TV/test.jpg: missing" in prepare(*named)[1]
    assert described(*named, "--skip-unreadable") == ("officehome-mlt", False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["officehome-mlt", "copy/Art", "--split-file", "copy/OfficeHome.csv"], "no image of Real World"),
        (["officehome-mlt", "copy", "twin"], "is there twice"),
        (["officehome-mlt", "nowhere"], "nowhere does not exist"),
        (["pacs-mlt", "copy", "--split-file", "copy/OfficeHome.csv"], "the split of officehome-mlt, not of pacs-mlt"),
        (["office-home-mlt"], "Did you mean 'officehome-mlt'"),
        (["pacs-mlt", "--digits", "mnist"], "--digits"),
        (["copy", "--digits", "mnist"], "--digits"),
        (["pacs-mlt", "--label-column", "x"], "column flags"),
        (["digits-mlt", "--digits", "mnistm"], "Did you mean 'mnist-m'"),
        (["digits-mlt", "copy"], "none of mnist-m, svhn is in copy"),
    ],
)
def test_mistakes_are_refused_before_any_download(small, server, prepare, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    unpack(tmp_path / "twin", images())
    unpack(tmp_path / "copy", images() | {"OfficeHome.csv": TABLE})
    shards, err = prepare(*arguments)
    assert shards is None and message in err
    assert not server.gets


def test_a_failed_download_says_what_to_do_by_hand(small, server, prepare):
    err = prepare("officehome-mlt")[1]
    assert "HTTP 404" in err and f"{server.url}/OfficeHome.csv" in err and "--split-file OfficeHome.csv" in err
    unpack(server.folder, {"OfficeHome.csv": TABLE.replace(b"val\n", b"test\n")})
    assert "does not have the published file's hash" in prepare("officehome-mlt")[1]
    unpack(server.folder, {"OfficeHome.csv": TABLE, "OfficeHome.zip": b"<html>Quota exceeded</html>"})
    err = prepare("officehome-mlt")[1]
    assert "a web page came" in err and "drive.google.com/file/d/" in err and "prepare officehome-mlt COPY" in err
    unpack(server.folder, {"OfficeHome.zip": b"no archive"})
    assert "Delete it" in prepare("officehome-mlt")[1]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_continues_in_the_same_command_and_in_the_next(server, ranges):
    content = np.random.default_rng(0).bytes(4096)
    unpack(server.folder, {"a.zip": content})
    file = Download("a.zip", f"{server.url}/a.zip", hashlib.md5(content).hexdigest())
    server.ranges, server.faults["a.zip"] = ranges, ["drop", 503, 503]
    with pytest.raises(UserError, match="HTTP 503"):
        download([file], "a", "")
    server.faults["a.zip"] = ["drop"] * (4 if ranges else 1)
    assert download([file], "a", "")[0].read_bytes() == content
    asked = [headers["Range"] for _, _, headers in server.requests[3:]]
    assert asked == [f"bytes={start}-" for start in ((2048, 3072, 3584, 3840, 3968) if ranges else (2048, 2048))]


def test_a_download_killed_after_its_last_byte_is_kept(server, tmp_path):
    server.ranges = True
    unpack(server.folder, {"a.zip": b"whole"})
    unpack(tmp_path / "cache/downloads/a", {"a.zip.partial": b"whole"})
    assert download([Download("a.zip", f"{server.url}/a.zip")], "a", "")[0].read_bytes() == b"whole"


def digit_pictures(count, side, seed):
    """Noise whose brightness gives away the label."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(count) % 10)
    return (labels[:, None, None, None] * 25 + random.integers(11, size=(count, side, side, 3))).astype("u1"), labels


def png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.fixture(scope="module")
def digit_files():
    idx, pngs, mnist_m, svhn = {}, {}, {}, {}
    for part, prefix, count in (("train", "train", 300), ("test", "t10k", 30)):
        pictures, labels = digit_pictures(count, 28, count)
        header = struct.pack(">4i", 2051, count, 28, 28)
        idx[f"{prefix}-images-idx3-ubyte.gz"] = gzip.compress(header + pictures[..., 0].tobytes())
        idx[f"{prefix}-labels-idx1-ubyte.gz"] = gzip.compress(struct.pack(">2i", 2049, count) + bytes(labels.tolist()))
        pngs |= {f"mnist_png/{part}ing/{labels[n]}/{n}.png": png(pictures[n, ..., 0]) for n in range(count)}
        pictures, labels = digit_pictures(count, 32, count + 1)
        mnist_m |= {f"mnist_m/mnist_m_{part}/{n:08d}.png": png(pictures[n]) for n in range(count)}
        lines = "".join(f"{n:08d}.png {label}\n" for n, label in enumerate(labels))
        mnist_m[f"mnist_m/mnist_m_{part}_labels.txt"] = lines.encode()
        pictures, labels = digit_pictures(count, 32, count + 2)
        stored = {"X": pictures.transpose(1, 2, 3, 0), "y": np.where(labels, labels, 10)[:, None]}
        savemat(buffer := io.BytesIO(), stored)
        svhn[f"{part}_32x32.mat"] = buffer.getvalue()
    return idx, pngs, mnist_m, svhn


def assert_pictures_have_their_labels(shards):
    for row, jpeg in shards.read(np.arange(len(shards.label))):
        picture = Image.open(io.BytesIO(jpeg))
        assert picture.size == (28, 28) and round((np.mean(picture) - 5) / 25) == shards.label[row]


def test_digits_are_mnist_m_and_svhn_with_tails_that_can_be_opposed(server, prepare, digit_files):
    _, _, mnist_m, svhn = digit_files
    pack(unpack(server.folder, svhn) / "mnist-m.zip", mnist_m)
    shards, _ = prepare("digits-mlt", "--head", 10, "--tail-ratio", 10, "--backward", "svhn")
    manifest, tail = shards.manifest, [10, 7, 5, 4, 3, 2, 2, 1, 1, 1]  # ⌊10 · 0.1^(c/9)⌋
    assert (manifest.name, manifest.official_split, manifest.domains) == ("digits-mlt", False, ["mnist-m", "svhn"])
    assert shards.counts(shards.rows("train")).tolist() == [tail, tail[::-1]]
    assert shards.counts(shards.rows("val")).sum(1).tolist() == [100, 100]
    assert shards.counts(shards.rows("test")).tolist() == [[3] * 10] * 2
    assert_pictures_have_their_labels(shards)

    balanced, _ = prepare("digits-mlt", "--head", 12, "--tail-ratio", 1, out="balanced")
    assert Counter(balanced.label[balanced.rows("train")].tolist()) == dict.fromkeys(range(10), 24)
    for split in ("val", "test"):
        assert set(balanced.paths(balanced.rows(split))) == set(shards.paths(shards.rows(split)))


@pytest.mark.parametrize("form", [0, 1], ids=["idx", "png"])
def test_mnist_from_a_copy_joins_a_download(server, prepare, tmp_path, digit_files, form):
    unpack(server.folder, digit_files[3])
    shards, _ = prepare("digits-mlt", unpack(tmp_path / "copy", digit_files[form]), "--digits", "MNIST", "svhn")
    assert shards.manifest.domains == ["mnist", "svhn"]
    assert set(server.gets) == {"train_32x32.mat", "test_32x32.mat"}
    assert_pictures_have_their_labels(shards)


def test_a_cut_digit_file_is_one_message(prepare, tmp_path, digit_files):
    copy = unpack(tmp_path / "copy", {name: content[:500] for name, content in digit_files[3].items()})
    assert "svhn are damaged or cut short" in prepare("digits-mlt", copy, "--digits", "svhn")[1]
