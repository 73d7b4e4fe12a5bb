"""The demo's data: scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI), dressed as three domains."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from mdlt_timm.data.prepare import prepare
from mdlt_timm.runtime.files import write_csv

SIZE = 32
VAL, TEST = 5, 12  # per pair
TAIL = [40, 34, 27, 20, 14, 10, 7, 5, 3, 2]
# Opposed tails, and no neon 7 to train on.
TRAIN = {"ink": TAIL, "chalk": TAIL[::-1], "neon": [5, 10, 20, 34, 40, 27, 14, 0, 7, 3]}


def _dressed(digit: np.ndarray, domain: str, random: np.random.Generator) -> Image.Image:
    strokes = Image.fromarray((digit * 255 / 16).astype(np.uint8)).resize((SIZE, SIZE), Image.Resampling.BICUBIC)
    if domain == "ink":
        return ImageOps.colorize(strokes, black="ivory", white="navy")
    if domain == "chalk":
        dusty = np.asarray(strokes) + random.normal(0, 25, (SIZE, SIZE))
        return ImageOps.colorize(Image.fromarray(dusty.clip(0, 255).astype(np.uint8)), "darkgreen", "white")
    glow = strokes.filter(ImageFilter.UnsharpMask(2, 200))
    return ImageOps.colorize(glow, black="black", mid="magenta", white="cyan")


def prepare_demo(out: Path) -> None:
    from sklearn.datasets import load_digits

    digits, random = load_digits(), np.random.default_rng(0)
    table: list[tuple[object, ...]] = [("env", "label", "path", "split")]
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "digits")
        for label in range(10):
            unused = iter(random.permutation(np.flatnonzero(digits.target == label)))  # no digit is in two domains
            for domain, counts in TRAIN.items():
                (source / domain / str(label)).mkdir(parents=True)
                for split in ["val"] * VAL + ["test"] * TEST + ["train"] * counts[label]:
                    number = next(unused)
                    path = f"{domain}/{label}/{number}.png"
                    _dressed(digits.images[number], domain, random).save(source / path)
                    table.append((domain, label, path, split))
        with Path(scratch, "split.csv").open("w") as file:
            write_csv(file, table)
        prepare(source, out, split_file=Path(scratch, "split.csv"))
