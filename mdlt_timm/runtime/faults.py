"""Signals, and the faults of a machine as messages that say what to do."""

import re
import signal
import textwrap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from safetensors import SafetensorError

from mdlt_timm.errors import UserError

AGAIN = "run the same command again to continue from the last checkpoint."
FAULTS = {
    r"out of memory|[Cc]an(no|')t allocate memory|MemoryError": (
        "out of memory. Run the same command again with --set runtime.memory_gb=N, for smaller pieces, with "
        "--activation-checkpointing or more processes, or start a run in a new --out with a smaller "
        "--batch-size or --image-size."
    ),
    r"shared memory|/torch_\w+>": f"shared memory is full. Enlarge /dev/shm or lower --workers, and {AGAIN}",
    r"DataLoader worker \(pid": f"a data worker died, most often for lack of memory. Lower --workers and {AGAIN}",
    r"No space left|[Qq]uota exceeded|File too large": f"the disk is full. Free some space and {AGAIN}",
    r"gloo|NCCL|DistNetworkError": (
        f"another process of this run died, or cannot be reached ({{detail}}). See why in its log, and {AGAIN}"
    ),
}


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, OSError, SafetensorError) as error:
        for pattern, message in FAULTS.items():
            if re.search(pattern, f"{type(error).__name__}: {error}"):
                raise UserError(message.format(detail=textwrap.shorten(str(error), 200))) from error
        raise


class Stopped(KeyboardInterrupt):
    """All processes have agreed to stop here."""


class _GiveUp(KeyboardInterrupt):
    """Ends the wait in `Signals.unless_stopped`, past every library's `except Exception`."""


class Signals:
    """Turns SIGTERM and Ctrl-C into KeyboardInterrupt or, while there is work to save, into a flag."""

    def __init__(self) -> None:
        self.stop = self.deferring = self.waiting = False
        self.previous: dict[int, Any] = {}

    def _receive(self, number: int, _: object) -> None:
        again, self.stop = self.stop, True
        # Slurm and the launcher may each send SIGTERM, so only a second Ctrl-C cuts saving and clearing up short.
        if number == signal.SIGINT if again else not self.deferring:
            raise KeyboardInterrupt
        if self.waiting:
            self.waiting = False
            raise _GiveUp

    def unless_stopped[Result](self, wait: Callable[[], Result]) -> Result | None:
        """None once there is a stop. `wait` may be cut short anywhere, so it must change nothing that is saved."""
        with suppress(_GiveUp):
            try:
                self.waiting = True
                return None if self.stop else wait()
            finally:
                self.waiting = False
        return None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self.deferring = True
        try:
            yield
        finally:
            self.deferring = False
        if self.stop:  # it came after the block's last look at the flag
            raise KeyboardInterrupt

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self.previous = {number: signal.signal(number, self._receive) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler)
