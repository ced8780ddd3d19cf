"""Renders a template into one HTML file that needs no network."""

import base64
import functools
import gzip
import hashlib
import json
import re
from importlib import resources
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from mlprobe import __version__, units
from mlprobe.analyzers.tables import gains
from mlprobe.analyzers.tables.breakdown import breakdowns
from mlprobe.errors import printable
from mlprobe.views import palette
from mlprobe.views.html import manual
from mlprobe.views.wording import inside_phrases, phrases, trace_phrases
from mlprobe.views.wording.story import story_of

_MISSING = "–"


@functools.cache  # a study draws a page for each run, and compiling the templates is most of that
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mlprobe.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a page is drawn once, which takes less time than optimizing it
    )
    figures = (units.percent, units.duration, units.brief, units.size, phrases.saving)
    environment.filters |= {format.__name__: _or_missing(format) for format in figures}
    environment.filters |= {"name": palette.name_of, "plural": units.plural, "packed": _packed}
    environment.filters["prose"] = _prose
    environment.tests["known"] = _known
    return environment


def render_page(template: str, scripts: tuple[str, ...] = (), **values: Any) -> str:
    code = [_asset(name) for name in ("fit.js", *scripts)]
    page = _environment().get_template(template)
    return page.render(
        style=_asset("page.css"),
        scripts=code,
        # Only these scripts may run, whatever a job's names might smuggle into the page.
        script_hashes=[_base64(hashlib.sha256(text.encode()).digest()) for text in code],
        palette=palette,
        phrases=phrases,
        inside_phrases=inside_phrases,
        trace_phrases=trace_phrases,
        story_of=story_of,
        gains=gains,
        breakdowns=breakdowns,
        manual=manual.sections(),
        version=__version__,
        **values,
    )


def _asset(name: str) -> Markup:
    return Markup(resources.files("mlprobe.views").joinpath(f"assets/{name}").read_text("utf-8"))


def _known(value: Any) -> bool:
    return not (pd.api.types.is_scalar(value) and pd.isna(value))


def _or_missing(format: Any) -> Any:
    return lambda value: format(value) if _known(value) else _MISSING


def _shown(value: Any) -> Any:
    if type(value) is str:
        return printable(value)
    return value if _known(value) else _MISSING


def _prose(text: str) -> Markup:
    """What stands between backticks is code."""
    pieces = re.split("`([^`]+)`", printable(text))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if place % 2 else piece
        for place, piece in enumerate(pieces)
    )


def _packed(data: Any) -> Markup:
    """Base64 has no character that could end the element that holds it."""
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return _base64(gzip.compress(text.encode(), compresslevel=6, mtime=0))


def _base64(data: bytes) -> Markup:
    return Markup(base64.b64encode(data).decode())
