"""Real processes under `accelerate launch`."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def command(processes, *arguments):
    """`arguments` is `-m MODULE …`."""
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", ROOT / "accelerate_config.yaml"]
    return [str(word) for word in (*launcher, "--num_processes", processes, *arguments)]


def launch(processes, *arguments):
    done = subprocess.run(command(processes, *arguments), cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]
    return done
