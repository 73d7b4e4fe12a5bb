"""Colour profiles. Backbones were trained on sRGB, while phones, scanners and editors save other colour spaces."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

UNNOTICED = 2  # grey levels; the many editions of the sRGB profile differ by up to this


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image | None:
    """An RGB, grey or CMYK image in sRGB, or None if its profile is absent, unusable or changes nothing."""
    if not isinstance(profile, bytes) or not (transform := _transform(profile, image.mode)):
        return None
    result = transform.apply(image)
    return result.convert("L") if image.mode == "L" else result


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # damaged, or for another mode: viewers pass over it too
        return None
    colours = np.indices([16] * Image.getmodebands(mode), dtype=np.uint8).T * np.uint8(17)
    probe = Image.frombytes(mode, (16 ** Image.getmodebands(mode), 1), colours.tobytes())
    change = np.asarray(transform.apply(probe), dtype=int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > UNNOTICED else None
