"""Turns on Spark's event log, where that cannot disturb the user's own settings."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

# Spark reads this as true. If the log shows another spelling, the user's code turned logging on.
OUR_TRUE = "tRue"

# Settings mix key by key, and in cluster mode ours would reach a driver that lacks the folder.
_HANDS_OFF = re.compile(
    r"spark\.eventLog\.(?:enabled|dir)|(?:deploy-mode|deployMode|DEPLOY_MODE)(?!\W{1,6}client\b)"
    r"|yarn-cluster"
)
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_SETTINGS_SUFFIXES = (
    ".py",
    ".sh",
    ".conf",
    ".properties",
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".scala",
)
# These bound the delay before the job starts.
_MOST_FILES, _MOST_BYTES = 200, 256 << 10
# Spark fails to start if it cannot write its log.
_FREE_BYTES = 1 << 30


def prepare_event_log(command: list[str], environment: dict[str, str]) -> str | None:
    """If this job could be Spark's, and has no log of its own, add ours to the environment.

    The raw log holds Spark's settings, so it goes to a private folder and not to the run's.
    """
    home = _spark_home(command, environment)
    if not home or _HANDS_OFF.search("\n".join(_settings(command, environment, home))):
        return None
    if shutil.disk_usage(tempfile.gettempdir()).free < _FREE_BYTES:
        return None
    folder = Path(tempfile.mkdtemp(prefix="mlprobe-spark-"))
    ours = f"-Dspark.eventLog.enabled={OUR_TRUE} -Dspark.eventLog.dir={folder.as_uri()}"
    environment["SPARK_SUBMIT_OPTS"] = f"{ours} {environment.get('SPARK_SUBMIT_OPTS', '')}".strip()
    return str(folder)


def _spark_home(command: list[str], environment: dict[str, str]) -> Path | None:
    if home := environment.get("SPARK_HOME"):
        return Path(home)
    search = environment.get("PATH", os.defpath)
    programs = filter(
        None, (shutil.which(word, path=search) for word in command[:8] if len(word) < 4096)
    )
    beside = os.pathsep.join([*map(os.path.dirname, programs), search])
    submit = shutil.which("spark-submit", path=beside)
    if not submit:
        return None
    prefix = Path(submit).resolve().parent.parent
    return next(prefix.glob("lib*/python*/*-packages/pyspark"), prefix)


def _settings(command: list[str], environment: dict[str, str], home: Path) -> Iterator[str]:
    """Every place that we can see where the job might set the event log or the deploy mode."""
    yield " ".join(command)
    yield from (f"{name}={value}" for name, value in environment.items())
    conf = Path(environment.get("SPARK_CONF_DIR") or home / "conf")
    words = [word for argument in command for word in re.split(r"[\s=,;'\"]+", argument) if word]
    named = [
        Path(word)
        for word in [*words[:_MOST_FILES], shutil.which(command[0]) or ""]
        if os.path.isfile(word)
    ]
    files = [conf / "spark-defaults.conf", conf / "spark-env.sh", *named]  # it grows as we read
    for path in islice(files, _MOST_FILES):
        with contextlib.suppress(OSError):
            if not path.is_file():
                continue
            with path.open(errors="replace") as file:
                text = _COMMENT.sub("", file.read(_MOST_BYTES))
            yield text
            if path.suffix in _SETTINGS_SUFFIXES:  # it may import or load a neighbour
                mentioned = set(re.findall(r"[\w-]+", text))
                files += (
                    neighbour
                    for neighbour in islice(path.parent.iterdir(), 10 * _MOST_FILES)
                    if neighbour.stem in mentioned
                    and neighbour.suffix in _SETTINGS_SUFFIXES
                    and neighbour not in files
                )
