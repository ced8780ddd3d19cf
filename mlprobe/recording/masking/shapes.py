"""The shapes of value that are kept: small numbers, plain names, paths and the hosts of URLs."""

import functools
import re

from mlprobe.recording.masking.vocabulary import (
    COMMON_WORDS,
    CREDENTIALS,
    FILE_ENDINGS,
    HARMLESS_SETTINGS,
)

MASK = "***"

# `BatchNorm2d` is the runs Batch, Norm and 2d. Random text changes its kind every other character.
_RUN = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])|\d+(?:d\b)?")
_PIECE = re.compile(r"[^\W_]+")
_HEXADECIMAL = re.compile(r"[\da-f]{10,}")
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{5}|^[b-df-hj-np-tv-xz]{4}", re.IGNORECASE)
# Abbreviations (`ResNet`, `a100x8`) and then short compounds (`lightgbm`) follow no rule of words.
_ABBREVIATION, _COMPOUND = 6, 8
_LONGEST_WORD = len("multiprocessing")
_LONGEST_ACRONYM = 4
_LETTERS_PER_RUN = 4
_LONGEST_VALUE = 200

_NAME = re.compile(r"(?:[\w.,:-]|\\x[0-9a-f]{2})*")
# Up to five digits that matter, as in a port, then perhaps a unit.
_NUMBER = r"[-+]?(?:\d{1,5}(?:0*|\.\d{0,6})|\.\d{1,6})(?:[eE][-+]?\d{1,2})?"
_UNIT = r"(?i:[kmgt]i?(?:b|bit)?|[mu]?s|[hdx%])?"
_QUANTITIES = re.compile(rf"{_NUMBER}{_UNIT}(?:,\d{{1,3}})*")
_PLACE = re.compile(r"(?:\d{1,3}(?:\.\d{1,3}){3}|localhost|cuda)(?::\d{1,5})?|local\[[\d*,]{1,9}]")
_ROOTED = re.compile(r"(?:\.{1,2}|~|/[A-Za-z][a-z_*-]+\d?|/\*{3})/")
_URL = re.compile(r"((?:jdbc:)?[a-z][a-z0-9+]{1,15}://)(.*)", re.DOTALL)
_HOST = re.compile(r"([\w.-]*|\[[\da-f:]+]|\*\*\*)(:\d{1,5})?")
# In these, what follows the host is a file's path. Elsewhere it may be a key, as in a webhook.
_STORAGE = re.compile(r"(?:s3[an]?|gs|hdfs|file|dbfs|abfss?|wasbs?|oss)://")
_SECRET = re.compile(r"pass(?!es|thr)|pwd|secret", re.IGNORECASE)


@functools.lru_cache(maxsize=8192)
def is_wordlike(piece: str) -> bool:
    """Whether a stretch of letters and digits looks written by a person, rather than drawn."""
    if len(piece) <= _ABBREVIATION:
        return True
    runs = _RUN.findall(piece)
    if _HEXADECIMAL.fullmatch(piece) or len(runs) > max(3, len(piece) // _LETTERS_PER_RUN):
        return False
    return len(piece) <= _COMPOUND or all(_is_word(run, len(runs) == 1) for run in runs)


def _is_word(run: str, alone: bool) -> bool:
    if run[0].isdigit() or (run.isupper() and not alone):
        return len(run) <= _LONGEST_ACRONYM
    return len(run) <= _LONGEST_WORD and not _UNSPEAKABLE.search(run)


def is_words(text: str) -> bool:
    """One piece such as `a100x8` makes a name. More of them make a key with dashes in it."""
    pieces = _PIECE.findall(text)
    jumbled = (len(piece) <= _COMPOUND and len(_RUN.findall(piece)) > 2 for piece in pieces)
    return all(map(is_wordlike, pieces)) and sum(jumbled) <= 1


def is_name(text: str) -> bool:
    """Such as `resnet50`, `bert-base-uncased` or `org.apache.spark.deploy.SparkSubmit`."""
    return len(text) <= _LONGEST_VALUE and bool(_NAME.fullmatch(text)) and is_words(text)


def is_small_number(text: str) -> bool:
    return bool(_QUANTITIES.fullmatch(text))


def is_file(text: str) -> bool:
    stem, _, ending = text.rpartition(".")
    return bool(stem) and ending.lower() in FILE_ENDINGS


def names_credential(name: str) -> bool:
    return bool(_SECRET.search(name)) or _last_word(name) in CREDENTIALS


def is_harmless(name: str) -> bool:
    word = _last_word(name)
    known = not HARMLESS_SETTINGS.isdisjoint((word, word.removesuffix("s")))
    return known and not names_credential(name)


def _last_word(name: str) -> str:
    words = [run for run in _RUN.findall(name) if not run[0].isdigit()]
    return words[-1].lower() if words else ""


def mask_value(name: str, value: str) -> str:
    """What is kept of the value of a flag or a variable. Without one, `name` is empty."""
    if not value or names_credential(name) or len(value) > 20 * _LONGEST_VALUE:
        return value and MASK
    if is_small_number(value) or value.lower() in COMMON_WORDS or _PLACE.fullmatch(value):
        return value
    if url := _URL.fullmatch(value):
        return mask_url(*url.groups())
    return mask_path(value) if _ROOTED.match(value) or is_file(value) or is_harmless(name) else MASK


def mask_path(path: str) -> str:
    """Each part that is a plain name. Of text that is more than a path, only a file at its end."""
    parts = path.split("/")
    if len(path) > _LONGEST_VALUE or re.search(r"[\s@?&;#]|:.*/", path):
        ends_in_file = len(parts) > 1 and is_file(parts[-1]) and is_name(parts[-1])
        return f"{MASK}/{parts[-1]}" if ends_in_file and len(parts[-1]) < 100 else MASK
    masked = "/".join(part if part == "~" or is_name(part) else _ending(part) for part in parts)
    return masked if len(masked) <= _LONGEST_VALUE else MASK


def _ending(part: str) -> str:
    return f"{MASK}.{part.rpartition('.')[2]}" if is_file(part) else MASK


def mask_url(scheme: str, rest: str) -> str:
    # A password may hold any character, slashes included, so the user ends at the last `@`.
    user, at, rest = rest.rpartition("@")
    rest, query = re.split(r"[?#;]", rest)[0], re.search(r"[?#;]", rest)
    place, slash, path = rest.partition("/")
    host = _HOST.fullmatch(place)
    if not host or re.search(r"[?#;]", user):  # that `@` may as well be part of a query
        return scheme + MASK
    if not place.startswith("[") and not is_name(host[1]):
        place = MASK
    path = path and (mask_path(path) if _STORAGE.fullmatch(scheme) else MASK)
    return f"{scheme}{at and MASK + at}{place}{slash}{path}{'?' + MASK if query else ''}"
