"""Image files as people have them, found and opened as clean pictures."""

import io
import os
import re
import warnings
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from mdlt_timm.data import depth
from mdlt_timm.data.colour import to_srgb
from mdlt_timm.runtime.progress import say

register_heif_opener()

MAX_PIXELS = 170_000_000
END_OF_JPEG = b"\xff\xd9"
FINEST_SCAN = re.compile(rb"\xff\xda\x00\x08\x01(.)..\x3f", re.DOTALL)  # of one channel, up to the last frequency
# A file's content decides its format. EPS is absent because Pillow would hand it to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),
)
JUNK = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
DOTTED_NAME = re.compile(r"\.([0-9]|[A-Z]+$)")  # .308, .22 LR, .NET

Box = tuple[float, float, float, float]  # x, y, width and height in the upright picture, from 0 to 1


class UnreadableImage(Exception):
    """Its text is the reason."""


class Picture(NamedTuple):
    image: Image.Image  # upright, in mode RGB or L, without metadata
    verbatim: bool  # the file is a JPEG that decodes to exactly this
    reduced: bool
    cut: bool  # the file ended early, and the rest is grey
    taken: float | None  # seconds on the camera's clock
    values: depth.Values | None  # what the file held, if it has more than 8 bits


def open_image(data: bytes, box: Box | None = None, value_range: depth.Range | None = None) -> Image.Image:
    """The upright RGB picture in a file's bytes, with transparency on white."""
    return decode(data, 0, box, value_range).image.convert("RGB")


def decode(
    data: bytes,
    size: int = 0,
    box: Box | None = None,
    value_range: depth.Range | None = None,
    as_published: bool = False,
) -> Picture:
    """Open a file's bytes, or the square round `box`, reducing a shorter side that is longer than `size` (0: never).

    `value_range` is black and white in an image of more than 8 bits; without it, the image's own values decide.
    `as_published` reads a benchmark's image as its authors did: without its profile, and however much is missing.
    """
    if box:
        return cropped(decode(data, 0, None, value_range, as_published), box, size)
    jpeg = data.startswith(b"\xff\xd8")
    data = data.rstrip(b"\0") if jpeg else data  # an interrupted copy may have its full length
    try:
        with warnings.catch_warnings(action="ignore"):  # about odd EXIF, and sizes that MAX_PIXELS allows
            try:
                return _decode(data, size, value_range, as_published, cut=False)
            except OSError:
                if not jpeg:
                    raise
                # libjpeg finishes a cut file once it meets an end marker. Pillow's own switch for this is global.
                return _decode(data + END_OF_JPEG, size, value_range, as_published, cut=True)
    except UnidentifiedImageError:
        formats = "JPEG, PNG, WebP, TIFF, BMP, GIF, PPM, JPEG 2000, AVIF or HEIC"
        reason = f"not a {formats} image" if data else "the file is empty"
        if data.startswith((b"II*\0", b"MM\0*")):
            reason = "a damaged TIFF, or one of float colour or many channels: save it as 16-bit RGB or grey"
    except Image.DecompressionBombError:
        reason = f"over the limit of {MAX_PIXELS:,} pixels"
    except (MemoryError, UnreadableImage):
        raise
    except Exception as error:  # decoders raise nearly every type on damaged data
        reason = f"damaged ({' '.join(str(error).split())})"
    raise UnreadableImage(reason)


def _decode(data: bytes, size: int, value_range: depth.Range | None, as_published: bool, cut: bool) -> Picture:
    image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    jpeg = image.format in ("JPEG", "MPO")
    verbatim = jpeg and image.mode in ("RGB", "L") and not cut
    colour = None if jpeg else depth.colour_values(image, data)
    shorter, longer = sorted(image.size)
    reduced = 0 < size < shorter
    box = None
    if jpeg and reduced and shorter >= 2 * size and (draft := image.draft(None, (size, size))):
        box = draft[1]  # a JPEG decodes at 1/2, 1/4 or 1/8 scale for a fraction of the work
    image.load()
    if jpeg and not as_published and (cut or _closed_early(image, data)) and _mostly_missing(image, data):
        raise UnreadableImage("cut short, with most of the picture missing")
    orientation, taken = _camera_notes(image)
    profile = None if as_published else image.info.get("icc_profile")
    values = None
    if colour is not None or image.mode.startswith(("I", "F")):
        image, values = depth.to_eight_bits(image, colour, value_range)
    if image.mode == "CMYK":
        image, profile = to_srgb(image, profile) or image, None
    image = _flatten(image)
    if reduced:
        other = round(longer * size / shorter)
        image = image.resize(
            (size, other) if image.width < image.height else (other, size), Image.Resampling.BICUBIC, box
        )
    if recoloured := to_srgb(image, profile):
        image, verbatim = recoloured, False
    if image.format:  # still the file's own object, which keeps its state in `info` and beside it
        image = image.copy()
    image.info = {}
    if turned := orientation in range(2, 9):
        image.getexif()[ExifTags.Base.Orientation] = orientation
        image = ImageOps.exif_transpose(image)
    return Picture(image, verbatim and not reduced and not turned, reduced, cut, taken, values)


