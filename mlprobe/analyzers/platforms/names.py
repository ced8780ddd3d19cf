"""Matches the names of functions and threads against glob patterns."""

import fnmatch
import functools
import re


@functools.cache
def _pattern(globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs.split())) or "(?!)")


def matches(globs: str, name: str) -> bool:
    """`globs` holds patterns, separated by spaces."""
    return bool(_pattern(globs).match(name))
