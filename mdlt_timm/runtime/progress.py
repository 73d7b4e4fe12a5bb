"""Progress on stderr: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from typing import Self

from tqdm import tqdm

PLAIN_EVERY_SECONDS = 15


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


class Progress:
    """Counts work towards `total`, showing its rate and the time left."""

    def __init__(self, title: str, total: int, unit: str, *, done: int = 0, show: bool = True) -> None:
        self.title, self.total, self.unit, self.first, self.done = title, total, unit, done, done
        self.plain = show and not sys.stderr.isatty()
        self.started = self.shown = time.monotonic()
        self.bar = tqdm(desc=title, total=total, initial=done, unit=unit, leave=False, disable=self.plain or not show)
        self.note = ""

    def advance(self, count: int = 1) -> None:
        self.done += count
        self.bar.set_postfix_str(self.note, refresh=False)
        self.bar.update(count)
        now = time.monotonic()
        if self.plain and now - self.shown >= PLAIN_EVERY_SECONDS:
            self.shown = now
            rate = (self.done - self.first) / (now - self.started)
            left = tqdm.format_interval((self.total - self.done) / rate) if rate else "?"
            say(f"{self.title}: {self.done}/{self.total}, {rate:.1f} {self.unit}/s, {left} left {self.note}".rstrip())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()
