"""Training augmentation as a pure function of one key per image. Its defaults are distributed as torchvision's.

Geometry is done on each image as it is decoded; colour and style on the whole batch, on the device.
"""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mdlt_timm.config.schema import Augment
from mdlt_timm.runtime import rng

CROP_TRIES = 10
ASPECT = 4 / 3
LUMA = (0.2989, 0.587, 0.114)
HUE = 3  # after brightness, contrast and saturation
CPU_CHUNK_PIXELS = 100_000  # what stays in a core's cache through all the colour steps


def geometry_draws(keys: np.ndarray) -> list[list[float]]:
    """The flip, the crop's place, its tries, and the turn."""
    return rng.uniform(rng.derive(keys, np.array([0])), 4 + 2 * CROP_TRIES).tolist()


def crop_box(width: int, height: int, least_area: float, u: list[float]) -> tuple[int, int, int, int]:
    """A box of area share U(least_area, 1) and log-uniform aspect; if none fits, the largest central one that does."""
    for area_draw, aspect_draw in zip(u[3:-1:2], u[4:-1:2], strict=True):
        area = width * height * (least_area + (1 - least_area) * area_draw)
        aspect = ASPECT ** (2 * aspect_draw - 1)
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            left, top = int(u[1] * (width - w + 1)), int(u[2] * (height - h + 1))
            return left, top, left + w, top + h
    w, h = min(width, round(height * ASPECT)), min(height, round(width * ASPECT))
    return (width - w) // 2, (height - h) // 2, (width - w) // 2 + w, (height - h) // 2 + h


def resized(image: Image.Image, size: int) -> Image.Image:
    """The whole evaluation transform, normalisation apart."""
    return image.resize((size, size), Image.Resampling.BILINEAR)


def reframed(image: Image.Image, size: int, settings: Augment, u: list[float]) -> Image.Image:
    if settings.crop_area < 1 and settings.crop_aspect == "image":  # as if it had been squashed first
        side = max(image.size)
        left, top, right, bottom = np.multiply(crop_box(side, side, settings.crop_area, u), image.size * 2) / side
        image = image.crop((math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)))
    elif settings.crop_area < 1:
        image = image.crop(crop_box(*image.size, settings.crop_area, u))
    image = resized(image, size)
    if u[-1] < settings.rotate:
        image = image.rotate(90 * (1 + int(3 * u[-1] / settings.rotate)))
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if u[0] < settings.flip else image


def colour_draws(keys: np.ndarray, settings: Augment) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's order of the four changes [n, 4], their amounts [n, 4], and whether it turns grey [n]."""
    u = rng.uniform(rng.derive(keys, np.array([1])), 9)
    hue = settings.jitter if settings.hue is None else settings.hue
    amounts = (2 * u[:, 4:8] - 1) * [*[settings.jitter] * 3, hue] + [1, 1, 1, 0]
    return u[:, :4].argsort(1), amounts, u[:, 8] < settings.greyscale


