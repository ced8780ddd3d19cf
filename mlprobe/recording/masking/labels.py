"""What is kept of other text: messages, names of threads, stages and modules, settings, job ids."""

import functools
import hashlib
import os
import re

from mlprobe.recording.masking.shapes import (
    MASK,
    is_name,
    is_place,
    is_term,
    is_words,
    mask_path,
    mask_url,
    names_credential,
)
from mlprobe.recording.masking.vocabulary import ACCOUNTS

_LONGEST_MESSAGE = 1000
_URL = re.compile(r"\b([a-z][a-z0-9+]{1,15}://)(\S*[^\s.,)'\"`])")
_LOGIN = re.compile(r"[^\s:/]+:(?!//)\S+@")
# A name, and what comes between it and its value.
_SETTING = re.compile(
    r"""(?<![\w.-])(?:([\w.-]+)["']?(?:=|:(?!:))|(--[\w-]+) (?!--))(?=\S)"""
    r"""|(?<![\w.-])([\w.-]+)["']?(?:: | = | is (?=\S+$))(?:Bearer |Basic )?(?=\S)"""
)
_ALWAYS_SECRET = re.compile(
    rf"(?i)(\bBearer |\bsshpass -p ?|(?<![\w/.-])(?:{'|'.join(sorted(ACCOUNTS))}):(?!:))\S+"
)
# A word and a number, which is how most people make a password.
_CHOSEN = re.compile(r"(?<=\w:)([A-Za-z]{4,})[_.-]?\d{2,}\S*")
# Shorter stretches are left alone, so that a message's paths and abbreviations survive.
_LONG_STRETCH = re.compile(r"[^\s/]{12,}")
_SYMBOL = re.compile(r"[!#$%&*?^~;]")
# Spark names a stage after its call site, unless the user or a vendor gives it the query's text.
_CALL_SITE = re.compile(r"([\w$<>]+) at (\S+):(\d{1,6})")
_VERSION = re.compile(r"\d{1,2}\.\d{1,3}\.\d{1,3}[a-z\d.]{0,12}(?:\+[a-z][a-z\d.]{1,20})?")
_NUMBERED_JOB = re.compile(r"\d{1,10}(?:[._]r?\d{1,10}){0,3}|#[\da-f]{16}")


@functools.lru_cache(maxsize=4096)
def mask_message(text: str) -> str:
    """Our own sentences, which may quote another program's, and the names of threads."""
    text = mask_credentials(text[: 4 * _LONGEST_MESSAGE])
    text = _LONG_STRETCH.sub(lambda found: found[0] if _is_plain(found[0]) else MASK, text)
    return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE].rpartition(" ")[0]


def mask_credentials(text: str) -> str:
    """Only what its place shows to be one: in a URL, in a login, or behind a name that says so."""
    text = _URL.sub(lambda url: mask_url(*url.groups()), text)
    text = _LOGIN.sub(f"{MASK}@", text)
    text = _ALWAYS_SECRET.sub(rf"\1{MASK}", text)
    text = _CHOSEN.sub(lambda found: found[0] if is_term(found[1]) else MASK, text)
    for found in reversed(list(_SETTING.finditer(text))):
        if names_credential(found[1] or found[2] or found[3]):
            text = text[: found.end()] + re.sub(r"\S+", MASK, text[found.end() :], count=1)
    return text


def _is_plain(stretch: str) -> bool:
    return is_words(stretch) and len(_SYMBOL.findall(stretch.replace(MASK, ""))) <= 1


def mask_stage_name(name: str) -> str:
    site = _CALL_SITE.fullmatch(name)
    if not site or not is_name(re.sub(r"[$<>]", ".", site[1])):
        return name and MASK
    bracketed = re.fullmatch(r"<(.*)>", site[2])  # as in <console> and <stdin>
    file = f"<{mask_path(bracketed[1])}>" if bracketed else mask_path(site[2])
    return f"{site[1]} at {file}:{site[3]}"


def mask_action(action: str) -> str:
    return action if is_name(action) else ""


def mask_place(place: str) -> str:
    """A file and a line, as in a stage's name."""
    return mask_stage_name(f"call at {place}").partition(" at ")[2]


def mask_operators(operators: list[str]) -> list[str]:
    return [name for name in operators if all(map(is_name, name.split(" ")))]


def mask_input_name(name: str) -> str:
    return name if mask_path(name) == name else ""


def mask_module_name(name: str) -> str:
    """Most of its parts are attributes, but a `ModuleDict` takes any text as a key."""
    return ".".join(part if is_name(part) else MASK for part in name.split("."))


def mask_setting(value: str) -> str:
    """A setting is JSON. Numbers and flags are kept, and of text only a name or a version."""
    text = value[1:-1]
    if not value.startswith('"') or is_name(text) or is_place(text) or _VERSION.fullmatch(text):
        return value
    return f'"{MASK}"'


def mask_job_id(job_id: str) -> str:
    """Users choose some ids. All that matters of those is whether two are the same."""
    if _NUMBERED_JOB.fullmatch(job_id):
        return job_id
    return "#" + hashlib.sha256(os.fsencode(job_id)).hexdigest()[:16]
