"""One file from a URL, with retries, and with errors that hold no credentials. HTTP by httpx, the rest by fsspec."""

import functools
import os
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from netrc import NetrcParseError
from typing import Any, TypeVar
from urllib.parse import quote

import fsspec
import httpx2

from mdlt_timm.data.shards.streaming.address import Address
from mdlt_timm.errors import UserError

Result = TypeVar("Result")

# Seconds before each retry. A mistyped URL should fail at once; a run that is hours old should sit out an outage.
BRIEF = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
PATIENT = (*BRIEF, 6, 12, 25, 30, 30, 30, 30)
DAMAGED_TRIES = 3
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


def retried(
    attempt: Callable[[], Result],
    waits: Sequence[float],
    is_transient: Callable[[Exception], bool],
    progress: Callable[[], int] = lambda: 0,
) -> Result:
    """The waits start afresh whenever `progress` has grown, so that a line that keeps breaking still gets there."""
    left, furthest = list(waits), progress()
    while True:
        try:
            return attempt()
        except Exception as error:
            if progress() > furthest:
                left, furthest = list(waits), progress()
            if not (left and is_transient(error)):
                raise
        time.sleep(left.pop(0))


def status_of(error: Exception) -> int | None:
    return getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)


def lasting_cause(error: Exception) -> str | None:
    """With its mend; None if another try may succeed. Libraries quote whole URLs, so their text is left out."""
    status = status_of(error)
    root: BaseException = error
    while not isinstance(root, ssl.CertificateError) and (earlier := root.__cause__ or root.__context__):
        root = earlier
    if isinstance(error, FileNotFoundError) or status == 404:
        return "not found. Check the URL and, for private data, the credentials"
    if isinstance(error, PermissionError) or status in (401, 403):
        return "access was refused. Check the credentials, and that they have not expired"
    if type(error).__name__ == "NoCredentialsError":
        return "no AWS credentials. Set them, or set FSSPEC_S3_ANON=true for a public bucket"
    if isinstance(root, ssl.CertificateError):
        return "the server's certificate is not trusted. Point SSL_CERT_FILE at its authority's"
    if isinstance(error, httpx2.InvalidURL) or (status and 400 <= status < 500 and status not in (408, 429)):
        return f"the request is not valid ({status or 'bad URL'}). Check the URL"
    return None


def fetch(
    address: Address, name: str, waits: Sequence[float], is_whole: Callable[[bytes], bool] = lambda _: True
) -> bytes:
    """The content of `name`, from one plain GET."""
    source, damaged = filesystem(address, os.getpid()), 0

    def attempt() -> bytes:
        nonlocal damaged
        if isinstance(source, httpx2.Client):
            url = f"{address.location}/{quote(name)}?{address.query}".removesuffix("?")
            content = source.get(url).raise_for_status().content
        else:
            content = source.cat_file(f"{address.location}/{name}")
        if not is_whole(content):
            damaged += 1
            raise Damaged
        return content

    try:
        return retried(attempt, waits, lambda error: damaged < DAMAGED_TRIES and not lasting_cause(error))
    except Damaged:
        cause = "it is cut short or altered. Upload it again"
    except Exception as error:  # the four back ends share no base class
        fault = f"HTTP {status}" if (status := status_of(error)) else type(error).__name__
        again = f"it keeps failing ({fault}). Check the URL and the network, then run the same command again"
        cause = lasting_cause(error) or again
    # Raised out here so that the library's error, with its URL, is not chained to it.
    raise UserError(f"cannot fetch {name} from {address.location}: {cause}.")
