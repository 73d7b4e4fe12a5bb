"""Write tests/released/0.1.0.tar.xz: shards, runs and a sweep as release 0.1.0 (commit 8eca7d9) left them.

    git worktree add ../release 8eca7d9
    PYTHONPATH=../release python -P tools/released_fixture.py tests/released/0.1.0.tar.xz

In the archive, `commands.json` has the command of each folder, and `uninterrupted/` the results that the release gave
for the stopped runs when it was left alone.
"""

import io
import json
import lzma
import os
import shlex
import shutil
import signal
import sys
import tarfile
from contextlib import chdir, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mdlt_timm.cli import main

ROOT = Path("/tmp/mdlt-released")  # runs record where their data lay, so this path names no user

SMALL = "--data shards --no-pretrained --image-size 16 --batch-size 4 --steps 11 --set runtime.track=false"
RESNET = f"{SMALL} optimizer.lr=3e-3 model.args.channels=[4,4,4,8] model.args.stem_width=4 --model test_resnet"
SHORT = "--set stages.classifier.steps=9 stages.classifier.validate_every=4"
PLAIN = "--set runtime.report=false"
RUNS = {
    "boda": f"boda {RESNET} {SHORT}",
    "best": f"best {RESNET} {SHORT} stages.probe.steps=9 {PLAIN}",
    "mtl": f"mtl {RESNET} {PLAIN}",
    "boda-stopped": f"boda {RESNET} {SHORT} {PLAIN}",
    "best-stopped": f"best {RESNET} {PLAIN}",  # names no stage, as most users' commands don't
    "own-stopped": f"centres.yaml {RESNET} {SHORT} {PLAIN}",
}
STOPPED_JOB, UNBEGUN_JOB = "sweep/tiny/best/trial-01-seed-0", "sweep/tiny/boda/trial-01-seed-0"
SWEEP = """\
methods: [erm, crt, boda-r, boda, best]
data: {tiny: {location: shards}}
search: {trials: 2, ranges: {optimizer.lr: {log10: [-3, -2.5]}}}
set:
  model: {name: test_vit, pretrained: false, image_size: 16}
  model.args: {patch_size: 8, embed_dim: 8, depth: 1, num_heads: 1, mlp_ratio: 1}
  batch_size: 4
  steps: 11
  stages.probe.steps: 9
  stages.classifier: {steps: 9, validate_every: 4}
  runtime: {report: false, track: false}
"""


def mdlt(command: str, status: int = 0) -> str:
    with redirect_stdout(io.StringIO()) as output:
        if (returned := main(shlex.split(command))) != status:
            sys.exit(f"`mdlt {command}` ended with {returned}, not {status}")
    return output.getvalue()


def stop(command: str, out: str) -> None:
    """Keep the results of the whole run, then run it again until a SIGTERM in the representation stage."""
    mdlt(command)
    (kept := Path("uninterrupted", out)).mkdir(parents=True)
    for name in ("results.json", "metrics.jsonl", "predictions.csv"):
        shutil.copy(Path(out, name), kept)
    shutil.rmtree(out)

    progress = import_module("mdlt_timm.progress").Progress
    advance = progress.advance

    def advancing(self: Any, *amount: int) -> None:
        advance(self, *amount)
        if (self.title, self.done) == ("representation", 6):
            signal.raise_signal(signal.SIGTERM)

    with patch.object(progress, "advance", advancing):
        mdlt(command, 130)


def write() -> None:
    tiny: Any = import_module("tests.tiny")  # the release's, as is the example of a user's part
    tiny.make_shards(ROOT, val=4)
    page = (Path(tiny.__file__).parents[1] / "docs/extending.md").read_text()
    for name, block in zip(("centres.py", "centres.yaml"), page.split("```")[1::2], strict=False):
        Path(name).write_text(block.partition("\n")[2])

    commands = {out: f"train {arguments} --out {out}" for out, arguments in RUNS.items()}
    for out, command in commands.items():
        if out.endswith("stopped"):
            stop(command, out)
        else:
            mdlt(command)

    Path("sweep.yaml").write_text(SWEEP)
    commands["sweep"] = "sweep sweep.yaml --out sweep"
    for line in mdlt(f"{commands['sweep']} --print").splitlines():
        if STOPPED_JOB in line:
            stop(line.removeprefix("mdlt "), STOPPED_JOB)
        elif not (line.startswith("#") or UNBEGUN_JOB in line):
            mdlt(line.removeprefix("mdlt "))
    Path("commands.json").write_text(json.dumps(commands, indent=1))


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    archive = Path(sys.argv[1]).resolve()
    ROOT.mkdir()
    try:
        with chdir(ROOT):
            write()
        with lzma.open(archive, "wb", preset=9) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
            tar.add(ROOT, ".", filter=anonymous)
    finally:
        shutil.rmtree(ROOT)  # or the runs in a copy would find their data here
