"""Pastes a remedy's code into a job as a user would, at the places that its comments name.

A job marks a place with a comment in angle brackets, which starts as the remedy's comment does:

    # <Before the training loop>

Code goes around, or in place of, the lines from such a mark to the next `# <end>`. The top of the
file, a numbered line and the arguments of a call need no mark.
"""

import ast
import re
import shlex
import subprocess
import textwrap

_HEADING = re.compile(r"^# (.*):\n", re.MULTILINE)
_NUMBERED = re.compile(r"(In place of|(?:Before|After) the statement at) \S+\.py:(\d+)$")
_ARGUMENTS = re.compile(r"Set in the arguments of (?:each |the )?([\w.-]+)")
# What the jobs call the things that a comment names in words.
_CALLS = {"forest": "RandomForestClassifier"}


def paste(source, code):
    notes, *parts = _HEADING.split(code)
    assert all(line.startswith("# ") for line in notes.splitlines()), "say where the code goes"
    # Each line keeps its number while code is added to it.
    lines = source.splitlines(keepends=True)
    arguments = []
    for heading, piece in zip(parts[::2], parts[1::2], strict=True):
        piece = piece.rstrip("\n") + "\n"
        if heading == "At the top of the file":
            lines[0] = piece + lines[0]
        elif heading == "In the shell that starts the job":
            lines[0] = f"import os\nos.environ.update({_exported(piece)})\n{lines[0]}"
        elif heading == "Add to the arguments of spark-submit":
            lines[0] = f"SUBMIT_ARGUMENTS += {shlex.split(piece)}\n{lines[0]}"
        elif found := _ARGUMENTS.match(heading):
            arguments.append((_CALLS.get(found[1], found[1]), piece))
        elif found := _NUMBERED.match(heading):
            _at_line(lines, found[1], int(found[2]) - 1, piece)
        else:
            _at_mark(lines, heading, piece)
    source = "".join(lines)
    for call, piece in arguments:
        source = _with_arguments(source, call, piece)
    return source


def _exported(code):
    def variables(script):
        output = subprocess.check_output(["sh", "-c", f"{script}\nenv -0"], text=True, env={})
        return {tuple(one.split("=", 1)) for one in output.split("\0") if one}

    return dict(variables(code) - variables(""))


def _indented(piece, like):
    return textwrap.indent(piece, re.match(" *", like)[0])


def _at_line(lines, where, index, piece):
    piece = _indented(piece, lines[index])
    if where.startswith("Before"):
        lines[index] = piece + lines[index]
    elif where.startswith("After"):
        lines[index] += piece
    else:
        lines[index] = piece


def _at_mark(lines, heading, piece):
    marks = ((index, re.search(r"# <(.*)>", line)) for index, line in enumerate(lines))
    starts = [index for index, mark in marks if mark and heading.startswith(mark[1])]
    assert starts, f"the job has no mark for: {heading}"
    for start in starts:
        lines[start] = _indented(piece, lines[start])
        if not heading.startswith(("Around", "In place of")):
            continue
        indent = re.match(" *", lines[start])[0]
        for index in range(start + 1, lines.index(f"{indent}# <end>\n", start)):
            wraps = heading.startswith("Around")
            lines[index] = textwrap.indent(lines[index], "    ") if wraps else ""


def _with_arguments(source, name, piece):
    tree = ast.parse(source)
    new = ast.parse(f"call({piece})").body[0].value.keywords
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    calls = [call for call in calls if f".{ast.unparse(call.func)}".endswith(f".{name}")]
    assert calls, f"the job never calls {name}"
    for call in calls:
        kept = [old for old in call.keywords if old.arg not in {one.arg for one in new}]
        call.keywords = kept + new
    return ast.unparse(tree)
