"""Adds a listener to Spark's driver, which logs its events for us and leaves Spark's own log be.

Spark does not start if it cannot load a listener, and a job can change its user, mounts and limits
after we have started it. So this only offers ours. The script in spark_hook decides, inside the
job and at the moment when Spark starts. A job that cannot see that file gets no log and no error.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from mlprobe.agents.sensors.jvm import scratch

KIND = "spark"

# A job may add to its listeners, and in cluster mode ours would reach a driver that lacks it.
_HANDS_OFF = re.compile(
    r"spark\.extraListeners|(?:deploy-mode|deployMode|DEPLOY_MODE)(?!\W{1,6}client\b)"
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
_HOOKS = Path(__file__).resolve().with_name("spark_hook")
_OFFER, _REFUSAL = "MLPROBE_SPARK_LOG", "MLPROBE_SPARK_REFUSAL"
_OWN_SETTINGS = "the job sets its own spark.extraListeners or may run in cluster mode"
_REFUSALS = {
    "agent": "Spark ran in a pid namespace of its own",
    "settings": _OWN_SETTINGS,
    "limits": "Spark ran under `ulimit -f`, or with -n or -u under 1024",
    "class": "Spark could not have loaded our listener",
    "space": f"neither {' nor '.join(scratch.PLACES)} has {scratch.FREE_BYTES >> 30} GiB free"
    " outside the job's temporary folder",
}


def prepare_event_log(command: list[str], environment: dict[str, str], agent: int) -> None:
    """If this job could be Spark's, and has no listener, offer ours in the environment."""
    home = _spark_home(command, environment)
    if not home or _has_own_bash_env(environment):
        return
    if _HANDS_OFF.search("\n".join(_settings(command, environment, home))):
        return
    offer = [scratch.prefix(KIND, agent), str(scratch.FREE_BYTES >> 10), *scratch.PLACES]
    # Bash expands this, and says nothing of a file that is missing. The file is named for the end
    # of the script's name, so only spark-class finds one. Another user, who might be refused it
    # aloud, gets a digit after "root" and so finds none.
    for_us = f"/proc/self/root${{EUID:0:EUID!={os.geteuid()}}}"
    hooks = re.sub(r'[$`"\\]', r"\\\g<0>", str(_HOOKS))
    environment["BASH_ENV"] = f"{for_us}{hooks}/for-${{0: -{len('spark-class')}}}.sh"
    environment[_OFFER] = " ".join(offer)


def why_no_log(environment: dict[str, str], user: int) -> str:
    """Why ours was not added, from the environment and user of a driver that runs without it."""
    if user != os.geteuid():
        return "Spark ran as another user"
    if _has_own_bash_env(environment):
        return "the job sets BASH_ENV, which we would need"
    if _OFFER not in environment:
        return f"{_OWN_SETTINGS}, or was not started with our hook"
    unseen = "Spark was not started by spark-submit, or could not see mlprobe's files"
    return _REFUSALS.get(environment.get(_REFUSAL, ""), unseen)


def _has_own_bash_env(environment: dict[str, str]) -> bool:
    return bool(theirs := environment.get("BASH_ENV")) and f"/{_HOOKS.name}/" not in str(theirs)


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
    """Every place that we can see where the job might set its listeners or the deploy mode."""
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
