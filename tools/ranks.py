"""Real `mdlt` processes that start at once: each is forked from a server that has imported torch and never used it."""

import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from mdlt_timm.cli import main
from mdlt_timm.runtime.process import own

PATIENCE = 300  # seconds; only a hang takes this long

own()  # before the server imports torch
_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(["mdlt_timm.pipeline", "torch._dynamo"])


def _rank(arguments: list[str], environment: dict[str, str], log: Path, first: Callable[[], None] | None) -> None:
    os.setsid()  # as the launcher does, so that the rank and its workers can be signalled as a group
    multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)  # the platform's own
    os.environ.update(environment)
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if first:
        first()
    sys.exit(main(arguments))


class Ranks:
    """`mdlt ARGUMENTS` in `count` processes, with the launcher's environment but no launcher to end the survivors.

    Each calls `first`, which must be importable, before the command, and writes its output to a file in `logs`.
    """

    def __init__(
        self, arguments: Sequence[object], logs: Path, count: int = 1, first: Callable[[], None] | None = None
    ) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1]}
        self.logs = [logs / f"rank{rank}.log" for rank in range(count)]
        self.processes = []
        for rank, log in enumerate(self.logs):
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, **meeting}
            environment = {**os.environ, **{name: str(value) for name, value in place.items() if count > 1}}
            log.write_text("")
            process = _server.Process(target=_rank, args=(list(map(str, arguments)), environment, log, first))
            process.start()
            self.processes.append(process)

    def running(self) -> bool:
        return any(process.is_alive() for process in self.processes)

    def output(self, rank: int = 0) -> str:
        return self.logs[rank].read_text()

    def wait(self) -> list[int | None]:
        """The exit statuses."""
        until(lambda: not self.running())
        return [process.exitcode for process in self.processes]

    def kill(self) -> None:
        """SIGKILL the ranks that are alive, and their workers."""
        for process in self.processes:
            if process.pid and process.is_alive():
                with suppress(ProcessLookupError):  # it has no group of its own yet
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def until(condition: Callable[[], object], pause: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {PATIENCE} s")
        time.sleep(pause)
