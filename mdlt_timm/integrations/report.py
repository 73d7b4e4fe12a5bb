"""`mdlt report`: the comparison of runs, in a folder and, on request, on W&B."""

import re
from collections.abc import Sequence
from pathlib import Path

from mdlt_timm.errors import UserError
from mdlt_timm.reporting.comparison.page import PAGE, find_runs, write_comparison
from mdlt_timm.runtime.progress import say


def report(runs: Sequence[Path], out: Path, baseline: str | None = None, wandb: str | None = None) -> None:
    """The main tables are printed as soon as they are written, since W&B may be slow, or fail."""
    if wandb is not None and not re.fullmatch(r"[^/\s]+/[^/\s]+", wandb):
        raise UserError(f"--wandb takes ENTITY/PROJECT, not {wandb!r}.")
    out = out.expanduser()
    print(write_comparison(runs, out, baseline), end="")
    say(f"tables and page: {out / PAGE}")
    if wandb:
        from mdlt_timm.integrations.wandb.report import save_report

        say(f"W&B Report: {save_report(find_runs(runs), out, wandb)}")
