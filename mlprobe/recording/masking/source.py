"""What is kept of a line of Python: its code, and those literals that are plainly no secret."""

import functools
import re
from dataclasses import dataclass

from mlprobe.recording.masking.shapes import (
    MASK,
    is_harmless,
    is_name,
    is_phrase,
    is_small_number,
    is_wordlike,
    mask_value,
    names_credential,
)

_LONGEST_LINE = 240
# Names in code are kept, unless they are this long, hold a digit and read like no words.
_SHORTEST_KEY = 16

_TOKEN = re.compile(
    r"""(?P<comment>\#.*)
    | (?P<quote>"{3}|'{3}|["'])(?P<text>(?:\\.?|(?!(?P=quote))[^\\])*)(?P<end>(?P=quote))?
    | (?P<number>\d[\w.]*(?:(?<=\d[eE])[-+]\d+)?)
    | (?P<name>\w+)
    | .""",
    re.VERBOSE | re.DOTALL,
)
# These are matched against the code before a literal.
_PREFIX = r"\s*(?i:[rbfu]{0,2})$"
_GIVEN_TO = re.compile(rf"""([\w.-]+)(?:["']?]?\s*(?::\s*\w+\s*)?==?|["']:|\(){_PREFIX}""")
_OPENS_SUBSCRIPT = re.compile(rf"[\w)\]]\[{_PREFIX}")
_OPENS_ENTRY = re.compile(rf"(?:^|[{{,]){_PREFIX}")
_OPENS_LITERAL = re.compile(rf"[=(\[{{,+]{_PREFIX}")
_TINY = re.compile(r"(?:\\[nrt]|[^\\]){0,3}")
_FIELD = re.compile(r"(?<!{){([^{}]*)}")
_IS_FORMATTED = re.compile(r"(?i:\b(?:f|fr|rf))$")
# Their first argument is a key, and their second its value.
_TAKES_KEY = re.compile(
    r"(?:^|\.)(?:config|set|setdefault|option|get|getenv|pop|add_argument|withColumn|log)$"
)
# As in einsum and einops.
_AXES = re.compile(r"[a-z\d ,().]{1,60}->[a-z\d ,().]{0,40}")
_HEXADECIMAL_MASK = re.compile(r"0[xX][0178fF]+")
# A secret is seldom written as a number, and then it is long or has a name that says so.
_MOST_DIGITS = 7


@dataclass
class _Bracket:
    """One that is open at this point of the line."""

    owner: str  # the function that it calls, or what it is given to
    literals: int = 0
    key: str = ""  # its first literal, where that names the next
    holds_credential: bool = False


@functools.lru_cache(maxsize=4096)
def mask_source(line: str) -> str:
    kept, brackets = "", [_Bracket("")]
    for token in _TOKEN.finditer(line[: 20 * _LONGEST_LINE]):
        if token["comment"]:
            break
        text = token[0]
        if quote := token["quote"]:
            if not token["end"] and not _OPENS_LITERAL.search(kept):
                return MASK  # this quote ends a literal that began on an earlier line
            if "f" in kept[-2:].lower() and token["text"].count("{") > token["text"].count("}"):
                return (kept + quote + MASK + quote).strip()  # f-strings may nest their quotes
            following = line[token.end() :].lstrip()[:1]
            inner = MASK
            if token["end"]:
                inner = _mask_literal(token["text"], kept, following, brackets[-1])
            _note_literal(inner, brackets[-1])
            text = quote + inner + quote
        elif token["number"]:
            text = _mask_number(text, kept)
        elif token["name"] and any(map(_is_key, text.split("_"))):
            text = MASK
        elif text in "([{":
            owner = _given_to(kept) or _given_to(kept + "(")
            brackets.append(_Bracket(owner, holds_credential=names_credential(owner)))
        elif text in ")]}" and len(brackets) > 1:
            brackets.pop()
        if len(kept) + len(text) > _LONGEST_LINE:
            break
        kept += text
    return kept.strip()


def _note_literal(masked: str, bracket: _Bracket) -> None:
    is_key = not bracket.literals and _TAKES_KEY.search(bracket.owner) and is_name(masked)
    bracket.key = masked if is_key else ""
    bracket.literals += 1
    bracket.holds_credential |= is_name(masked) and names_credential(masked)


def _mask_literal(text: str, before: str, following: str, bracket: _Bracket) -> str:
    opening = {"]": _OPENS_SUBSCRIPT, ":": _OPENS_ENTRY}.get(following)
    if opening and opening.search(before) and is_name(text):  # a key, which names a value
        return text
    name = _given_to(before)
    if name == bracket.owner and _TAKES_KEY.search(name) and is_name(text):
        return text
    if name in ("", "default"):
        if bracket.holds_credential:
            return text and MASK
        name = bracket.key
    if names_credential(name):
        return text and MASK
    if _TINY.fullmatch(text) or _AXES.fullmatch(text):
        return text
    if _IS_FORMATTED.search(before) and _FIELD.search(text):
        return _mask_formatted(text)
    return MASK if text.isdecimal() and not is_harmless(name) else mask_value(name, text)


def _mask_formatted(text: str) -> str:
    """An f-string's fields are code. The text between them is kept or left out together."""
    parts = _FIELD.split(text)
    between, fields = parts[::2], parts[1::2]
    if not is_phrase("{}".join(between)):
        between = [part and MASK for part in between]
    parts[::2], parts[1::2] = between, [f"{{{_mask_field(field)}}}" for field in fields]
    return "".join(parts)


def _mask_field(field: str) -> str:
    code, colon, layout = field.rpartition(":")
    if colon and re.fullmatch(r"[<>^+ ]?\d{0,2},?(?:\.\d{1,2})?[a-z%]?", layout):
        return f"{mask_source(code)}:{layout}"
    return mask_source(field)


def _mask_number(text: str, before: str) -> str:
    name = _given_to(before)
    if names_credential(name) and len(text) > 2:  # `PRNGKey(42)` is no credential
        return MASK
    digits = text.replace("_", "")
    small = len(digits) <= _MOST_DIGITS or is_small_number(digits)
    harmless = _HEXADECIMAL_MASK.fullmatch(digits) or (is_harmless(name) and is_name(digits))
    return text if small or harmless else MASK


def _given_to(before: str) -> str:
    """The variable, keyword, key or function that gets what comes next."""
    found = _GIVEN_TO.search(before[-80:])
    return found[1] if found else ""


def _is_key(piece: str) -> bool:
    return len(piece) >= _SHORTEST_KEY and not piece.isalpha() and not is_wordlike(piece)
