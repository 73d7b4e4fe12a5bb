"""Worker processes that never outlive the command."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from mdlt_timm.errors import UserError


def in_parallel[Task, Result](work: Callable[[Task], Result], tasks: Iterable[Task], workers: int) -> Iterator[Result]:
    """`map` on several cores. Tasks are made only a little ahead of need."""
    # Workers exit when this pipe closes, which the kernel sees to even if this process is killed.
    lifeline, held = os.pipe()
    # Forking spares a caller's script the `__main__` guard, and each worker its imports.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _hold_on, (lifeline, held))
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > 4 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        pool.shutdown()
    except BrokenProcessPool:
        raise UserError("a worker was killed, most likely for memory. Run this again with fewer --workers.") from None
    finally:
        os.close(held)
        pool.shutdown()
        os.close(lifeline)


def _hold_on(lifeline: int, held: int) -> None:
    os.close(held)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent does the talking
    end_with_parent(lambda: os.read(lifeline, 1))


def end_with_parent(wait: Callable[[], object], end: Callable[[], object] = lambda: os._exit(0)) -> None:
    """End this process once `wait` returns. It should read a pipe of the parent's, which closes however that dies."""

    def watch() -> None:
        wait()
        end()

    threading.Thread(target=watch, daemon=True).start()
