"""Images of more than 8 bits stay visible, and comparable with each other."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from mdlt_timm.data.images import open_image
from mdlt_timm.data.prepare import prepare
from tests.data.pictures import distance, encoded, jpegs, picture, put, refusal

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


def test_eight_bit_data_has_no_range(tmp_path):
    assert prepared(tmp_path, {"a": encoded(picture("a"))})[0] is None


def colour_png(values):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def colour_tiff(values, deflate):
    data = values.astype("<u2").tobytes()
    data = zlib.compress(data) if deflate else data
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122, 277: 3, 278: height}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in (tags | {279: len(data)}).items())
    return b"II*\0" + struct.pack("<IH", 8, 9) + entries + bytes(4) + data


@pytest.mark.parametrize("write", [colour_png, lambda v: colour_tiff(v, False), lambda v: colour_tiff(v, True)])
def test_twelve_bit_colour_keeps_every_level(write):
    expected = picture("colour")
    values = (np.asarray(expected) * (4095 / 255)).round()
    assert distance(open_image(write(values), value_range=(0, 4095)), expected) == 0
