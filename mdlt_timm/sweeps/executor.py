"""Carrying jobs out: each in a process of its own, so that no failure of one can end the sweep."""

import multiprocessing
import os
import runpy
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from mdlt_timm.config.schema import MAIN_STAGE
from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.parallel import end_with_parent
from mdlt_timm.runtime.progress import say
from mdlt_timm.sweeps.jobs import Job

# On a CPU, jobs are forked from a server that has imported these and computed nothing.
PRELOADED = ["mdlt_timm.pipeline", "torch._dynamo", "matplotlib.figure", "sklearn.manifold", "wandb"]


@dataclass(frozen=True)
class Slot:
    gpu: str | None
    cores: list[int] | None = None  # all


def gpus() -> list[str]:
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


def slots(parallel: int | None) -> list[Slot]:
    """One for each GPU, unless `parallel` says how many. They divide the cores, by which a run counts its workers."""
    devices: list[str | None] = [*gpus()] or [None]
    count = parallel or len(devices)
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    size = len(cores) // count if count > 1 else 0
    return [Slot(devices[n % len(devices)], cores[n * size : (n + 1) * size] or None) for n in range(count)]


def log_file(job: Job) -> Path:
    return job.folder.path.with_name(f"{job.folder.path.name}.log")


def _work(arguments: list[str], log: Path, slot: Slot, environment: dict[str, str]) -> None:
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.clear()
    os.environ.update(environment, **({"CUDA_VISIBLE_DEVICES": slot.gpu} if slot.gpu else {}))
    if slot.cores:
        import torch

        os.sched_setaffinity(0, slot.cores)
        torch.set_num_threads(min(torch.get_num_threads(), len(slot.cores)))
    sweep = multiprocessing.parent_process()
    assert sweep
    # A sweep that was killed outright leaves no job holding a GPU and a run folder.
    end_with_parent(sweep.join, lambda: os.kill(os.getpid(), signal.SIGTERM))
    # A job is the very command line that a scheduler would be given.
    sys.argv[1:] = arguments
    runpy.run_module("mdlt_timm", run_name="__main__")


@contextmanager
def _stoppable(running: dict[Any, Any]) -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm may send it again while the jobs save their checkpoints
        for process in running:
            process.terminate()
        for process in running:
            process.join()
        signal.signal(signal.SIGTERM, previous)


def carry_out(jobs: list[Job], parallel: int | None) -> list[Job]:
    """Run the unfinished ones, and return those that failed."""
    waiting = [job for job in jobs if not job.folder.finished]
    if not waiting:
        return []
    free, failed = slots(parallel), []
    # A fork cannot choose its GPU if any import has touched CUDA, and there the imports are a small part of a job.
    context: Any = multiprocessing.get_context("spawn" if free[0].gpu else "forkserver")
    context.set_forkserver_preload(PRELOADED)
    running: dict[Any, tuple[Job, Slot]] = {}
    say(f"{len(waiting)} of {len(jobs)} runs to do, {len(free)} at a time")

    def ended(job: Job, fault: str | None) -> None:
        outcome = f"failed: {fault}" if fault else f"validation {job.folder.val_accuracy():.1f}%"
        say(f"[{len(jobs) - len(waiting) - len(running)}/{len(jobs)}] {job.path}: {outcome}")
        if fault:
            failed.append(job)

    with _stoppable(running):
        while waiting or running:
            pending = {job.folder.path for job in (*waiting, *(job for job, _ in running.values()))}
            job = next((job for job in waiting if job.source not in pending), None) if free else None
            if job is None:
                wait([process.sentinel for process in running])
                for process in [process for process in running if not process.is_alive()]:
                    done, slot = running.pop(process)
                    free.append(slot)
                    ended(done, None if done.folder.finished else _fault(done, process.exitcode))
                continue
            waiting.remove(job)
            if job.source and not RunFolder(job.source).stage_model(MAIN_STAGE).is_file():
                ended(job, f"it shares the representation stage of {job.source}, which did not finish it.")
                continue
            slot = free.pop(0)
            job.folder.path.parent.mkdir(parents=True, exist_ok=True)
            process = context.Process(target=_work, args=(job.arguments(), log_file(job), slot, dict(os.environ)))
            process.start()
            running[process] = job, slot
    return failed


def _fault(job: Job, status: int) -> str:
    log = log_file(job)
    lines = log.read_text(errors="replace").strip().splitlines() if log.is_file() else []
    cause = f"killed by signal {-status}." if status < 0 or not lines else lines[-1].removeprefix("mdlt: ")
    return f"{cause} See {log}"
