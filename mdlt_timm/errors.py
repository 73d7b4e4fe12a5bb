"""Errors that the user can mend."""

import difflib
import re
from collections.abc import Iterable


def printable(text: str) -> str:
    """With escapes in place of control characters, by which a user's name could steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


class UserError(Exception):
    """A mistake or fault whose message names the cause and the mend. The command line prints it without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one."""
    by_folded = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    if nearest:
        return UserError(f"unknown {kind} {name!r}. Did you mean {by_folded[nearest[0]]!r}?")
    return UserError(f"unknown {kind} {name!r}. Choose from: {listing(by_folded.values(), 40) or '(none)'}")


def listing(names: Iterable[str], most: int = 5) -> str:
    """`a, b, c and 4 more`."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
