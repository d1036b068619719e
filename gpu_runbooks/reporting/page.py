"""The report as one HTML page, with no script and nothing to load."""

from __future__ import annotations

import base64
import hashlib
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined

from . import layout, wording
from .charts import charts

_ROWS_SHOWN = 20
_STYLE = resources.files(__package__).joinpath("templates/report.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; base-uri 'none'; form-action 'none'"
_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)


def render(document: layout.Document) -> str:
    return _TEMPLATES.get_template("report.html").render(
        policy=_POLICY,
        style=_STYLE,
        period=layout.period(document),
        made=wording.moment(document["generated_at"]),
        is_empty=layout.is_empty(document),
        warnings=document["warnings"],
        headline=layout.headline(document),
        charts=charts(document),
        sections=layout.sections(document),
        tables=layout.tables(document, _ROWS_SHOWN),
        lacking=layout.lacking(document),
        unknown=wording.UNKNOWN,
    )