def _sent(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return (tensor.float() if tensor.is_floating_point() else tensor).to(device, non_blocking=True)


def recolour(images: Tensor, order: np.ndarray, amounts: np.ndarray, grey: np.ndarray) -> Tensor:
    """Jitter and greyscale [n, 3, S, S] in [0, 1].

    Brightness, contrast, saturation and greyscale are all `M·pixel + c·mean luma` with a 3×3 matrix M, so one batched
    product does each image's next change, whichever it is. Only hue needs its own code.
    """
    sent, luma = partial(_sent, device=images.device), np.array(LUMA)
    factor = np.where(order == HUE, 1, np.take_along_axis(amounts, order, 1)).T[:, :, None, None]
    kind = order.T[:, :, None, None]
    matrices = sent(factor * np.eye(3) + (kind == 2) * (1 - factor) * luma)
    contrasts = sent((kind == 1) * (1 - factor) * luma)
    pixels = images.flatten(2)
    for turn in range(4):
        pixels = torch.baddbmm(contrasts[turn] @ pixels.mean(2, keepdim=True), matrices[turn], pixels).clamp_(0, 1)
        if len(chosen := np.flatnonzero(order[:, turn] == HUE)):
            index = sent(chosen)
            pixels.index_copy_(0, index, _turn_hue(pixels.index_select(0, index), sent(amounts[chosen, HUE])))
    if grey.any():
        pixels = sent(np.where(grey[:, None, None], luma, np.eye(3))) @ pixels
    return pixels.view_as(images)


def _turn_hue(pixels: Tensor, turns: Tensor) -> Tensor:
    """For [n, 3, pixels]. Hue is in sixths of the circle; value and chroma stay."""
    red, green, blue = pixels.unbind(1)
    value = torch.maximum(red, torch.maximum(green, blue))
    chroma = value - torch.minimum(red, torch.minimum(green, blue))
    # Without branches: the way round the colour hexagon from red has three legs, on which one of green and blue
    # rises, then red falls, then the other rises. Its sign is the side that it lies on.
    away = (green + blue - red).sub_(value).add_(chroma, alpha=2).div_(chroma.clamp(min=1e-12))
    hue = away.copysign_(green - blue).add_(6 * turns[:, None])
    peaks = torch.arange(0, 6, 2, device=pixels.device)[:, None]  # of red, green and blue
    offset = hue[:, None] - peaks
    distance = offset.sub_(offset.mul(1 / 6).round_(), alpha=6).abs_()
    return torch.addcmul(value[:, None], chroma[:, None], distance.sub_(1).clamp_(0, 1), value=-1)


def outline(images: Tensor, u: np.ndarray) -> Tensor:
    """[n, 3, S, S] → dark lines on white where a pixel has a brighter neighbour. `u` [n, 2] draws their weight."""
    black, thinness = _sent(u * [4, 1.5] + [2.5, 1], images.device).T[..., None, None, None]
    grey = images.mean(1, keepdim=True)
    edges = F.max_pool2d(grey, 3, 1, 1) - grey
    return (1 - (edges / (black * edges.mean((2, 3), keepdim=True) + 1e-3)).clamp_(max=1) ** thinness).expand_as(images)


def random_filter(images: Tensor, u: np.ndarray) -> Tensor:
    """RandConv (Xu et al. 2021): blend [n, 3, S, S] with a random 3×3 convolution of it. `u` is [n, 82].

    It changes colour and texture and keeps shapes. One batched product serves all n, where a grouped convolution would
    be tuned anew for each n.
    """
    blend = np.sqrt(u[:, -1, None, None])
    kernels = blend * (2 * u[:, :-1].reshape(-1, 3, 27) - 1) / 3  # of variance 1/27, which keeps the scale
    kernels[:, range(3), range(4, 27, 9)] += 1 - blend[:, 0]
    patches = F.unfold(F.pad(images - 0.5, (1, 1, 1, 1), "replicate"), 3)
    return (_sent(kernels, images.device) @ patches).view_as(images) + 0.5


def restyle(images: Tensor, keys: np.ndarray, settings: Augment) -> Tensor:
    """Give some of [n, 3, S, S] the look of a domain that the data lacks, in place."""
    styles = (random_filter, settings.random_filter, 82), (outline, settings.outline, 2)
    for number, (style, chance, count) in enumerate(styles, 2):
        if chance:
            u = rng.uniform(rng.derive(keys, np.array([number])), 1 + count)
            if len(chosen := np.flatnonzero(u[:, 0] < chance)):
                index = _sent(chosen, images.device)
                images.index_copy_(0, index, style(images.index_select(0, index), u[chosen, 1:]))
    return images


def to_input(images: Tensor, keys: np.ndarray | None, settings: Augment, mean: Tensor, deviation: Tensor) -> Tensor:
    """uint8 [n, S, S, 3] on the device → normalised [n, 3, S, S], channels-last. No keys, no augmentation."""
    planar = images.permute(0, 3, 1, 2)
    result = torch.empty_like(planar, dtype=torch.float32)
    recolours = settings.jitter or settings.hue or settings.greyscale
    drawn = colour_draws(keys, settings) if keys is not None and recolours else None
    count = max(1, CPU_CHUNK_PIXELS // images[0, ..., 0].numel()) if images.is_cpu else len(images)
    for start in range(0, len(images), count):
        chunk = slice(start, start + count)
        pixels = planar[chunk].to(torch.float32, memory_format=torch.contiguous_format).div_(255)
        if drawn:
            pixels = recolour(pixels, *(array[chunk] for array in drawn))
        if keys is not None:
            pixels = restyle(pixels, keys[chunk], settings)
        result[chunk] = pixels.sub_(mean).div_(deviation)
    return result
