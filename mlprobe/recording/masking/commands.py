"""What is kept of a command line."""

import functools
import re
from collections.abc import Iterator, Sequence

from mlprobe.errors import printable
from mlprobe.recording.masking.shapes import (
    MASK,
    is_file,
    is_harmless,
    is_name,
    is_small_number,
    is_switch,
    mask_path,
    mask_value,
    names_credential,
)

MORE = "..."
# A JVM's main class can follow a hundred options. A list of files is recognised by its first few.
_MOST_KEPT, _MOST_IN_A_ROW = 128, 12
MOST_READ = 4 * _MOST_KEPT
_LONGEST_ARGUMENT = 4096

_LONG_FLAG = re.compile(r"--(?:[A-Za-z][\w.-]*)?")
# `-pVALUE` is how database clients take a password.
_JVM_SWITCH = re.compile(r"-XX:[-+]\w{1,50}|-X(?:mx|ms|mn|ss)\d{1,6}\w?")
_SHORT_FLAG = re.compile(r"-p?|-[A-Za-oq-z][A-Za-z]{0,2}|-[Ojn]\d{1,3}")
_ASSIGNMENT = re.compile(r"((?:--?|\+{1,2}|-XX:)?[A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_JAVA_CLASS = re.compile(r"(?:[a-z]\w*\.){2,}[A-Z][a-z]\w+")
_PYTHON = re.compile(r"python(?:\d(?:\.\d{1,2})?)?")
_SUBCOMMAND = re.compile(r"[a-z]+(?:[-_][a-z]+)*")
# Their first argument is data.
_WITHOUT_SUBCOMMANDS = re.compile(r"(?:^|/)(?:echo|printf|yes|grep|expect)$")
# multiprocessing and joblib start their helpers with `python -c "from MODULE import main; ..."`.
_IMPORT = re.compile(r"from ([\w.]+) import (\w+)")
_TAKES_CODE = re.compile(r"-[A-Za-z]{0,2}c")


def mask_command(command: Sequence[str]) -> list[str]:
    return list(_masked(tuple(command[: MOST_READ + 1])))


@functools.lru_cache(maxsize=256)  # a fork has its parent's command
def _masked(command: tuple[str, ...]) -> tuple[str, ...]:
    kept: list[str] = []
    for argument in _abridged(command):
        if len(kept) == _MOST_KEPT:
            return (*kept, MORE)
        if len(argument) > _LONGEST_ARGUMENT:
            argument = argument[:_LONGEST_ARGUMENT] + " "  # and so it fits no shape
        kept.append(_mask_argument(printable(argument), kept))
    return tuple(kept)


def _abridged(command: tuple[str, ...]) -> Iterator[str]:
    in_a_row = 0
    for argument in command[:MOST_READ]:
        in_a_row = 0 if _is_flag(argument) else in_a_row + 1
        if in_a_row <= _MOST_IN_A_ROW + 1:
            yield argument if in_a_row <= _MOST_IN_A_ROW else MORE
    if len(command) > MOST_READ and in_a_row <= _MOST_IN_A_ROW:
        yield MORE


def _is_flag(argument: str) -> bool:
    return argument.startswith("-")


def _mask_argument(argument: str, before: list[str]) -> str:
    """`before` is already masked, so that a second pass sees what the first one saw."""
    if not before:  # a process that has set its title has its words here
        program, space, _ = argument.partition(" ")
        return mask_path(program) + (space and f" {MASK}")
    if argument == MORE or re.fullmatch(r"-.?\*{3}", argument):
        return argument
    previous = before[-1]
    flag = previous if _is_flag(previous) and "=" not in previous else ""
    # As in `--token X`, and in `config set password X`.
    announced = _announces_credential(previous) and not is_switch(argument)
    if announced and not _is_flag_name(argument.partition("=")[0]):
        return "-" + MASK if _is_flag(argument) else MASK
    if _TAKES_CODE.fullmatch(flag) and (found := _IMPORT.match(argument)):
        return f"{found[0]}; {MASK}" if all(map(is_name, found.groups())) else MASK
    if _TAKES_CODE.fullmatch(flag) and re.search(r"[\s(]|\\[nt]", argument):
        return MASK
    if (setting := _ASSIGNMENT.fullmatch(argument)) and _is_setting(setting[1]):
        return _mask_setting(*setting.groups())
    if _PYTHON.fullmatch(argument) or (_JAVA_CLASS.fullmatch(argument) and is_name(argument)):
        return argument
    if _is_flag(argument) and not is_small_number(argument):
        return argument if _is_flag_name(argument) else _mask_flag(argument)
    if _takes_subcommand(before) and _SUBCOMMAND.fullmatch(argument) and is_name(argument):
        return argument
    return mask_value(flag, argument)


def _announces_credential(argument: str) -> bool:
    name = argument.removesuffix(":")
    named = is_name(name) and not is_file(name) and names_credential(name)
    return named or argument == "-p"


def _is_flag_name(argument: str) -> bool:
    if _SHORT_FLAG.fullmatch(argument) or _JVM_SWITCH.fullmatch(argument):
        return True
    # Go, Java and MPI spell long flags with one dash.
    one_dash = re.match(r"-[^p]", argument) and is_harmless(argument)
    spelled_out = _LONG_FLAG.fullmatch(argument) or one_dash
    return bool(spelled_out) and is_name(argument)


def _mask_flag(argument: str) -> str:
    """One letter with its value attached."""
    return argument[: 2 if argument[1].isalpha() or argument[1] == "-" else 1] + MASK


def _is_setting(name: str) -> bool:
    attached_password = name.startswith("-p") and not is_harmless(name)
    return is_name(name.removeprefix("-XX:").lstrip("+")) and not attached_password


def _mask_setting(name: str, value: str) -> str:
    inner = _ASSIGNMENT.fullmatch(value)  # as in `--conf=spark.master=yarn`
    if inner and name.startswith("--") and is_harmless(name) and is_name(inner[1]):
        return f"{name}={inner[1]}={mask_value(*inner.groups())}"
    return f"{name}={mask_value(name, value)}"


def _takes_subcommand(before: list[str]) -> bool:
    """Straight after the program, its script or its module."""
    previous = before[-1]
    is_program = len(before) == 1 or previous.endswith(".py") or before[-2] == "-m"
    name = previous.rpartition("/")[2].removesuffix(".py").removesuffix(".sh")
    return is_program and not _WITHOUT_SUBCOMMANDS.search(name) and not names_credential(name)
