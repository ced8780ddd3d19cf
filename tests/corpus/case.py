"""The cases in cases/*.toml, and what was recorded of each."""

import fnmatch
import json
import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import mlprobe
from mlprobe.recording.chunks import ChunkFile

HERE = Path(__file__).parent
RECORDINGS = HERE / "recordings"
# Each axis of the table of costs, with the key of the summary that is a cut along it.
CUTS = {"activity": "activities", "resource": "resources", "cause": "causes"}
CLOCK_FILE = "clock.jsonl"


@dataclass
class Case:
    name: str
    job: str  # a shell command, run among the files of the folders that record.py lists
    why: str  # where the answer comes from
    answer: dict  # by aspect
    lab: str | None = None  # the options of `mlprobe lab`. Without them, it is `mlprobe run`
    env: dict = field(default_factory=dict)
    beside: str | None = None  # a function of beside.py, which runs outside the recording
    prepare: str | None = None  # a command run before the job, with the network and unrecorded
    status: int = 0
    kept: bool = False  # made by the first release, and never recorded again

    @property
    def folder(self):
        return RECORDINGS / self.name

    @cached_property
    def clock(self):
        """What the job's processes noted with tests/jobs/own_clock.py."""
        path = self.folder / CLOCK_FILE
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    @cached_property
    def has_step_counter(self):
        """Whether the release that recorded it counted steps."""
        paths = self.folder.glob("*.mlprobe")
        return any("loop_samples" in ChunkFile(path).header.tables for path in paths)

    @cached_property
    def _loaded(self):
        """Only the small tables are kept, since every case stays in memory."""
        profile = mlprobe.load(self.folder)
        costs = profile.tables["costs"]
        cuts = {axis: costs.groupby(axis).share.sum().to_dict() for axis in CUTS}
        return profile.summary, cuts, costs.seconds.sum()

    @property
    def summary(self):
        return self._loaded[0]

    @property
    def cuts(self):
        """The shares of the table of costs, by each of its axes."""
        return self._loaded[1]

    @property
    def costs_s(self):
        return self._loaded[2]


def _read_cases():
    cases = {}
    for path in sorted((HERE / "cases").glob("*.toml")):
        for name, table in tomllib.loads(path.read_text()).items():
            assert name not in cases, f"there are two cases named {name}"
            cases[name] = Case(name, **table)
    return cases


CASES = _read_cases()


def matching(patterns):
    """The cases with these names, which may hold wildcards."""
    chosen = {}
    for pattern in patterns:
        if not (names := fnmatch.filter(CASES, pattern)):
            raise SystemExit(f"No case is named {pattern}. They are in {HERE / 'cases'}.")
        chosen |= {name: CASES[name] for name in names}
    return list(chosen.values())
