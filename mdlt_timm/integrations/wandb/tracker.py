"""The live W&B record, through Accelerate's tracker. It mirrors the run folder, and may fail without harm."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from accelerate.tracking import WandBTracker

from mdlt_timm.config.schema import Runtime
from mdlt_timm.errors import UserError
from mdlt_timm.integrations.wandb import mirror
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.progress import say

OFFLINE_PROJECT = "mdlt"


def _mode(runtime: Runtime) -> str:
    """WANDB_MODE can keep a record on the machine, but only --wandb sends one away."""
    asked = os.environ.get("WANDB_MODE")
    if asked in ("offline", "disabled"):
        return asked
    return "online" if runtime.wandb else "offline"


def check_tracking(runtime: Runtime) -> None:
    if not runtime.wandb:
        return
    if not runtime.track:
        raise UserError("--wandb sends the W&B record, which runtime.track turns off. Keep one.")
    if _mode(runtime) == "online":
        with mirror.session() as wandb:
            mirror.log_in(wandb)
    else:
        say(f"WANDB_MODE is {_mode(runtime)}, so nothing is sent to {runtime.wandb}.")


class Tracker:
    """For the main process, once the logger has cut metrics.jsonl back to the checkpoint that the run goes on from."""

    def __init__(self, accelerator: Any, folder: RunFolder, runtime: Runtime) -> None:
        self.accelerator, self.folder = accelerator, folder
        self.session, self.run, self.failed = ExitStack(), None, False
        entity, project = runtime.wandb.split("/") if runtime.wandb else (None, OFFLINE_PROJECT)
        mode = _mode(runtime)
        try:
            with self._harmless():
                self._start(entity, project, mode)
        except KeyboardInterrupt:
            self.close()
            raise

    def _start(self, entity: str | None, project: str, mode: str) -> None:
        self.session.enter_context(mirror.session(self.folder.wandb, mode))
        arguments = mirror.init_arguments(self.folder, self.folder.path, entity, mode)
        recorded = any(self.folder.wandb.glob(f"offline-run-*-{arguments['id']}*"))
        tracker = WandBTracker(project, **arguments)
        self.accelerator.log_with = [tracker]
        self.accelerator.init_trackers(project)
        self.run = run = tracker.tracker
        mirror.begin(run, self.folder, known=run.resumed if mode == "online" else recorded)
        if mode == "online":
            say(f"W&B: {run.url}")

    def log(self, record: dict[str, Any]) -> None:
        if not self.failed:
            with self._harmless():
                self.accelerator.log(mirror.row(record))

    def summarise(self) -> None:
        if not self.failed:
            with self._harmless():
                mirror.summarise(self.run, self.folder)

    def close(self) -> None:
        # Not `accelerator.end_training`, which would also end the process group.
        self.accelerator.log_with, self.accelerator.trackers = [], []
        run, self.run = self.run, None
        with self._harmless(ending=not self.folder.finished), self.session:
            if run:
                run.finish(exit_code=0 if self.folder.finished else 1)

    @contextmanager
    def _harmless(self, *, ending: bool = False) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # wandb exits when its own process has died
            if ending and getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                return  # the run has met the same full disk, and says so itself
            if not self.failed:
                say(f"W&B failed ({mirror.reason(error)}). The run goes on, and its folder has every number.")
            self.failed = True
