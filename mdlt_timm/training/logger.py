"""What a run writes as it goes: metrics, throughput, and the time that each phase took."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mdlt_timm.runs.folder import RunFolder
from mdlt_timm.runtime.files import write_text

Record = dict[str, Any]


class Logger:
    """Checkpoints carry `records`, so that a run that continues forgets what was logged after its checkpoint."""

    def __init__(self, folder: RunFolder, records: list[Record], writes: bool) -> None:
        self.folder, self.records, self.writes = folder, records, writes
        self.listeners: list[Callable[[Record], None]] = []
        self.seconds: defaultdict[str, float] = defaultdict(float)
        if writes:
            write_text(folder.metrics_file, "".join(map(_line, records)))
            if folder.throughput_file.is_file():  # a full disk can leave half a line
                os.truncate(folder.throughput_file, folder.throughput_file.read_bytes().rfind(b"\n") + 1)

    def metrics(self, record: Record) -> None:
        self.records.append(record)
        self._append(self.folder.metrics_file, record)

    def throughput(self, record: Record) -> None:
        self._append(self.folder.throughput_file, record)

    def _append(self, path: Path, record: Record) -> None:
        if self.writes:
            with path.open("a", encoding="utf-8") as file:
                file.write(_line(record))
            for listener in self.listeners:
                listener(record)

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Phases don't overlap: the time of an inner one is not also the outer one's."""
        started, inner = time.perf_counter(), sum(self.seconds.values())
        try:
            yield
        finally:
            self.seconds[phase] += time.perf_counter() - started - (sum(self.seconds.values()) - inner)


def _line(record: Record) -> str:
    return json.dumps(record, ensure_ascii=False) + "\n"
