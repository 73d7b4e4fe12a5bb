"""A URL, split into what may be shown and what must stay secret."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from mdlt_timm.errors import UserError

SCHEMES = ("http", "https", "s3", "gs", "hf")

# `urlsplit` would take a password with a bare "/" in it, as AWS secrets have, for a host and a path, and show it.
URL = re.compile(
    r"""(?P<scheme>[a-z][a-z0-9+.-]*)://
        (?: (?P<userinfo> [^/?\#]* | [^/?\#:\[]* : (?!\d+(?:[/?\#]|$)) .* ) @ )?
        (?P<path>[^?\#]*) (?:\?(?P<query>[^\#]*))?""",
    re.IGNORECASE | re.VERBOSE,
)


def is_url(location: str) -> bool:
    return URL.match(location) is not None


def shown(location: str) -> str:
    """A folder or a URL, without credentials: safe to print and to save."""
    parts = URL.match(location)
    return f"{parts['scheme'].lower()}://{parts['path'].rstrip('/')}" if parts else location


@dataclass(frozen=True)
class Address:
    scheme: str
    location: str
    user: str = field(repr=False)
    password: str = field(repr=False)
    query: str = field(repr=False)


def parse(url: str) -> Address:
    parts, location = URL.match(url), shown(url)
    if not parts or not parts["path"].strip("/") or parts["scheme"].lower() not in SCHEMES:
        raise UserError(f"cannot read {location}. Give a folder, or a URL that starts with {'://, '.join(SCHEMES)}://.")
    scheme = parts["scheme"].lower()
    if (parts["query"] and not scheme.startswith("http")) or (parts["userinfo"] and scheme == "gs"):
        raise UserError(f"{location} cannot take these options in its URL. Set credentials in the environment.")
    user, _, password = (parts["userinfo"] or "").partition(":")
    return Address(scheme, location, unquote(user), unquote(password), parts["query"] or "")
