"""The manual's section on each kind of finding, from the pages in findings/."""

import functools
import re
from importlib import resources

from markdown_it import MarkdownIt
from markupsafe import Markup


@functools.cache
def sections() -> dict[str, Markup]:
    """As HTML, by kind. A section's heading is its kind."""
    found, markdown = {}, MarkdownIt()
    for page in resources.files("mlprobe.views").joinpath("findings").iterdir():
        _, *parts = re.split(r"^## (.+)\n", page.read_text("utf-8"), flags=re.MULTILINE)
        for kind, text in zip(parts[::2], parts[1::2], strict=True):
            found[kind] = Markup(markdown.render(text))
    return found
