"""Image files as people have them, found and opened as clean pictures."""

import io
import os
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 170_000_000
END_OF_JPEG = b"\xff\xd9"
# A file's content decides its format. EPS is absent because Pillow would hand it to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
# HEIC cannot be read; it is here so that such photos are reported instead of passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),
)
JUNK = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


class UnreadableImage(Exception):
    """Its text is the reason."""


class Picture(NamedTuple):
    image: Image.Image  # upright, in mode RGB or L, without metadata
    verbatim: bool  # the file is a JPEG that decodes to exactly this
    reduced: bool
    cut: bool  # the file ended early, and the rest is grey
    taken: float | None  # seconds on the camera's clock


def open_image(data: bytes) -> Image.Image:
    """The upright RGB picture in a file's bytes, with transparency on white."""
    return decode(data).image.convert("RGB")


def decode(data: bytes, size: int = 0) -> Picture:
    """Open a file's bytes, reducing a shorter side that is longer than `size` (0: never)."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about odd EXIF, and sizes that MAX_PIXELS allows
            try:
                return _decode(data, size)
            except OSError:
                if not data.startswith(b"\xff\xd8"):
                    raise
                # libjpeg finishes a cut file once it meets an end marker. Pillow's own switch for this is global.
                return _decode(data + END_OF_JPEG, size)._replace(verbatim=False, cut=True)
    except UnidentifiedImageError:
        reason = "not a JPEG, PNG, WebP, TIFF, BMP, GIF, PPM, JPEG 2000 or AVIF image" if data else "the file is empty"
    except Image.DecompressionBombError:
        reason = f"over the limit of {MAX_PIXELS:,} pixels"
    except MemoryError:
        raise
    except Exception as error:  # decoders raise nearly every type on damaged data
        reason = f"damaged ({error})"
    raise UnreadableImage(reason)


def _decode(data: bytes, size: int) -> Picture:
    image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    plain_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
    shorter, longer = sorted(image.size)
    reduced = 0 < size < shorter
    box = None
    if reduced and shorter >= 2 * size and (draft := image.draft(None, (size, size))):
        box = draft[1]  # a JPEG decodes at 1/2, 1/4 or 1/8 scale for a fraction of the work
    image.load()
    orientation, taken = _camera_notes(image)
    image = _flatten(image)
    if reduced:
        other = round(longer * size / shorter)
        image = image.resize(
            (size, other) if image.width < image.height else (other, size), Image.Resampling.BICUBIC, box
        )
    if image.format:  # still the file's own object, which keeps its state in `info` and beside it
        image = image.copy()
    image.info = {}
    if turned := orientation in range(2, 9):
        image.getexif()[ExifTags.Base.Orientation] = orientation
        image = ImageOps.exif_transpose(image)
    return Picture(image, plain_jpeg and not reduced and not turned, reduced, False, taken)


def _camera_notes(image: Image.Image) -> tuple[int | None, float | None]:
    """The EXIF orientation and time, as far as they can be read: broken EXIF doesn't spoil a photo."""
    orientation = None
    if image.format == "JPEG" and "exif" not in image.info and "xmp" not in image.info:
        return None, None
    try:
        exif = image.getexif()
        orientation = exif.get(ExifTags.Base.Orientation)
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        text = tags.get(ExifTags.Base.DateTimeOriginal) or tags.get(ExifTags.Base.DateTime) or ""
        return orientation, datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    except Exception:
        return orientation, None


def _flatten(image: Image.Image) -> Image.Image:
    """Any mode to 8-bit RGB or grey."""
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit picture white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
        white = next((top for top in ranges if values.max() <= top), values.max())
        return Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("RGB", "L") else image.convert("RGB")


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or litter of an operating system."""
    return name.startswith(".") or name.lower() in JUNK


def walk(folder: str, prefix: str = "", above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The relative path of every file under `folder` but junk. Links are followed, unless they lead back up."""
    real = os.path.realpath(folder)
    if any(Path(ancestor).is_relative_to(real) for ancestor in above):
        return
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not is_junk(entry.name)]
    for entry in entries:
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from walk(entry.path, f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name


def find_images(folder: Path) -> list[Path]:
    """Every image file under `folder`, sorted."""
    return [folder / name for name in sorted(filter(is_image, walk(str(folder))))]
