"""Launch, device and precision through Accelerate, and the few things that processes say to each other."""

import os
import platform
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any, Self

import torch
import torch.distributed as dist
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState, GradientState, PartialState
from torch import Tensor

from mdlt_timm.errors import UserError
from mdlt_timm.runtime import process
from mdlt_timm.runtime.files import cores, reuse_freed_memory
from mdlt_timm.runtime.progress import say


def choose_precision(asked: str | None, gpu: bool) -> str:
    # The launcher says "no" whether or not the user did, so only its other answers count as a choice.
    launcher = os.environ.get("ACCELERATE_MIXED_PRECISION")
    chosen = asked or (launcher if launcher in ("bf16", "fp16") else None)
    if chosen == "fp16" and not gpu:
        raise UserError("fp16 needs a GPU. Use --precision fp32, or bf16 on a CPU that has bf16 instructions.")
    if chosen or not gpu:
        return chosen or "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


@cache
def _host_group() -> Any:
    """Messages between hosts go round the GPUs, which therefore never wait for them."""
    return dist.new_group(backend="gloo")


class _Gather(torch.autograd.Function):
    """[m, b', …] on each process → [m, b, …] on all."""

    @staticmethod
    def forward(ctx: Any, own: Tensor) -> Tensor:
        shares = [torch.empty_like(own) for _ in range(dist.get_world_size())]
        dist.all_gather(shares, own)
        return torch.cat(shares, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # Every process computed the same loss, so the sum of their gradients is a multiple of this one's. DDP
        # divides by that multiple again.
        return gradient.chunk(dist.get_world_size(), 1)[dist.get_rank()] * dist.get_world_size()


class Distributed:
    """As a context manager it sets the caller's Accelerator and torch modes aside, and leaves the process as it was.

    Only a process group stays, with its GPU as the current one: a launch cannot be joined twice.
    """

    def __init__(self, precision: str | None = None) -> None:
        with ExitStack() as stack:
            process.restore_on_exit(stack)
            for shared in (kind._shared_state for kind in (PartialState, AcceleratorState, GradientState)):
                stack.callback(shared.update, dict(shared))  # every Accelerator of the process reads these
                stack.callback(shared.clear)
                shared.clear()
            self._start(precision)
            self._undo = stack.pop_all()

    def __enter__(self) -> Self:
        if self.device.type == "cuda":
            self._undo.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state())
        self._undo.enter_context(torch.inference_mode(False))  # which turns gradients on, too
        # Autocast keeps its casts of the weights until its outermost block ends, which here is when the run does.
        for kind in {"cpu", self.device.type}:
            self._undo.enter_context(torch.autocast(kind, enabled=False, cache_enabled=False))
        if torch.get_default_device().type != "cpu":
            self._undo.enter_context(torch.device("cpu"))
        torch.set_default_dtype(torch.float32)
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _start(self, precision: str | None) -> None:
        gpu = torch.cuda.is_available() and os.environ.get("ACCELERATE_USE_CPU", "").lower() != "true"
        self.precision = choose_precision(precision, gpu)
        self.on_node = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if gpu and self.on_node > (gpus := torch.cuda.device_count()):
            raise UserError(f"{self.on_node} processes cannot share {gpus} GPUs. Launch at most one for each GPU.")
        # Accelerate passes this argument to DDP whatever we ask for, so every rank would warn of it.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated", FutureWarning)
        self.accelerator = Accelerator(
            cpu=not gpu,  # without it, a launch with no GPU gives unrelated processes that all think they are first
            mixed_precision={"fp32": "no"}.get(self.precision, self.precision),
            kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)],
        )
        self.device: torch.device = self.accelerator.device
        self.rank: int = self.accelerator.process_index
        self.count: int = self.accelerator.num_processes
        self.is_main = self.rank == 0
        if self.count != int(os.environ.get("WORLD_SIZE", 1)):
            raise UserError("the launched processes did not find each other. Launch with accelerate_config.yaml.")
        self.cores = max(1, cores() // self.on_node)
        launched = "ACCELERATE_MIXED_PRECISION" in os.environ or "LOCAL_RANK" in os.environ
        if not gpu and launched and os.environ.get("OMP_NUM_THREADS") == "1":
            torch.set_num_threads(self.cores)  # the launchers' default of one thread starves a CPU run
        if not gpu and process.owned:
            reuse_freed_memory()
        torch.backends.cudnn.benchmark = gpu
        torch.backends.cudnn.allow_tf32 = self.precision != "fp32"

    @property
    def hardware(self) -> dict[str, Any]:
        gpu = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name() if gpu else torch.cpu.get_capabilities().get("cpu_name", "CPU"),
            "machine": platform.machine(),
            "processes": self.count,
            "cores_per_process": self.cores,
            "threads": torch.get_num_threads(),
        }

    def default_workers(self) -> int:
        """On a CPU the backbone needs the cores some twenty times more than decoding does."""
        return self.cores // 8 if self.device.type == "cpu" else max(1, min(16, self.cores - 1))

    def restart_scaler(self) -> None:
        """Each stage finds its own fp16 loss scale, so it doesn't matter where the stage before it ran."""
        if self.accelerator.scaler:
            self.accelerator.scaler = torch.amp.GradScaler(self.device.type)

    def say(self, message: str) -> None:
        if self.is_main:
            say(message)

    def share(self, columns: int) -> slice:
        """This process's part of each domain's images in a batch."""
        each = columns // self.count
        return slice(self.rank * each, (self.rank + 1) * each)

    def gather(self, own: Tensor) -> Tensor:
        return _Gather.apply(own.contiguous()) if self.count > 1 else own

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over processes, in place."""
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any process raised it."""
        if self.count == 1:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes, group=_host_group())
        return votes.bool().tolist()

    def on_main[Result](self, work: Callable[[], Result]) -> Result:
        """Do `work` in the first process only; all get its result, or its error."""
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome[0] = work()
            except UserError as error:
                outcome[0] = error
        if self.count > 1:
            dist.broadcast_object_list(outcome, group=_host_group())
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return outcome[0]
