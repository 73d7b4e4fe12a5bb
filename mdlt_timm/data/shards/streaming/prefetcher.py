"""Fetching ahead of need, in a process of its own.

Threads in the training process would compete with the step for the interpreter, and a loader worker forked in the
middle of a download would inherit its locks. Prefetching is only ever a hint: a reader fetches for itself what it
misses, and that is where errors are reported.
"""

import os
import pickle
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

from mdlt_timm.data.shards.manifest import StoredFile
from mdlt_timm.data.shards.streaming.cache import DOWNLOADS, Cache
from mdlt_timm.runtime.parallel import end_with_parent

POLL_SECONDS = 0.02


class Prefetcher:
    """The training process's end."""

    def __init__(self, cache: Cache, files: Sequence[StoredFile], fill: Callable[[StoredFile], None]) -> None:
        self.owner = os.getpid()
        self.numbers = {file.name: number for number, file in enumerate(files)}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is the trainer's to handle; this process ends when its pipe does
        )
        assert self.process.stdin
        self.pipe = self.process.stdin
        weakref.finalize(self, _stop, self.process, self.owner)
        # Through the pipe, because any user of the machine can read a command line, and the URL may hold credentials.
        pickle.dump((cache, files, fill), self.pipe)
        self.pipe.flush()
        os.set_blocking(self.pipe.fileno(), False)

    def announce(self, files: Iterable[StoredFile]) -> None:
        with suppress(BlockingIOError, BrokenPipeError):
            for file in files:  # a write this short arrives whole or not at all
                os.write(self.pipe.fileno(), f"{self.numbers[file.name]} {time.time()}\n".encode())


def _stop(process: subprocess.Popen, owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()


class FetchQueue:
    """Fetches what is announced, in order, staying at most `cache.ahead` bytes in front of the readers."""

    def __init__(self, cache: Cache, files: Sequence[StoredFile], fill: Callable[[StoredFile], None]) -> None:
        self.cache, self.files, self.fill = cache, files, fill
        self.pool = ThreadPoolExecutor(DOWNLOADS)
        self.queued: dict[int, float] = {}  # when each was announced
        self.unread: dict[int, Future] = {}

    def add(self, number: int, moment: float) -> None:
        file = self.files[number]
        if number not in self.unread and (not self.cache.holds(file) or self.cache.awaits_use(file.sha256)):
            self.queued.setdefault(number, moment)

    def advance(self) -> None:
        cache, files, order = self.cache, self.files, list(self.queued)
        reached = [place for place, n in enumerate(order) if cache.used(files[n].sha256) > self.queued[n]]
        if reached:
            # The readers have jumped, as when validation interrupts training. What they skipped is announced again.
            self.queued = {n: self.queued[n] for n in order[reached[-1] + 1 :]}
            self.unread = {}
        self.unread = {n: job for n, job in self.unread.items() if not job.done() or cache.awaits_use(files[n].sha256)}
        for number in list(self.queued):
            if sum(files[n].bytes for n in (*self.unread, number)) > cache.ahead:
                break
            self.unread[number] = self.pool.submit(self.fill, files[number])
            del self.queued[number]


def serve() -> None:
    queue = FetchQueue(*pickle.load(sys.stdin.buffer))
    lines: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        for line in sys.stdin.buffer:
            lines.put(line)

    end_with_parent(listen)  # without waiting for downloads
    while True:
        for _ in range(lines.qsize()):
            number, moment = lines.get().split()
            queue.add(int(number), float(moment))
        queue.advance()
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    with suppress(EOFError):  # the parent died before it could write
        serve()
