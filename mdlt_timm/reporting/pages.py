"""Self-contained HTML pages: no script, no request, and everything from a run folder escaped."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mdlt_timm.reporting.text_tables import number


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("mdlt_timm.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, data_url=data_url, counted=counted)
    return environment.get_template(template).render(values)
