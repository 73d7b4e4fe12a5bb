"""Progress on stderr: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from typing import Self

from tqdm import tqdm

from mdlt_timm.errors import printable

PLAIN_EVERY_SECONDS = 15
SETTLED_ADVANCES, SETTLED_SECONDS = 3, 2


def say(message: str) -> None:
    tqdm.write(printable(message), file=sys.stderr)


class Progress:
    """Counts work towards `total`, showing its rate and, once that has settled, the time left."""

    def __init__(self, title: str, total: int, unit: str, *, done: int = 0, show: bool = True) -> None:
        self.title, self.total, self.unit, self.done = title, total, unit, done
        self.plain = show and not sys.stderr.isatty()
        self.shown = time.monotonic()
        # The first piece of work pays for starting workers and filling caches, so the clock starts when it is done.
        self.first: tuple[float, int] | None = None
        self.advances, self.note = 0, ""
        shape, hidden = "{l_bar}{bar}| {n_fmt}/{total_fmt}{postfix}", self.plain or not show
        self.bar = tqdm(desc=title, total=total, initial=done, leave=False, bar_format=shape, disable=hidden)

    def advance(self, count: int = 1) -> None:
        now, self.done, self.advances = time.monotonic(), self.done + count, self.advances + 1
        started, before = self.first = self.first or (now, self.done)
        pace = ""
        if self.advances > SETTLED_ADVANCES and now - started >= SETTLED_SECONDS and self.done > before:
            rate = (self.done - before) / (now - started)
            pace = f"{rate:.1f} {self.unit}/s, {tqdm.format_interval((self.total - self.done) / rate)} left"
        status = f"{pace} {self.note}".strip()
        self.bar.set_postfix_str(status, refresh=False)
        self.bar.update(count)
        if self.plain and now - self.shown >= PLAIN_EVERY_SECONDS:
            self.shown = now
            say(f"{self.title}: {self.done}/{self.total}{', ' * bool(status)}{status}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()
