"""The aspects that mlprobe gets wrong today, which expected_failures.toml lists."""

import tomllib
from fnmatch import fnmatch
from pathlib import Path

_LISTED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
REASONS = {pattern: reason for reason, patterns in _LISTED.items() for pattern in patterns.split()}


def why_it_fails(case, aspect):
    name = f"{case.name}:{aspect}"
    return next((reason for pattern, reason in REASONS.items() if fnmatch(name, pattern)), None)
