"""Fetching ahead of need, in a process of its own.

Threads in the training process would compete with the step for the interpreter, and a loader worker forked in the
middle of a download would inherit its locks. Prefetching is only ever a hint: a reader fetches for itself what it
misses, and that is where errors are reported.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from mdlt_timm.data.manifest import StoredFile
from mdlt_timm.data.streaming.cache import Cache

DOWNLOADS = 4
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


def serve(cache: Cache, files: Sequence[StoredFile], fill: Callable[[StoredFile], None]) -> None:
    """Fetch what is announced on stdin, in order, staying at most `cache.ahead` bytes in front of the readers."""
    announced: dict[int, float] = {}
    changed = threading.Condition()

    def listen() -> None:
        for line in sys.stdin.buffer:
            number, moment = line.split()
            with changed:
                announced[int(number)] = float(moment)
                changed.notify()
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    pool = ThreadPoolExecutor(DOWNLOADS)
    unread: dict[int, Future] = {}
    while True:
        with changed:
            changed.wait_for(lambda: announced)
            number, moment = next(iter(announced.items()))
        file = files[number]
        overtaken = cache.used(file.sha256) > moment
        if not overtaken and (not cache.holds(file) or cache.awaits_use(file.sha256)):
            unread = {n: job for n, job in unread.items() if not job.done() or cache.awaits_use(files[n].sha256)}
            if number not in unread:
                if sum(files[n].bytes for n in unread) + file.bytes > cache.ahead:
                    time.sleep(POLL_SECONDS)
                    continue
                unread[number] = pool.submit(fill, file)
        with changed:
            del announced[number]


if __name__ == "__main__":
    with suppress(EOFError):  # the parent died before it could write
        serve(*pickle.load(sys.stdin.buffer))
