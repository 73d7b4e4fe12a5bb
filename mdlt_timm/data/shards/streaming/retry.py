"""Trying a request again: which faults may pass, and how long to wait."""

import re
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

import httpx2

from mdlt_timm.runtime.progress import say

LONGEST_WAIT = 600  # seconds; a server that asks for more is not tried again
NOTICEABLE_WAIT = 10
GCS_STATUSES = {"Forbidden": 403, "Bad Request": 400}  # gcsfs gives these only as the first words of a plain error


def retried[Result](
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
            asked = asked_wait(error)
            if not (left and is_transient(error)) or asked > LONGEST_WAIT:
                raise
        if asked >= NOTICEABLE_WAIT:
            say(f"The server asks for a pause of {asked:.0f} s.")
        time.sleep(max(left.pop(0), asked))


def asked_wait(error: BaseException) -> float:
    """The seconds of the answer's Retry-After, or those until a used-up RateLimit resets, as the Hub sends it."""
    headers = getattr(getattr(error, "response", None), "headers", {})
    if spent := re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", "")):
        return float(spent[1])
    if (after := headers.get("Retry-After", "")).isdecimal():
        return float(after)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(after):
            return max(0, mktime_tz(date) - time.time())
    return 0


def when_to_return(error: BaseException) -> str | None:
    """The advice for a server that asks for a longer pause than is waited for."""
    asked = asked_wait(error)
    return f"Run the same command again in {asked / 60:.0f} minutes, as it asks" if asked > LONGEST_WAIT else None


def status_of(error: BaseException) -> int | None:
    """The HTTP status, wherever the back end keeps it."""
    response = getattr(error, "response", None)
    for owner, name in ((response, "status_code"), (error, "status"), (error, "code")):
        if isinstance(status := getattr(owner, name, None), int):
            return status
    return GCS_STATUSES.get(str(error).partition(":")[0])


def lasting_cause(error: BaseException) -> str | None:
    """With its fix; None if another try may succeed. Libraries quote whole URLs, so their text is left out."""
    status, chain = status_of(error), [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    if isinstance(error, FileNotFoundError) or status == 404:
        return "not found. Check the URL and, for private data, the credentials"
    if isinstance(error, PermissionError) or status in (401, 403):
        return "access was refused. Check the credentials, and that they have not expired"
    if type(error).__name__ == "NoCredentialsError":
        return "no AWS credentials. Set them, or set FSSPEC_S3_ANON=true for a public bucket"
    if any(isinstance(link, ssl.CertificateError) for link in chain):
        return "the server's certificate is not trusted. Point SSL_CERT_FILE at its authority's"
    if isinstance(error, httpx2.InvalidURL) or (status and 400 <= status < 500 and status not in (408, 429)):
        return f"the request is not valid ({status or 'bad URL'}). Check the URL and the credentials"
    return None
