"""Planned runs against their plans: accuracy, and the time and memory that were estimated and taken.

    python tools/suite.py RUNS SHARDS… -- best --time-limit 10m

Each run is a new process with an empty feature cache. Keep the machine idle. Prints a line of JSON for each.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from mdlt_timm.runs.folder import RunFolder


def timed_run(shards: Path, out: Path, arguments: list[str]) -> dict[str, Any]:
    command = [sys.executable, "-m", "mdlt_timm", "train", *arguments, "--data", str(shards), "--out", str(out)]
    if out.exists():
        raise SystemExit(f"{out} exists, and a run that continues cannot be timed. Choose other RUNS.")
    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=sys.stderr, env={**os.environ, "MDLT_CACHE": cache})
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        raise SystemExit(f"the run on {shards} failed.")
    run = RunFolder(out)
    return {
        "data": shards.name,
        "plan": run.record()["plan"]["reasons"],
        "estimate": run.record()["plan"]["estimate"],
        "taken": {"seconds": round(seconds, 1), "memory_gb": round(usage.ru_maxrss / 2**20, 2)},
        "test": {stage["name"]: round(stage["test"]["mean"], 1) for stage in run.results()["stages"]},
    }


def main() -> None:
    if "--" not in sys.argv[3:]:
        raise SystemExit(__doc__)
    cut = sys.argv.index("--")
    runs, *sets = map(Path, sys.argv[1:cut])
    for shards in sets:
        print(json.dumps(timed_run(shards, runs / shards.name, sys.argv[cut + 1 :])), flush=True)


if __name__ == "__main__":
    main()
