"""Masks what looks like a credential before it is recorded."""

import re

MASK = "***"

# `token` must end its word, so that `--tokenizer` and `--max-tokens` stay readable.
_NAME = (
    r"(?:secret|passw(?:or)?d|passphrase|credential|authorization|signature"
    r"|(?:api|access|private|account|auth|license|wandb)[-_.]?key"
    r"|(?:token|(?<![a-z])(?:key|pass|pwd|auth|sig))(?![a-z]|[-_.]id))[\w.-]{0,64}"
)
_FLAG = re.compile(rf"--?[\w.-]{{0,64}}{_NAME}", re.IGNORECASE)
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_VALUE = rf"""(?:{_QUOTED}|(?:(?:Bearer|Basic) )?[^\s&;,'"]+)"""
_SHAPES = [
    re.compile(r"(://[^\s/:@]{0,256}:)[^\s/]+(?=@)"),
    re.compile(r"(\bBearer )[\w.~+/=-]+"),
    re.compile(
        r"()\b(?:(?:hf|ghp|gho|ghs|github_pat)_\w{20,}|(?:sk|xox[a-z]|glpat)-[\w-]{20,}"
        r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{10,}\.[\w.-]+)"
    ),
]
# Any of Spark's settings may be a credential, so only those known to be about speed are kept.
_SPARK_SETTING = (
    r"(?<![\w.])(?:-D)?spark\.(?!(?:master|serializer|(?:executor|driver|task|cores|default|memory"
    r"|shuffle|sql\.shuffle|ui)\.(?:memory|cores|cpus|instances|max|parallelism|partitions|fraction"
    r"|compress|enabled))\b)[\w.-]{1,256}"
)
_IN_ARGUMENT = [
    re.compile(rf"^((?:--conf=)?{_SPARK_SETTING}=).*", re.DOTALL),
    re.compile(rf"({_SPARK_SETTING}=){_VALUE}"),
    re.compile(rf"""({_NAME}["']?\s*[=:]\s*){_VALUE}""", re.IGNORECASE),
    re.compile(rf"(\s{_FLAG.pattern}\s+)(?!-){_VALUE}", re.IGNORECASE),  # inside `sh -c`
    *_SHAPES,
]
_IN_SOURCE = [
    re.compile(rf"""({_NAME}(?:["']?\]?\s*[=:]|["'],)\s*){_QUOTED}""", re.IGNORECASE),
    re.compile(rf"""({_SPARK_SETTING}["'][,:]\s*){_QUOTED}"""),
    *_SHAPES,
]


def mask_command(command: list[str]) -> list[str]:
    masked = []
    for previous, argument in zip(["", *command], command, strict=False):
        name, equals, _ = argument.partition("=")
        if _FLAG.fullmatch(previous) and not argument.startswith("--"):
            masked.append(MASK)
        elif equals and _FLAG.fullmatch(f"-{name}"):
            masked.append(f"{name}={MASK}")
        else:
            masked.append(_mask(argument, _IN_ARGUMENT))
    return masked


def mask_source(line: str) -> str:
    return _mask(line, _IN_SOURCE)


def _mask(text: str, patterns: list[re.Pattern[str]]) -> str:
    for pattern in patterns:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text
