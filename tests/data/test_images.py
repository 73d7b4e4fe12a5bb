"""Files as people have them give the picture that a viewer shows."""

import io
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw

from mdlt_timm.data.images import UnreadableImage, decode, find_images, open_image
from mdlt_timm.data.prepare import make_shards, prepare
from mdlt_timm.data.sources.base import Location, Source, SourceImage
from tests.data.pictures import count_decodes, distance, encoded, jpegs, picture, put, rows, tree

CLEAN = picture("clean", (96, 64))
GREY = CLEAN.convert("L")
SIXTEEN = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
STORED_AS = {  # what a camera stores for an upright scene, by EXIF orientation
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, 1),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def turned(orientation, kind="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORED_AS[orientation](np.asarray(CLEAN)).copy())
    return encoded(stored, kind, exif=exif, **({"quality": 95} if kind in ("JPEG", "WEBP") else {}))


def with_hole():
    """(a picture whose top is transparent black, the same on white)."""
    values, white = np.array(CLEAN.convert("RGBA")), np.array(CLEAN)
    values[:32], white[:32] = 0, 255
    return Image.fromarray(values), Image.fromarray(white)


HOLED, ON_WHITE = with_hole()
MESSY = {
    "UPPER.JPG": (encoded(CLEAN, quality=95), CLEAN),
    "a png. réally 写真.jpg": (encoded(CLEAN, "PNG"), CLEAN),
    "alpha.png": (encoded(HOLED, "PNG"), ON_WHITE),
    "grey-alpha.png": (encoded(HOLED.convert("LA"), "PNG"), ON_WHITE.convert("L")),
    "palette-alpha.png": (encoded(HOLED.quantize(), "PNG"), ON_WHITE),
    "palette.gif": (encoded(CLEAN.quantize(), "GIF"), CLEAN),
    "grey.jpg": (encoded(GREY), GREY),
    "bilevel.png": (encoded(Image.new("1", (96, 64), 1), "PNG"), Image.new("L", (96, 64), 255)),
    "16.png": (encoded(SIXTEEN, "PNG"), GREY),
    "16.tif": (encoded(SIXTEEN, "TIFF"), GREY),
    "float.tif": (encoded(Image.fromarray(np.asarray(GREY, np.float32) * 257), "TIFF"), GREY),
    "cmyk.jpg": (encoded(CLEAN.convert("CMYK"), quality=95), CLEAN),
    "progressive.jpeg": (encoded(CLEAN, progressive=True, quality=95), CLEAN),
    "lossless.webp": (encoded(CLEAN, "WEBP", lossless=True), CLEAN),
    "phone.heic": (encoded(CLEAN, "HEIF", quality=90), CLEAN),
    "plain.bmp": (encoded(CLEAN, "BMP"), CLEAN),
    "broken-exif.jpg": (encoded(CLEAN, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f", quality=95), CLEAN),
    **{f"turned{number}.jpg": (turned(number), CLEAN) for number in STORED_AS},
    **{f"turned.{kind.lower()}": (turned(6, kind), CLEAN) for kind in ("PNG", "TIFF", "WEBP")},
}


@pytest.mark.parametrize("name", MESSY)
def test_open_image_gives_the_clean_picture(name):
    data, expected = MESSY[name]
    image = open_image(data)
    assert image.mode == "RGB"
    assert distance(image, expected) < 6


@pytest.mark.parametrize("size", [0, 48, 32])
def test_shards_hold_the_clean_picture_at_any_size(tmp_path, size):
    for name, (data, _) in MESSY.items():
        put(tmp_path / "source", f"photo/dog/{name}", data)
    manifest = prepare(tmp_path / "source", tmp_path / "out", size=size, val_per_pair=0, test_per_pair=0)
    stored = jpegs(tmp_path / "out")
    assert manifest.reduced == (len(MESSY) if size else 0)
    for name, (_, expected) in MESSY.items():
        image = Image.open(io.BytesIO(stored[f"photo/dog/{name}"]))
        assert (image.format, dict(image.getexif())) == ("JPEG", {})
        assert distance(image, expected.resize((size * 3 // 2, size)) if size else expected) < 6, name


def test_a_clean_jpeg_keeps_its_pixels_and_no_file_keeps_its_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "SECRET artist"
    exif.get_ifd(0x8825)[0x0012] = "SECRET place"
    extras = {"exif": exif, "comment": b"SECRET comment", "xmp": b"<x>SECRET</x>"}
    small = encoded(picture("small", (40, 30)), **extras) + b"SECRET trailer\xff\xd9"
    put(tmp_path / "source", "photo/dog/small.jpg", small)
    put(tmp_path / "source", "photo/dog/large.jpg", encoded(CLEAN, **extras))
    put(tmp_path / "source", "photo/dog/progressive.jpg", encoded(picture("other"), progressive=True, **extras))
    manifest = prepare(tmp_path / "source", tmp_path / "out", size=48, val_per_pair=0, test_per_pair=0)
    assert manifest.reduced == 1
    assert jpegs(tmp_path / "out")["photo/dog/small.jpg"] == encoded(picture("small", (40, 30)))
    assert not any(b"SECRET" in file.read_bytes() for file in (tmp_path / "out").iterdir())


@pytest.mark.parametrize(("side", "most"), [(28, 1), (128, 2)])
def test_thin_coloured_lines_survive_encoding(tmp_path, side, most):
    art = Image.new("RGB", (side, side), "white")
    for x, colour in zip(range(0, side, 5), ["red", "blue", "black"] * side, strict=False):
        ImageDraw.Draw(art).line((x, 0, side - x, side), fill=colour)
    put(tmp_path / "source", "sketch/fan/art.png", encoded(art, "PNG"))
    prepare(tmp_path / "source", tmp_path / "out", val_per_pair=0, test_per_pair=0)
    assert distance(Image.open(io.BytesIO(jpegs(tmp_path / "out")["sketch/fan/art.png"])), art) < most


def test_a_cut_jpeg_is_kept_whole_and_counted(tmp_path):
    whole = encoded(picture("cut", (128, 128)), quality=95)
    put(tmp_path / "source", "photo/dog/cut.jpg", whole[: len(whole) * 2 // 3])
    manifest = prepare(tmp_path / "source", tmp_path / "out", val_per_pair=0, test_per_pair=0)
    stored = Image.open(io.BytesIO(jpegs(tmp_path / "out")["photo/dog/cut.jpg"]))
    assert manifest.notes["cut"] == 1
    assert distance(stored.crop((0, 0, 128, 48)), picture("cut", (128, 128)).crop((0, 0, 128, 48))) < 3
    assert not decode(whole).cut


@pytest.mark.parametrize("size", [0, 16])
@pytest.mark.parametrize(
    ("options", "share", "padding"),
    [({}, 0.4, b""), ({}, 0.4, bytes(500)), ({}, 0.4, b"\xff\xd9"), ({"progressive": True}, 0.1, b"")],
    ids=["cut", "padded", "closed", "progressive"],
)
def test_a_jpeg_that_is_mostly_missing_is_unreadable_unless_a_benchmark_names_it(options, share, padding, size):
    whole = encoded(picture("cut", (256, 256)), quality=95, **options)
    cut = whole[: int(len(whole) * share)] + padding
    with pytest.raises(UnreadableImage, match="most of the picture missing"):
        decode(cut, size)
    assert decode(cut, size, as_published=True).image.width == (size or 256)


def test_a_grey_picture_and_a_progressive_jpeg_that_lacks_its_last_touches_are_readable():
    assert decode(encoded(Image.new("RGB", (64, 64), (128, 128, 128)))).verbatim
    whole = encoded(CLEAN, quality=95, progressive=True)
    assert distance(open_image(whole[: len(whole) * 9 // 10]), CLEAN) < 3


def with_red_and_blue_swapped():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_a_colour_profile_is_applied(kind):
    data = encoded(Image.merge("RGB", CLEAN.split()[::-1]), kind, icc_profile=with_red_and_blue_swapped())
    assert distance(open_image(data), CLEAN) < 3 < distance(decode(data, as_published=True).image, CLEAN)
    assert not decode(data).verbatim


@pytest.mark.parametrize("profile", [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"damaged"])
def test_a_profile_that_says_nothing_new_leaves_a_jpeg_as_it_is(profile):
    assert decode(encoded(CLEAN, icc_profile=profile)).verbatim


@pytest.mark.parametrize(
    ("box", "square"),
    [
        ((0.25, 0.25, 0.25, 0.5), (20, 16, 52, 48)),
        ((0.9, 0.0, 0.3, 0.5), (64, 0, 96, 32)),  # over the edge
        ((0.0, 0.5, 1.0, 0.25), (0, -16, 96, 80)),  # wider than the picture is high
    ],
)
def test_a_crop_is_the_square_round_its_box_in_the_upright_picture(box, square):
    crop = decode(turned(6, "PNG"), 0, box).image
    assert distance(crop, CLEAN.crop(square)) == 0
    assert decode(turned(6, "PNG"), 16, box).image.size == (16, 16)


@pytest.mark.parametrize("box", [(0.5, 0.5, 0, 0.1), (1.2, 0.1, 0.2, 0.2), (float("nan"), 0, 1, 1)])
def test_an_empty_box_is_unreadable(box):
    with pytest.raises(UnreadableImage, match="box"):
        open_image(encoded(CLEAN), box)


def test_crops_come_from_one_full_size_decode_and_share_their_frames_split(tmp_path, monkeypatch):
    frames = [put(tmp_path, f"{n}.png", encoded(picture(str(n), (96, 64)), "PNG")) for n in range(12)]
    images = [
        SourceImage(f"{frame}#{k}", "a", "x", Location(str(tmp_path / frame), box=(k / 3, 0, 1 / 3, 0.5)))
        for frame in frames
        for k in range(3)
    ]
    decodes = count_decodes(monkeypatch, tmp_path)
    manifest = make_shards(Source("crops", images), tmp_path / "out", size=32, workers=1)
    assert (manifest.crops, manifest.reduced, decodes()) == (True, 0, 12)
    assert len({(path.split("#")[0], row[2]) for path, row in rows(tmp_path / "out").items()}) == 12
    stored = Image.open(io.BytesIO(jpegs(tmp_path / "out")["5.png#1"]))
    assert distance(stored, picture("5", (96, 64)).crop((32, 0, 64, 32))) < 1


def png_claiming(width, height):
    data = encoded(CLEAN, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not a JPEG"),
        (encoded(CLEAN, "EPS"), "not a JPEG"),
        (encoded(CLEAN, "PNG")[:300], "damaged"),
        (png_claiming(13_200, 13_200), "170,000,000 pixels"),
        (png_claiming(60_000, 60_000), "170,000,000 pixels"),
    ],
    ids=["empty", "html", "eps", "cut png", "just too large", "far too large"],
)
def test_an_unreadable_file_says_why(data, reason):
    with pytest.raises(UnreadableImage, match=reason):
        open_image(data)


def test_find_images_follows_links_but_not_loops_and_skips_junk(tmp_path):
    root = tmp_path / "root"
    tree(root, {"b": 2, "a/deep": 1, "__MACOSX/b": 1, ".cache": 1})
    tree(tmp_path, {"elsewhere": 1})
    for name in ("b/._000.jpg", "b/.DS_Store", "b/Thumbs.db", "notes.txt", "TOP.PNG"):
        put(root, name)
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "a/up").symlink_to(root)
    (root / "a/above").symlink_to(tmp_path)
    (root / "a/self").symlink_to(root / "a/self")
    found = [str(path.relative_to(root)) for path in find_images(root)]
    assert found == ["TOP.PNG", "a/deep/000.jpg", "b/000.jpg", "b/001.jpg", "linked/000.jpg"]


def test_a_name_with_a_dot_is_no_litter_and_a_folder_left_out_is_named(tmp_path, monkeypatch, capsys):
    tree(tmp_path, dict.fromkeys([".308", ".22 LR", ".NET", ".ipynb_checkpoints", "lost+found", "private"], 1))
    put(tmp_path, ".308/.1.jpg")
    scandir = os.scandir

    def guarded(folder):  # permissions don't bind root
        if os.path.basename(folder) in ("lost+found", "private"):
            raise PermissionError
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    assert [path.parent.name for path in find_images(tmp_path)] == [".22 LR", ".308", ".NET"]
    said = capsys.readouterr().err
    assert "private" in said and ".ipynb_checkpoints" in said and "lost+found" not in said
