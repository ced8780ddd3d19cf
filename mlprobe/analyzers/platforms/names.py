"""Matches the names of functions and threads against glob patterns."""

import fnmatch
import functools
import re

_WILDCARD = re.compile(r"[*?[]")


@functools.cache
def _matcher(globs: str) -> tuple[frozenset[str], tuple[str, ...], re.Pattern[str] | None]:
    """Whole names, prefixes, and a pattern for the rest. Compiling all of them takes 0.1 s."""
    names, prefixes, others = set(), [], []
    for glob in globs.split():
        if not _WILDCARD.search(glob):
            names.add(glob)
        elif glob.endswith("*") and not _WILDCARD.search(glob[:-1]):
            prefixes.append(glob[:-1])
        else:
            others.append(fnmatch.translate(glob))
    return frozenset(names), tuple(prefixes), re.compile("|".join(others)) if others else None


def matches(globs: str, name: str) -> bool:
    """`globs` holds patterns, separated by spaces."""
    names, prefixes, pattern = _matcher(globs)
    return name in names or name.startswith(prefixes) or bool(pattern and pattern.match(name))