def cropped(picture: Picture, box: Box, size: int) -> Picture:
    """The square round `box` in a full-size picture. It is moved to lie inside; what still doesn't fit is black."""
    whole = np.array(picture.image.size)
    start, stop = np.clip([box[:2], np.add(box[:2], box[2:])], 0, 1) * whole
    if not (stop > start).all():
        raise UnreadableImage("its box is empty, or lies outside the picture")
    side = max(1, round((stop - start).max()))
    corner = np.where(side > whole, (whole - side) / 2, ((start + stop - side) / 2).clip(0, whole - side))
    left, top = corner.round().astype(int).tolist()
    image = picture.image.crop((left, top, left + side, top + side))
    if reduced := 0 < size < side:
        image = image.resize((size, size), Image.Resampling.BICUBIC)
    return picture._replace(image=image, verbatim=False, reduced=reduced)


def _closed_early(image: Image.Image, jpeg: bytes) -> bool:
    """Whether a JPEG was cut and then given an end marker, as recovery tools do. More data would then alter it."""
    if image.getpixel((image.width - 1, image.height - 1)) not in (128, (128, 128, 128)):
        return False
    end = jpeg.rfind(END_OF_JPEG)
    whole, longer = (Image.open(io.BytesIO(each)) for each in (jpeg, jpeg[:end] + b"\x55" * 256 + jpeg[end:]))
    return whole.tobytes() != longer.tobytes()


def _mostly_missing(image: Image.Image, jpeg: bytes) -> bool:
    """Whether over half of a cut file's rows are grey, or a progressive file ends while it is still a blur."""
    if image.info.get("progressive"):
        brightness = image.layer[0][0]  # type: ignore[attr-defined]
        finished = jpeg[: jpeg.rfind(b"\xff\xda")]
        return bytes([brightness]) not in FINEST_SCAN.findall(finished)
    rows = np.asarray(image).reshape(image.height, -1)
    arrived = np.flatnonzero((rows.min(1) < 127) | (rows.max(1) > 128))
    return bool(arrived.max(initial=-1) + 1 < image.height / 2)


def _camera_notes(image: Image.Image) -> tuple[int | None, float | None]:
    """The EXIF orientation and time, as far as they can be read: broken EXIF doesn't spoil a photo."""
    orientation = None
    if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
        return None, None
    try:
        exif = image.getexif()
        orientation = exif.get(ExifTags.Base.Orientation)
        # The tag DateTime is when the file was last written, often by an export of the whole folder.
        text = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}.get(ExifTags.Base.DateTimeOriginal) or ""
        return orientation, datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    except Exception:
        return orientation, None


def _flatten(image: Image.Image) -> Image.Image:
    """Any 8-bit mode to RGB or grey."""
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("RGB", "L") else image.convert("RGB")


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or litter of an operating system."""
    if name.startswith("."):
        return not DOTTED_NAME.match(name) or is_image(name)
    return name.lower() in JUNK


def say_locked(folder: str) -> None:
    say(f"Warning: left out the folder {folder}, which you have no permission to read.")


def walk(
    folder: str, locked: Callable[[str], None] = say_locked, prefix: str = "", above: frozenset[str] = frozenset()
) -> Iterator[str]:
    """The relative path of every file under `folder` but junk. Links are followed, unless they lead back up.

    `locked` is called with each subfolder that may not be read.
    """
    real = os.path.realpath(folder)
    if any(Path(ancestor).is_relative_to(real) for ancestor in above):
        return
    try:
        with os.scandir(folder) as scan:
            entries = list(scan)
    except PermissionError:
        if not prefix:
            raise
        locked(prefix[:-1])
        return
    for entry in entries:
        inner = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
        if is_junk(entry.name):
            if inner and entry.name.startswith(".") and any(map(is_image, next(os.walk(entry), ("", [], []))[2])):
                say(f"Left out the images in the hidden folder {prefix}{entry.name}. Rename it if they belong.")
        elif inner:
            yield from walk(entry.path, locked, f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name


def find_images(folder: Path) -> list[Path]:
    """Every image file under `folder`, sorted."""
    return [folder / name for name in sorted(filter(is_image, walk(str(folder))))]
