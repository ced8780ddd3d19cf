"""A job that gets its `TrainingArguments` from `HfArgumentParser` has no call to add them to."""

import ast
import json
import re
import shlex

_ARGUMENTS = re.compile(r"(?m)^# Set in the arguments of TrainingArguments.*:\n((?:\w+=.*\n?)+)")
_COMMENT = "# Add to the job's command, or set in the file of arguments that it parses:"


def as_flags(code: str) -> str:
    """The remedy's code, with those arguments written as a command has them."""
    return _ARGUMENTS.sub(_flags, code)


def _flags(piece: re.Match[str]) -> str:
    words = []
    for line in piece[1].splitlines():
        name, _, literal = line.removesuffix(",").partition("=")
        value = ast.literal_eval(literal)
        words += [f"--{name}", json.dumps(value) if isinstance(value, dict) else str(value)]
    end = "\n" if piece[1].endswith("\n") else ""
    return f"{_COMMENT}\n{shlex.join(words)}{end}"
