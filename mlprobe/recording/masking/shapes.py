"""The shapes of value that are kept: numbers, known words, plain names, paths and URLs' hosts."""

import functools
import re

from mlprobe.recording.masking.vocabulary import (
    ACCOUNTS,
    COMMON_WORDS,
    CREDENTIALS,
    FILE_ENDINGS,
    HARMLESS_SETTINGS,
    TERMS,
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

# A single colon is no part of a name: it is what parts a user from a password.
_NAME = re.compile(r"(?:[\w.,-]|::|\\x[0-9a-f]{2})*")
# Up to five digits that matter, as in a port, or a fraction. Then perhaps a unit.
_NUMBER = r"[-+]?(?:\d{1,5}(?:0*|\.\d{0,17})|\.\d{1,17}|\d{1,3}(?:_000)+)(?:[eE][-+]?\d{1,2})?"
_UNIT = r"(?i:[kmgt]i?(?:b|bit)?|[mu]?s|[hdx%])?"
_QUANTITY = re.compile(rf"{_NUMBER}{_UNIT}|\d{{1,4}}(?:x\d{{1,4}}){{1,3}}|\d\d?(?::\d\d?){{1,2}}")
_PLACE = re.compile(
    r"(?:\d{1,3}(?:\.\d{1,3}){3}|localhost|cuda)(?::\d{1,5})?|local\[[\d*,]{1,9}]"
    r"|(?:(?:cpu|cuda|xpu):(?:gloo|nccl|xccl|mpi),?){1,3}"
    r"|gpu:(?:[a-z]\d{1,4}:)?\d{1,2}|(?:train|test|validation)\[\d{0,6}%?:\d{0,6}%?]"
)
# What may follow a name and a colon: a port, a count or a version.
_AFTER_COLON = re.compile(r"\d{0,5}|v?\d{1,3}(?:\.\d{1,3}){1,2}|latest|True|False")
# Settings whose values are two words with a colon, as XGBoost's objectives are.
_OBJECTIVE = re.compile(r"(?:binary|multi|reg|rank|count|survival):[a-z]+")
_PHRASE = re.compile(r"(?:[A-Za-z\d \t_./,=|%()\[\]{}<>+-]|\\[nrt]|:(?![^\s.,{%\\])|!(?!\S))*")
_PLACEHOLDER = re.compile(r"%[-\d.]{0,5}[sdfgeir]|{:?[\d.,<>]{0,6}[dfge%]?}|\\[nrt]")
_KNOWN = (HARMLESS_SETTINGS | COMMON_WORDS | TERMS) - ACCOUNTS
_LONGEST_LIST, _LONGEST_COUNT = 32, 12
_ROOTED = re.compile(r"(?:\.{1,2}|~|/[A-Za-z][a-z_*-]+\d?|/\*{3})/")
_URL = re.compile(r"((?:jdbc:)?[a-z][a-z0-9+]{1,15}://)(.*)", re.DOTALL)
_HOST = re.compile(r"([\w.-]*|\[[\da-f:]+]|\*\*\*)(:\d{1,5})?")
# In these, what follows the host is a file's path. Elsewhere it may be a key, as in a webhook.
_STORAGE = re.compile(r"(?:s3[an]?|gs|hdfs|file|dbfs|abfss?|wasbs?|oss)://")
_SECRET = re.compile(r"pass(?!es|thr|age)|pwd|secret|credential|(?<![a-z])(?:creds?|auth)(?![a-z])")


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
    """Or a large one that is round in binary, as sizes are and secrets are not."""
    if text.isascii() and text.isdecimal() and len(text) <= len(str(2**64)):
        number = int(text)
        if number % 1024 == 0 or (number + 1).bit_count() == 1:
            return True
    return bool(_QUANTITY.fullmatch(text))


def is_phrase(text: str) -> bool:
    """Whether it is made of the field's own words, as `max_length` and `train/loss` are."""
    if len(text) > _LONGEST_VALUE or not _PHRASE.fullmatch(text):
        return False
    pieces = _PIECE.findall(_PLACEHOLDER.sub(" ", text))
    if any(piece.lower() in ACCOUNTS or names_credential(piece) for piece in pieces[:-1]):
        return False
    if not all(is_term(piece) or is_wordlike(piece) for piece in pieces):
        return False
    words = [word for piece in pieces for word in _words_in(piece)]
    known = sum(map(is_term, words))
    # An initial or a small number says nothing either way.
    short = sum(len(word) <= 2 and not is_term(word) for word in words)
    others = [word for word in words if len(word) > 2 and not is_term(word)]
    if not words:
        return len(set(text)) <= _ABBREVIATION  # a ruler, or a format
    if not others:
        return known > 0 and short <= known + 1
    # A long name may have a word that we lack. In a sentence or a list, that may be a password.
    one_name = re.fullmatch(r"[A-Za-z][\w.]*", text) and is_words(text)
    return bool(one_name) and known >= 2 * len(others) and all(map(str.isalpha, others))


def _words_in(piece: str) -> list[str]:
    return [piece] if is_term(piece) else _RUN.findall(piece) or [piece]


def is_term(word: str) -> bool:
    word = word.lower()
    return word in _KNOWN or word.removesuffix("s") in _KNOWN


def is_place(text: str) -> bool:
    """Such as an address, a device, or a backend for each device."""
    return bool(_PLACE.fullmatch(text))


def is_switch(text: str) -> bool:
    return text.lower() in ("true", "false")


def is_file(text: str) -> bool:
    stem, _, ending = text.rpartition(".")
    return bool(stem) and ending.lower() in FILE_ENDINGS


def names_credential(name: str) -> bool:
    return bool(_SECRET.search(name.lower())) or _last_word(name) in CREDENTIALS


def is_harmless(name: str) -> bool:
    # An id is as harmless as what it is the id of.
    word = _last_word(re.sub(r"(?i)[-_.]ids?$", "", name))
    known = not HARMLESS_SETTINGS.isdisjoint((word, word.removesuffix("s")))
    known |= word == "env" and word != _last_word(name)  # a simulator's, and no variable
    return known and not names_credential(name)


def _last_word(name: str) -> str:
    words = [run for run in _RUN.findall(name) if not run[0].isdigit()]
    return words[-1].lower() if words else ""


def mask_value(name: str, value: str) -> str:
    """What is kept of the value of a flag or a variable. Without one, `name` is empty."""
    if is_switch(value):
        return value
    if not value or names_credential(name) or len(value) > 20 * _LONGEST_VALUE:
        return value and MASK
    if value.isdecimal() and len(value) <= _LONGEST_COUNT and is_harmless(name):
        return value
    if is_small_number(value) or value.lower() in COMMON_WORDS or is_place(value):
        return value
    if url := _URL.fullmatch(value):
        return mask_url(*url.groups())
    if is_phrase(value) or (_last_word(name) == "objective" and _OBJECTIVE.fullmatch(value)):
        return value
    if "," in value:
        return value if _is_harmless_list(name, value) else MASK
    return mask_path(value) if _ROOTED.match(value) or is_file(value) or is_harmless(name) else MASK


def _is_harmless_list(name: str, value: str) -> bool:
    """All of a list is kept or none, since the commas may be a password's own."""
    items = [item.strip() for item in value.strip("[]()").split(",")]
    for item in items:
        key, equals, given = item.rpartition("=")
        if given.lower() in ACCOUNTS or names_credential(given) or not is_name(key):
            return False
        if mask_value(key if equals else name, given) != given:
            return False
    return len(items) <= _LONGEST_LIST


def mask_path(path: str) -> str:
    """Each part that is a plain name. Of text that is more than a path, only a file at its end."""
    parts = path.split("/")
    if len(path) > _LONGEST_VALUE or re.search(r"[\s@?&;#]|:.*/", path):
        ends_in_file = len(parts) > 1 and is_file(parts[-1]) and is_name(parts[-1])
        return f"{MASK}/{parts[-1]}" if ends_in_file and len(parts[-1]) < 100 else MASK
    masked = "/".join(part if _is_plain_part(part) else _ending(part) for part in parts)
    return masked if len(masked) <= _LONGEST_VALUE else MASK


def _is_plain_part(part: str) -> bool:
    if part == "~" or is_name(part):
        return True
    if part.count("*") == 1:  # a pattern of files
        return is_file(part) and is_name(part.replace("*", ""))
    name, colon, rest = part.partition(":")
    if name.lower() in ACCOUNTS or names_credential(name):
        return False
    return bool(colon and is_name(name) and _AFTER_COLON.fullmatch(rest))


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
