"""One file from a URL through fsspec, with retries, and with errors that hold no credentials."""

import base64
import functools
import os
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

import aiohttp
import fsspec
import yarl
from fsspec.implementations.http import HTTPFileSystem

from mdlt_timm.data.shards.streaming.address import Address
from mdlt_timm.errors import UserError

# Seconds before each retry. A mistyped URL should fail at once; a run that is hours old should sit out an outage.
BRIEF = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
PATIENT = (*BRIEF, 6, 12, 25, 30, 30, 30, 30)
DAMAGED_TRIES = 3
EXTRAS = {"s3": "s3", "gs": "gcs"}


class SignedHTTP(HTTPFileSystem):
    """Adds a query string byte for byte, as signatures need, and after fsspec has logged the URL."""

    query = ""

    def encode_url(self, url: str) -> yarl.URL:
        return yarl.URL(f"{quote(url, safe='/:%[]@+,=;')}?{self.query}".removesuffix("?"), encoded=True)


@functools.cache
def filesystem(address: Address, pid: int) -> Any:
    """Each process has its own connections.

    The cache also keeps a parent's alive in a forked child, where closing them would take them out of the parent's
    event loop too.
    """
    if address.scheme.startswith("http"):
        login = base64.b64encode(f"{address.user}:{address.password}".encode()).decode()
        http = SignedHTTP(
            headers={"Authorization": f"Basic {login}"} if address.user or address.password else {},
            # Only silence times out: a large shard on a slow line may take any time.
            client_kwargs={"timeout": aiohttp.ClientTimeout(sock_connect=10, sock_read=60), "trust_env": True},
            skip_instance_cache=True,
        )
        http.query = address.query
        return http
    options = {}
    if address.user or address.password:
        keys = {"key": address.user, "secret": address.password}
        options = keys if address.scheme == "s3" else {"token": address.password or address.user}
    try:
        return fsspec.filesystem(address.scheme, skip_instance_cache=True, **options)
    except ImportError:
        extra = EXTRAS[address.scheme]
        raise UserError(f"{address.scheme}:// needs one more package: pip install 'mdlt-timm[{extra}]'") from None


def is_final(status: int | None) -> bool:
    """Whether an HTTP status would only come again."""
    return status is not None and 400 <= status < 500 and status not in (408, 429)


def diagnose(error: Exception) -> tuple[str, bool]:
    """The cause with its mend, and whether to try again. Libraries quote whole URLs, so their text is left out."""
    status = getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, FileNotFoundError) or status == 404:
        return "not found. Check the URL and, for private data, the credentials", False
    if isinstance(error, PermissionError) or status in (401, 403):
        return "access was refused. Check the credentials, and that they have not expired", False
    if type(error).__name__ == "NoCredentialsError":
        return "no AWS credentials. Set them, or set FSSPEC_S3_ANON=true for a public bucket", False
    if isinstance(error, ssl.CertificateError):
        return "the server's certificate is not trusted. Point SSL_CERT_FILE at its authority's", False
    if isinstance(error, aiohttp.InvalidURL) or is_final(status):
        return f"the request is not valid ({status or 'bad URL'}). Check the URL", False
    cause = f"HTTP {status}" if status else type(error).__name__
    return f"it keeps failing ({cause}). Check the URL and the network, then run the same command again", True


def fetch(
    address: Address, name: str, waits: Sequence[float], is_whole: Callable[[bytes], bool] | None = None
) -> bytes:
    """The content of `name`, from one plain GET."""
    source = filesystem(address, os.getpid())
    url = f"{address.location}/{quote(name) if address.scheme.startswith('http') else name}"
    damaged = 0
    for wait in (*waits, None):
        try:
            content = source.cat_file(url)
        except Exception as error:  # the four back ends share no base class
            cause, transient = diagnose(error)
        else:
            if is_whole is None or is_whole(content):
                return content
            damaged += 1
            cause, transient = "it is cut short or altered. Upload it again", damaged < DAMAGED_TRIES
        if wait is None or not transient:
            break
        time.sleep(wait)
    # Raised out here so that the library's error, with its URL, is not chained to it.
    raise UserError(f"cannot fetch {name} from {address.location}: {cause}.")
