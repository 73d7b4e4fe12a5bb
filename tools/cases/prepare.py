"""`mdlt prepare` against bare decode-resize-encode of the same images on the same cores. Target: within 1.3×.

The baseline lists the files, and decodes, resizes and encodes each with Pillow at the product's settings; it writes
nothing. Ours is the whole command in a new process: imports, checks, the split, and hashed shards on disk.
`tools/standin.py` builds a source of DomainNet's shape.
"""

import argparse
import io
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from PIL import Image

from mdlt_timm.data.images import is_image
from mdlt_timm.data.prepare.convert import jpeg_options
from mdlt_timm.runtime.files import cores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", type=Path, required=True, help="a folder of <domain>/<class>/<image> files")
    parser.add_argument("--size", type=int, default=64, help="should be less than the images' shorter side")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the shards")


def _bare(path: str, size: int) -> None:
    image = Image.open(path).convert("RGB")
    if (scale := size / min(image.size)) < 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
    image.save(io.BytesIO(), "JPEG", **jpeg_options(image))


def _list(source: Path) -> list[str]:
    return [f"{folder}/{name}" for folder, _, names in os.walk(source) for name in names if is_image(name)]


def _clocks() -> tuple[float, float]:
    """(wall, CPU) seconds. On a busy machine, only the second can be compared."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in usages)


def run(args: argparse.Namespace) -> dict:
    if args.keep and args.keep.exists():
        raise SystemExit(f"{args.keep} exists, so `prepare` might have nothing to do. Choose a new folder for --keep.")
    for path in _list(args.source):  # so that neither side pays for a cold disk
        Path(path).read_bytes()

    start = _clocks()
    paths = _list(args.source)
    with multiprocessing.get_context("fork").Pool(cores()) as pool:
        pool.map(partial(_bare, size=args.size), paths, chunksize=500)
    middle = _clocks()
    with tempfile.TemporaryDirectory() as scratch:
        command = ["prepare", args.source, "--size", args.size, "--out", args.keep or scratch]
        subprocess.run([sys.executable, "-m", "mdlt_timm", *map(str, command)], check=True)
        end = _clocks()

    bare, ours = middle[0] - start[0], end[0] - middle[0]
    return {
        "speedup": bare / ours,
        "baseline": f"bare Pillow decode-resize-encode of {len(paths):,} images to {args.size} px on {cores()} cores",
        "phases": {"baseline": bare, "prepare": ours},
        "cpu_seconds": {"baseline": middle[1] - start[1], "prepare": end[1] - middle[1]},
    }
