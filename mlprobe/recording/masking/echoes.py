"""What is kept of the words of a program that was given credentials, such as that of `--ssh`."""

import errno
import os
import re
from collections.abc import Sequence

from mlprobe.recording.masking.commands import mask_command
from mlprobe.recording.masking.labels import mask_message
from mlprobe.recording.masking.shapes import MASK, is_phrase

_WORD = re.compile(r"""[^\s=:@,;'"`]{4,}""")
# Letters with digits or symbols, outside any path, address or version.
_LIKE_A_PASSWORD = re.compile(r"(?=.*[A-Za-z])(?=.*[\d!$%^&])[^/.]{6,}")


def mask_echo(said: str, command: Sequence[str], hosts: Sequence[str]) -> str:
    """It may repeat its own arguments anywhere, or a password from its environment."""
    public = [*mask_command(command), *map(mask_message, hosts), *map(os.strerror, errno.errorcode)]
    shown = set(_WORD.findall(" ".join(public)))
    hidden = set(_WORD.findall(" ".join(command))) - shown
    for word in sorted(hidden, key=len, reverse=True):
        if not is_phrase(word):
            said = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", MASK, said)

    def mask_word(found: re.Match[str]) -> str:
        word = found[0].strip(".()[]")
        unknown = _LIKE_A_PASSWORD.fullmatch(word) and word not in shown and not is_phrase(word)
        return found[0].replace(word, MASK) if unknown else found[0]

    return "\n".join(_WORD.sub(mask_word, mask_message(line)) for line in said.split("\n"))
