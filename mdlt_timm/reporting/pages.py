"""Self-contained HTML pages: no script, no request, and everything from a run folder escaped."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mdlt_timm.errors import listing
from mdlt_timm.reporting.labels import label
from mdlt_timm.reporting.text_tables import number
from mdlt_timm.reporting.wording import counted


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("mdlt_timm.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, data_url=data_url, counted=counted, label=label, listing=listing)
    return environment.get_template(template).render(values)
