"""What is kept of the name of a file of code, which may be any text that `compile` was given."""

import functools
import hashlib
import os
import re

from mlprobe.recording.masking.labels import mask_credentials
from mlprobe.recording.masking.shapes import MASK, is_phrase, is_words

# From here on a path is a library's own, and analysis goes by it.
_LIBRARY = re.compile(
    r"/(?:site|dist)-packages/|/lib(?:64)?/python3|\.(?:zip|egg)/"
    r"|/torchinductor_|/__autograph_generated_"
)
# Names that Java, Python and notebooks make up.
_GENERATED = re.compile(r"jvm:.*|<frozen [\w.]+>|<ipython-input-\d+-[\da-f]{12}>|<command-\d+>")
_PART = re.compile(r"[^\s/<>]+")
_PLAIN = re.compile(r"(?:[\w.,+()\[\]~'-]|\\x[\da-f]{2})*(?::\d{1,5})?")
_MASKED = re.compile(r"\*{3}[\da-f]{0,4}(?:\.py)?")
# Advice points at a file by its name, so a name is kept unless it is as long as a key.
_SHORTEST_KEY = 16


@functools.lru_cache(maxsize=4096)
def mask_file(file: str) -> str:
    if _GENERATED.fullmatch(file):
        return file
    library = _LIBRARY.search(file)
    own, rest = (file[: library.start()], file[library.start() :]) if library else (file, "")
    if "://" in own:
        return _stand_in(own) + rest
    return _PART.sub(_mask_part, mask_credentials(own) if ": " in own else own) + rest


def mask_module(module: str, masked_file: str) -> str:
    """A module is named after its file, so it keeps what that kept."""
    parts = module.split(".")
    return ".".join(part if part == "__main__" or part in masked_file else MASK for part in parts)


def _mask_part(found: re.Match[str]) -> str:
    part = found[0]
    short_name = part.endswith(".py") and len(part.removesuffix(".py")) < _SHORTEST_KEY
    plain = _PLAIN.fullmatch(part) and (short_name or is_words(part))
    return part if plain or _MASKED.fullmatch(part) or is_phrase(part) else _stand_in(part)


def _stand_in(text: str) -> str:
    """Four digits of a hash keep two files apart, and are too few to give the text away."""
    digits = hashlib.sha256(os.fsencode(text)).hexdigest()[:4]
    return MASK + digits + (".py" if text.endswith(".py") else "")
