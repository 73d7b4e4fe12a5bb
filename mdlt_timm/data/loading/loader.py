"""Decoding batches of images, in worker processes where there are any."""

import atexit
import io
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, _utils, get_worker_info

from mdlt_timm.config.schema import Augment
from mdlt_timm.data.loading import augment
from mdlt_timm.data.shards.reader import Shards
from mdlt_timm.errors import UserError

LOOKAHEAD = 64  # batches announced to the store before they are read
GRACE = 1.0  # seconds that the workers have, together, to end by themselves
MOST_THREADS = 4  # Pillow holds the interpreter's lock for part of each image


@dataclass(frozen=True)
class Request:
    rows: np.ndarray
    keys: np.ndarray | None = None  # one per row, for its augmentation; None for the evaluation transform


@dataclass(frozen=True)
class Decoder:
    """Request → uint8 [n, S, S, 3]."""

    shards: Shards
    size: int
    settings: Augment

    def __call__(self, request: Request) -> Tensor:
        batch = np.empty((len(request.rows), self.size, self.size, 3), dtype=np.uint8)
        drawn = None if request.keys is None else augment.geometry_draws(request.keys)

        def fill(share: list[tuple[int, bytes]]) -> None:
            for position, jpeg in share:
                image: Image.Image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
                if drawn is None:
                    image = augment.resized(image, self.size)
                else:
                    image = augment.reframed(image, self.size, self.settings, drawn[position])
                batch[position] = np.atleast_3d(np.asarray(image))

        # Without workers, torch's cores would idle meanwhile. In a worker, torch has one thread.
        jpegs, threads = list(self.shards.read(request.rows)), min(MOST_THREADS, torch.get_num_threads())
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, (jpegs[first::threads] for first in range(threads))))
        return torch.from_numpy(batch)


def announced(shards: Shards, requests: Iterable[Request]) -> Iterator[Request]:
    """The same requests, each told to the store well before it is handed on, so that remote shards arrive in time."""
    waiting: deque[Request] = deque()
    for request in requests:
        shards.prefetch(request.rows)
        waiting.append(request)
        if len(waiting) > LOOKAHEAD:
            yield waiting.popleft()
    yield from waiting


class _Calls(Dataset):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __getitem__(self, argument: Any) -> Any:
        try:
            result = self.function(argument)
        except (UserError, OSError) as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        if get_worker_info() and isinstance(result, Tensor):
            result.share_memory_()  # left to the queue's thread, a full /dev/shm loses the batch and the parent hangs
        return result


class _Arguments:
    current: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)


def _report_unless_hung_up(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """A parent that stops while it takes a batch resets the connection, and says why itself."""
    if not isinstance(error, ConnectionError | EOFError):
        sys.__excepthook__(kind, error, traceback)


def _leave_stopping_to_the_parent(_: int) -> None:
    """Ctrl-C and Slurm signal every process, and the parent needs its workers until it has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.excepthook = _report_unless_hung_up


def _as_it_is(result: Any) -> Any:
    return result


class Workers:
    """Maps a function over arguments, in order. The processes last from one `map` to the next, one `map` at a time."""

    def __init__(self, function: Callable[[Any], Any], count: int, pin: bool) -> None:
        self.arguments = _Arguments()
        self.processes: list[Any] = []
        atexit.register(self.close)  # Python would wait for ever on workers that ignore its SIGTERM
        self.loader = DataLoader(
            _Calls(function),
            batch_size=None,
            sampler=self.arguments,
            num_workers=count,
            # Forking spares a caller's script the `__main__` guard, and each worker its imports. It is unsafe on macOS.
            multiprocessing_context="fork" if count and sys.platform == "linux" else None,
            collate_fn=_as_it_is,
            pin_memory=pin,
            persistent_workers=count > 0,
            worker_init_fn=_leave_stopping_to_the_parent,
            generator=torch.Generator(),  # or it would draw from the global one
        )

    def map(self, arguments: Iterable[Any]) -> Iterator[Any]:
        self.arguments.current = arguments
        before = multiprocessing.active_children()
        try:
            results = iter(self.loader)
        finally:  # a stop may come while they start
            self.processes += [child for child in multiprocessing.active_children() if child not in before]
        for result in results:
            if isinstance(result, Exception):
                raise result
            yield result

    def close(self) -> None:
        atexit.unregister(self.close)
        iterator: Any = self.loader._iterator
        if iterator is not None:
            # torch waits this long for each worker in turn, and twice for one that is stuck.
            usual = _utils.MP_STATUS_CHECK_INTERVAL
            _utils.MP_STATUS_CHECK_INTERVAL = GRACE / self.loader.num_workers / 2
            try:
                iterator._shutdown_workers()
            finally:
                _utils.MP_STATUS_CHECK_INTERVAL = usual
        for process in self.processes:
            process.kill()  # one that is stuck in a download ignores the polite request
            process.join(GRACE)
