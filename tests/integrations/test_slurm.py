"""The job script of docs/clusters.md, with stubs for Slurm's commands."""

import re
import subprocess
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "clusters.md"


def test_the_task_that_has_the_arrays_own_id_requeues_only_itself(tmp_path):
    script = next(block for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.S) if "scontrol req" in block)
    (tmp_path / "wave.txt").write_text("".join(f"echo job {number}\n" for number in (1, 2, 3)))
    stubs = 'srun() { "$@"; kill -USR1 $$; }; scontrol() { echo "$@"; }\n'  # the signal of the time limit
    slurm = {"SLURM_JOB_ID": "700", "SLURM_ARRAY_JOB_ID": "700", "SLURM_ARRAY_TASK_ID": "3", "PATH": "/usr/bin:/bin"}
    command = ["bash", "-c", stubs + script, "job.sbatch", "wave.txt"]
    done = subprocess.run(command, cwd=tmp_path, env=slurm, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["job 3", "requeue 700_3"]
