"""One file from a URL, with retries, and with errors that hold no credentials. HTTP by httpx, the rest by fsspec."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from netrc import NetrcParseError
from typing import Any
from urllib.parse import quote

import fsspec
import httpx2

from mdlt_timm.data.shards.streaming.address import Address
from mdlt_timm.data.shards.streaming.retry import lasting_cause, retried, status_of, when_to_return
from mdlt_timm.errors import UserError

# Seconds before each retry. A mistyped URL should fail at once; a run that is hours old should sit out an outage.
BRIEF = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
PATIENT = (*BRIEF, 6, 12, 25, 30, 30, 30, 30)
DAMAGED_TRIES = 3
BUSY = (429, 503)
CUT = "it is cut short or altered. Upload it again"
EXTRAS = {"s3": "s3", "gs": "gcs"}


class Damaged(Exception):
    """A file arrived, but is not the one that was expected."""


class DiscreetURL(httpx2.URL):
    """httpx logs each request's URL, whose query may be a signature."""

    def __str__(self) -> str:
        return super().__str__().partition("?")[0]


def http_client(auth: Any = None) -> httpx2.Client:
    return httpx2.Client(
        auth=auth,
        follow_redirects=True,
        timeout=httpx2.Timeout(60, connect=10),  # only silence times out: a large file may take any time
        event_hooks={"request": [lambda request: setattr(request, "url", DiscreetURL(request.url))]},
    )


@functools.cache
def filesystem(address: Address, pid: int) -> Any:
    """An HTTP client, or else fsspec's file system. Each process has its own connections.

    The cache also keeps a parent's alive in a forked child, where closing them would take them out of the parent's
    event loop too.
    """
    if address.scheme.startswith("http"):
        if address.user or address.password:
            return http_client((address.user, address.password))
        with suppress(OSError, NetrcParseError):
            return http_client(httpx2.NetRCAuth(os.environ.get("NETRC")))
        return http_client()
    options = {}
    if address.user or address.password:
        keys = {"key": address.user, "secret": address.password}
        options = keys if address.scheme == "s3" else {"token": address.password or address.user}
    try:
        return fsspec.filesystem(address.scheme, skip_instance_cache=True, **options)
    except ImportError:
        extra = EXTRAS[address.scheme]
        raise UserError(f"{address.scheme}:// needs one more package: pip install 'mdlt-timm[{extra}]'") from None


def fetch(
    address: Address, name: str, waits: Sequence[float], is_whole: Callable[[bytes], bool] = lambda _: True
) -> bytes:
    """The content of `name`, from one plain GET."""
    source, damaged = filesystem(address, os.getpid()), 0

    def attempt() -> bytes:
        nonlocal damaged
        if isinstance(source, httpx2.Client):
            content = source.get(_url(address, name)).raise_for_status().content
        else:
            content = source.cat_file(f"{address.location}/{name}")
        if not is_whole(content):
            damaged += 1
            raise Damaged
        return content

    try:
        return retried(attempt, waits, lambda error: damaged < DAMAGED_TRIES and not lasting_cause(error))
    except Damaged:
        cause = CUT
    except Exception as error:  # the four back ends share no base class
        fault = f"HTTP {status}" if (status := status_of(error)) else type(error).__name__
        advice = when_to_return(error) or "Check the URL and the network, then run the same command again"
        cause = lasting_cause(error) or f"it keeps failing ({fault}). {advice}"
    # Raised out here so that the library's error, with its URL, is not chained to it.
    raise _refusal(address, name, cause)


def check_reachable(address: Address, name: str, size: int, *, insist: bool) -> None:
    """Refuse a file that is certainly missing, forbidden or of another size, without fetching it.

    A server, or a signature, may allow only GET. To `insist` is to begin a download there, and to break it off.
    """
    source = filesystem(address, os.getpid())

    def found_size() -> int:
        if not isinstance(source, httpx2.Client):
            return source.size(f"{address.location}/{name}")
        url, plain = _url(address, name), {"Accept-Encoding": "identity"}
        head = source.head(url, headers=plain)
        if head.status_code in BUSY:
            head.raise_for_status()
        confirmed = head.is_success and _length(head, size) == size
        unanswered = not head.is_success and head.status_code != 404
        if confirmed or (unanswered and not insist):
            return size
        with source.stream("GET", url, headers=plain) as response:  # some servers' HEAD is wrong, so GET decides
            return _length(response.raise_for_status(), size)

    try:
        cause = None if retried(found_size, BRIEF, lambda error: not lasting_cause(error)) == size else CUT
    except Exception as error:
        cause = lasting_cause(error)  # any other fault may have passed by the time that the file is read
    if cause:
        raise _refusal(address, name, cause)


def _length(response: httpx2.Response, unstated: int) -> int:
    headers = response.headers
    return unstated if "Content-Encoding" in headers else int(headers.get("Content-Length", unstated))


def _url(address: Address, name: str) -> str:
    return f"{address.location}/{quote(name)}?{address.query}".removesuffix("?")


def _refusal(address: Address, name: str, cause: str) -> UserError:
    return UserError(f"cannot fetch {name} from {address.location}: {cause}.")
