"""Images of more than 8 bits stay visible, and comparable with each other."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from mdlt_timm.data.images import UnreadableImage, open_image
from mdlt_timm.data.prepare import convert, prepare
from tests.data.pictures import count_decodes, distance, encoded, jpegs, picture, put, refusal

RAMP = np.linspace(0, 1, 32 * 32).reshape(32, 32)
NO_SPLIT = {"val_per_pair": 0, "test_per_pair": 0, "workers": 1}


def tiff(values, kind):
    return encoded(Image.fromarray(values.astype(kind)), "TIFF")


def prepared(folder, files, **settings):
    for name, data in files.items():
        put(folder / "source", f"x/{name}.tif", data)
    manifest = prepare(folder / "source", folder / "out", **NO_SPLIT, **settings)
    stored = {path[2:-4]: Image.open(io.BytesIO(jpeg)) for path, jpeg in jpegs(folder / "out").items()}
    return manifest.value_range, stored


@pytest.mark.parametrize(
    ("low", "high", "kind", "expected"),
    [
        (0, 1000, "uint16", (0, 1023)),
        (100, 4000, "uint16", (0, 4095)),
        (290, 690, "uint16", (290, 690)),
        (0, 1.01, "float32", (0, 1.01)),
        (-30, -5, "float32", (-30, -5)),
        (-1000, 3000, "int32", (-1000, 3000)),
    ],
)
def test_one_range_serves_the_data_set_and_later_images(tmp_path, low, high, kind, expected):
    values = {"bright": low + (high - low) * RAMP, "dim": low + (high - low) * RAMP / 4}
    files = {name: tiff(each, kind) for name, each in values.items()}
    value_range, stored = prepared(tmp_path, files)
    assert value_range == pytest.approx(expected)
    for name, each in values.items():
        assert np.abs(stored[name] - np.interp(each, expected, (0, 255))).max() <= 2.5
        assert distance(open_image(files[name], value_range=value_range), stored[name]) < 1


def test_hot_pixels_and_gaps_do_not_darken_the_rest(tmp_path):
    values = np.tile(300 + 100 * RAMP, (2, 2))
    values[9, :5] = 65535, 65535, np.nan, np.inf, np.finfo("float32").min
    assert prepared(tmp_path, {"a": tiff(values, "float32")})[0] == (300, 400)


def test_sparse_bright_spots_keep_their_levels(tmp_path):
    values = np.tile(100 + 20 * RAMP, (2, 2))
    values[:3, :4] = 3000
    assert prepared(tmp_path, {"a": tiff(values, "uint16")})[0] == (0, 4095)


def test_one_overexposed_image_does_not_darken_the_rest(tmp_path, capsys):
    files = {str(number): tiff(290 + 400 * RAMP, "uint16") for number in range(12)}
    assert prepared(tmp_path, files | {"flash": tiff(300 + 60000 * RAMP, "uint16")})[0] == (290, 690)
    assert "nearly flat: x/flash.tif" in capsys.readouterr().err


def test_files_that_share_no_scale_get_their_own(tmp_path, capsys):
    files = {"ten": tiff(RAMP * 1023, "uint16"), "sixteen": tiff(RAMP * 65535, "uint16")}
    assert prepared(tmp_path / "one", files)[0] == (0, 65535)
    assert "nearly flat: x/ten.tif" in capsys.readouterr().err
    for folder, more, settings in ("each", {}, {"value_range": "each"}), ("mixed", {"f": tiff(RAMP, "float32")}, {}):
        value_range, stored = prepared(tmp_path / folder, files | more, **settings)
        assert value_range is None and all(np.ptp(image) > 250 for image in stored.values())


def test_a_range_can_be_given_and_is_kept_with_the_split(tmp_path, mdlt):
    files = {"a": tiff(RAMP * 1000, "uint16")}
    assert np.max(prepared(tmp_path / "old", files, value_range=(0, 2000))[1]["a"]) == pytest.approx(128, abs=1)
    assert prepared(tmp_path / "new", files, keep_split=tmp_path / "old/out")[0] == (0, 2000)
    command = tmp_path / "old/source", "--out", tmp_path / "old/out", "--val-per-pair", 0, "--test-per-pair", 0
    assert mdlt("prepare", *command, "--value-range", 0, 2000)[0] == 0
    for wrong in ([5], [5, 1], ["nan", 1]):
        assert "two numbers" in refusal(mdlt, *command, "--value-range", *wrong)


def test_only_the_packs_with_deep_images_are_read_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "PACK_IMAGES", 2)
    decodes = count_decodes(monkeypatch, tmp_path)
    prepared(tmp_path, {name: encoded(picture(name)) for name in "abcde"} | {"f": tiff(RAMP * 1000, "uint16")})
    assert decodes() == 6 + 2


def test_eight_bit_data_has_no_range(tmp_path):
    assert prepared(tmp_path, {"a": encoded(picture("a"))})[0] is None


def deep_png(values):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, {2: 4, 3: 2, 4: 6}[values.shape[2]], 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def deep_tiff(values, kind, deflate):
    data = values.astype(kind).tobytes()
    data = zlib.compress(data) if deflate else data
    height, width, channels = np.atleast_3d(values).shape
    tags = {256: width, 257: height, 258: 8 * int(kind[2]), 259: 8 if deflate else 1, 262: min(channels, 2), 273: 134}
    tags |= {277: channels, 278: height, 279: len(data), 339: {"u": 1, "f": 3}[kind[1]]}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data


def opaque(values):
    return np.dstack([values, np.full(values.shape[:2], 65535)])


WRITERS = {
    "RGB png": deep_png,
    "RGB png with alpha": lambda values: deep_png(opaque(values)),
    "RGB tiff": lambda values: deep_tiff(values, "<u2", False),
    "RGB tiff, deflated": lambda values: deep_tiff(values, "<u2", True),
    "RGB ppm": lambda values: b"P6 16 12 65535\n" + values.astype(">u2").tobytes(),
    "L png with alpha": lambda values: deep_png(opaque(values)),
    "L tiff of doubles": lambda values: deep_tiff(values, "<f8", False),
    "L tiff of doubles, deflated": lambda values: deep_tiff(values, "<f8", True),
    "L jp2": lambda values: encoded(Image.fromarray(values.astype("uint16")), "JPEG2000"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_twelve_bits_keep_every_level(kind):
    expected = picture("colour").convert(kind.split()[0])
    values = (np.asarray(expected) * (4095 / 255)).round()
    assert distance(open_image(WRITERS[kind](values), value_range=(0, 4095)), expected) == 0


def test_float_colour_is_refused_with_the_fix():
    with pytest.raises(UnreadableImage, match="save it as 16-bit"):
        open_image(deep_tiff(np.zeros((4, 4, 3)), "<f4", False))


def test_unsigned_values_past_the_signed_limit():
    signed = tiff((RAMP * 4e9).astype("uint32").view("int32"), "int32")
    sample_format = struct.pack("<HHI", 339, 3, 1)
    unsigned = signed.replace(sample_format + b"\2", sample_format + b"\1")
    assert np.abs(np.asarray(open_image(unsigned))[..., 0] - 255 * RAMP).max() <= 1


def test_gaps_in_a_raster_are_black_and_leave_the_range_alone():
    image = open_image(tiff(np.where(RAMP < 0.25, -9999, RAMP), "float32"))
    assert np.abs(np.asarray(image)[..., 0] - 255 * RAMP * (RAMP >= 0.25)).max() <= 1
