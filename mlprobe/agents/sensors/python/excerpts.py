"""Cuts a file down to one statement and those that give its names their meaning.

Parsing a library's whole file takes tens of milliseconds, and a job passes through hundreds.
"""

import re
from collections import defaultdict
from itertools import islice

_WORD = re.compile(r"(?<![\w.])(?:(?:self|cls)\.)?[^\W\d]\w*")
# Imports, what is defined or assigned at the top level, attributes of `self`, and plain
# aliases, as a class or a `try` may hold.
_BINDER = re.compile(
    r"\n(?:(?:def|class) (?P<defined>\w+)"
    r"|(?P<assigned>\w++| ++self\.\w+)(?:: [^=\n]+)? = .*"
    r"| ++(?P<alias>\w++) = \w+\.[\w.]+(?=\n)"
    r"| *+(?:from [\w.]+ )?import (?P<imported>\([^)]*\)|.*))"
)
_FUNCTION = re.compile(r" *(?:async )?def ")
_DEFAULT = re.compile(r"(\w+)(?:: [^=,]+)? ?= ?([\w.]+)")
_LOCAL = re.compile(r" *(?:(\w+)(?:: [^=]+)? = |(?:async )?with .* as (\w+))")
_NOT_CODE = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_BRACKET = re.compile(r"[][(){}]")
_CLOSER = {"(": ")", "[": "]", "{": "}"}
_CLAUSE = re.compile(r"(?:elif|if|while|except|return|yield|raise|assert|await|and|or|else)\b\*? ?")
_LOOSE_END = re.compile(r"(?: from \w+| (?:[-+*/|&%]|and|or))?[ \\]*$")
_MOST_HOPS, _MOST_BINDINGS, _LONGEST_FUNCTION = 3, 6, 300


class Excerpts:
    def __init__(self, text: str) -> None:
        self._binders: defaultdict[str, list[str]] = defaultdict(list)
        for found in _BINDER.finditer("\n" + text):
            statement = found[0].strip()
            if name := found["defined"]:
                self._binders[name].append(f"def {name}(): pass")
            elif name := found["assigned"]:
                self._binders[name.strip()].append(statement)
            elif name := found["alias"]:
                self._binders[name].append(statement)
                self._binders[f"self.{name}"].append(statement)
            else:
                for name in _WORD.findall(found["imported"]) or ["*"]:
                    self._binders[name].append(statement)

    def around(self, lines: list[str], line: int) -> list[str]:
        """Statements that each parse alone, if they parse at all. The last is that of `line`."""
        statement, local = _whole(lines[line - 1]), _local_binders(lines, line)
        names, seen = {"*", *_WORD.findall(statement)}, set[str]()
        found: dict[str, None] = {}
        for _ in range(_MOST_HOPS):
            seen |= names
            hop = [
                binder
                for name in sorted(names)
                for binder in (local.get(name) or self._binders.get(name, []))[:_MOST_BINDINGS]
            ]
            hop = [text if text.startswith(("from ", "import ")) else _whole(text) for text in hop]
            found |= dict.fromkeys(hop)
            values = (text.partition(" = ")[2].partition("(")[0] for text in hop)
            names = {name for value in values for name in _WORD.findall(value)} - seen
        return [*found, statement]


def _local_binders(lines: list[str], line: int) -> dict[str, list[str]]:
    """The assignments above this line in its function, and the function's defaults."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    for text in islice(reversed(lines[max(line - _LONGEST_FUNCTION, 0) : line]), 1, None):
        if local := _LOCAL.match(text):
            found[local[1] or local[2]].append(text.strip())
        elif _FUNCTION.match(text):
            for name, default in _DEFAULT.findall(text):
                found[name].append(f"{name} = {default}")
            break
    return found


def _whole(line: str) -> str:
    """A line of a longer statement, made into a statement by matching its brackets."""
    code = _NOT_CODE.sub(lambda found: "" if found[0][0] == "#" else found[0], line).strip()
    code = _LOOSE_END.sub("", code)
    before, after = "", ""
    for bracket in _BRACKET.findall(_NOT_CODE.sub("", code)):
        if bracket in _CLOSER:
            after = _CLOSER[bracket] + after
        elif after:
            after = after[1:]
        else:
            before = {")": "_(", "]": "_[", "}": "{"}[bracket] + before
    code = before + code[clause.end() if (clause := _CLAUSE.match(code)) else 0 :] + after
    if code.startswith(("for ", "with ", "async ")):
        return code.removesuffix(":") + ": pass"
    return code.removesuffix(":")
