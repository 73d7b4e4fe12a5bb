"""From the end of imports to the first training batch, and the loader's memory, on shards and on ten times their index.

The large copy repeats every row of the index ten times over the same tars. Each is measured in a new process.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from mdlt_timm.data.shards.manifest import INDEX, MANIFEST
from mdlt_timm.runtime.files import sha256, write_json
from tools.timing import python

TIMES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shards", type=Path, required=True, help="`tools/standin.py` builds a source to prepare")


def _enlarge(shards: Path, out: Path) -> None:
    manifest, index = json.loads((shards / MANIFEST).read_bytes()), pq.read_table(shards / INDEX)
    pq.write_table(index.take(np.arange(len(index)).repeat(TIMES)), out / INDEX)
    manifest["index"] |= {"bytes": (out / INDEX).stat().st_size, "sha256": sha256(out / INDEX)}
    for shard in manifest["shards"]:
        (out / shard["name"]).symlink_to(shards / shard["name"])
    write_json(out / MANIFEST, manifest)


def _measure(location: str) -> dict[str, float]:
    from mdlt_timm.config.schema import Augment, Data
    from mdlt_timm.data.loading.loader import Decoder, Request
    from mdlt_timm.data.loading.sampler import BatchSampler
    from mdlt_timm.data.loading.subset import Subset
    from mdlt_timm.data.shards.reader import Shards
    from mdlt_timm.runtime import rng

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    imported, started, ready = peak(), time.perf_counter(), []
    subset = Subset(shards := Shards(location), Data(), 0)
    sampler = BatchSampler(shards, subset.train, key=0, batch_size=32, domains_per_batch=8)
    for step in range(20):
        rows = sampler(step).ravel()
        Decoder(shards, 224, Augment())(Request(rows, rng.derive(step, rows)))
        ready.append(time.perf_counter() - started)
    return {"rows": len(shards.label), "seconds": ready[0], "MB of imports": imported, "MB more": peak() - imported}


def run(args: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        _enlarge(args.shards.resolve(), Path(scratch))
        small, large = (json.loads(python("-m", __name__, folder)) for folder in (args.shards.resolve(), scratch))
    return {
        "speedup": TIMES * small["seconds"] / large["seconds"],
        "baseline": "time that grows linearly with the index",
        "memory growth": large["MB more"] / small["MB more"],
        "phases": {"as given": small, f"{TIMES} times the rows": large},
    }


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1])))
