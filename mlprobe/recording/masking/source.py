"""What is kept of a line of Python: its code, without comments and with few of its literals."""

import functools
import re

from mlprobe.recording.masking.shapes import (
    MASK,
    is_harmless,
    is_name,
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


@functools.lru_cache(maxsize=4096)
def mask_source(line: str) -> str:
    kept = ""
    for token in _TOKEN.finditer(line[: 20 * _LONGEST_LINE]):
        if token["comment"]:
            break
        text = token[0]
        if quote := token["quote"]:
            if not token["end"] and not _OPENS_LITERAL.search(kept):
                return MASK  # this quote ends a literal that began on an earlier line
            following = line[token.end() :].lstrip()[:1]
            inner = _mask_literal(token["text"], kept, following) if token["end"] else MASK
            text = quote + inner + quote
            if "f" in kept[-2:].lower() and token["text"].count("{") > token["text"].count("}"):
                return (kept + quote + MASK + quote).strip()  # f-strings may nest their quotes
        elif token["number"]:
            text = _mask_number(text, kept)
        elif token["name"] and any(map(_is_key, text.split("_"))):
            text = MASK
        if len(kept) + len(text) > _LONGEST_LINE:
            break
        kept += text
    return kept.strip()


def _mask_literal(text: str, before: str, following: str) -> str:
    opening = {"]": _OPENS_SUBSCRIPT, ":": _OPENS_ENTRY}.get(following)
    if opening and opening.search(before) and is_name(text):  # a key, which names a value
        return text
    name = _given_to(before)
    if names_credential(name):
        return text and MASK
    if _TINY.fullmatch(text):
        return text
    return MASK if is_small_number(text) and not is_harmless(name) else mask_value(name, text)


def _mask_number(text: str, before: str) -> str:
    name = _given_to(before)
    if names_credential(name) and len(text) > 2:  # `PRNGKey(42)` is no credential
        return MASK
    digits = text.replace("_", "")
    small = is_small_number(digits) or (len(digits) <= len("0xFF") and digits[0] == "0")
    return text if small or (is_harmless(name) and is_name(digits)) else MASK


def _given_to(before: str) -> str:
    """The variable, keyword, key or function that gets what comes next."""
    found = _GIVEN_TO.search(before[-80:])
    return found[1] if found else ""


def _is_key(piece: str) -> bool:
    return len(piece) >= _SHORTEST_KEY and not piece.isalpha() and not is_wordlike(piece)
