"""What a detector is given, and what it gives back."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

import pandas as pd

from mlprobe.analyzers import platforms
from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.causes import Causes, totals
from mlprobe.analyzers.judge.critical_path import Path
from mlprobe.analyzers.judge.judgement import Judgement
from mlprobe.analyzers.judge.memory import Host
from mlprobe.analyzers.judge.prediction import Change
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.rules import Period
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.summary import LastStack
from mlprobe.analyzers.vocabulary import Activity, Section, place_of

# Any healthy job has a little of everything: some loading, some pickling, some waiting on a link.
NOTICEABLE = 0.1
# A full machine queues, and a driver works between rounds, for about that long. So these need more.
PLAIN = 0.2
MODEL = (Section.FORWARD, Section.BACKWARD, Section.OPTIMIZER)
Wanted = Callable[[Stack], object]


@dataclass(frozen=True)
class Finding:
    share: float  # of training time
    message: str
    fix: str
    node: str | None = None
    saved: float | None = None  # the share of training that the fix's first step should save
    # The kinds whose cost this one accounts for, and whose fixes would then mislead.
    explains: tuple[str, ...] = ()
    # Changes to the software, for the table of what-ifs: each with its label and what it saves.
    what_ifs: dict[Change, tuple[str, float]] = field(default_factory=dict)
    fatal: bool = False  # it kills a process, and so comes before all that only cost time
    stacks: list[LastStack] = field(default_factory=list)


@dataclass(frozen=True)
class Evidence:
    attribution: Attribution
    judgement: Judgement
    lines: pd.DataFrame
    memory: dict[str, Host]

    @property
    def run(self) -> Run:
        return self.attribution.run

    @property
    def causes(self) -> Causes:
        return self.attribution.causes

    @property
    def path(self) -> Path:
        return self.judgement.model.whole

    def saves(self, change: str, factor: float | None = None) -> float:
        return 1 - self.judgement.model.length(Change(change, factor))

    @cached_property
    def stacks(self) -> list[tuple[Stack, float]]:
        """The workers' stacks, each with its share of their time."""
        seconds: dict[int, tuple[Stack, float]] = {}
        for process in self.run.counted:
            for stack, time_s in self.run.stack_seconds(process):
                seconds[id(stack)] = stack, seconds.get(id(stack), (stack, 0))[1] + time_s
        total_s = max(self.attribution.seconds.total(), 1e-9)
        return [(stack, time_s / total_s) for stack, time_s in seconds.values()]

    def share_in(self, wanted: Wanted) -> float:
        return sum(share for stack, share in self.stacks if wanted(stack))

    def section(self, section: Section) -> float:
        return self.share_in(lambda stack: stack.section is section)

    def dearest_line(self, wanted: Wanted) -> tuple[Frame | None, float]:
        """The user's innermost line that has most of these stacks' time."""
        shares: Counter[Frame] = Counter()
        for stack, share in self.stacks:
            if stack.site and wanted(stack):
                shares.update({stack.site[-1]: share})
        return next(iter(shares.most_common(1)), (None, 0.0))

    def _calls(self, wanted: Wanted) -> Counter[tuple[Frame, ...]]:
        """The time under each chain of libraries' functions that these stacks' own lines call."""
        chains: Counter[tuple[Frame, ...]] = Counter()
        for stack, share in self.stacks:
            if stack.site and wanted(stack):
                called = takewhile(lambda frame: not frame.users, reversed(stack.frames))
                chain = tuple(frame._replace(line=0, source="") for frame in called)[::-1]
                chains.update({chain[:depth]: share for depth in range(len(chain) + 1)})
        return chains

    def callee(self, wanted: Wanted) -> Frame | None:
        """The library's function that these stacks' own lines call most."""
        calls = (chain[0] for chain, _ in self._calls(wanted).most_common() if len(chain) == 1)
        return next(calls, None)

    def deepest_call(self, place: str) -> str | None:
        """The innermost public function of a library that has most of this line's time."""
        chains = self._calls(lambda stack: stack.site[-1].place == place)
        most = (chain for chain, share in chains.items() if 2 * share > chains[()])
        names = (
            f"{frame.module.partition('._')[0]}.{frame.function}"
            for frame in reversed(max(most, key=len, default=()))
            if frame.function[:1].isalpha()
        )
        return next(names, None)

    def at(self, wanted: Wanted) -> str:
        """A phrase that begins with a space, or nothing."""
        line, _ = self.dearest_line(wanted)
        return f" at {line.place}" if line else ""

    def hottest_line(self, activity: Activity) -> str:
        """Among processes of any role. A phrase that begins with a comma, or nothing."""
        for line in self.lines[self.lines.activity == activity].head(1).to_dict("records"):
            return f", most of all at {place_of(line['file'], line['line'], line['function'])}"
        return ""

    def heaviest(self, **fields: object) -> Process | None:
        """The process that most of these causes are charged to."""
        seconds = totals(self.causes.where(lambda c: bool(c.process), **fields), "process")
        return max(seconds, key=seconds.__getitem__, default=None)

    def spare_cores(self, worker: Process) -> float:
        """Those that nothing used, for each worker on the same machine."""
        run = self.run
        node = next(node for node in run.nodes if worker in node.lives)
        beside = [p for other in run.nodes if other.host == node.host for p in other.processes]
        spare = node.header.cores - run.rate(node.machine.cpu)
        for limit in filter(None, (node.machine.quota_cores, worker.holdings.cores)):
            spare = min(spare, limit - sum(run.rate(process.cpu) for process in node.processes))
        return max(spare, 0) / max(sum(process in run.ranks for process in beside), 1)

    @cached_property
    def _modules(self) -> set[str]:
        stacks = {id(s): s for p in self.run.processes for s in p.code.stacks.values()}.values()
        at_work = (stack for stack in stacks if stack.period is not Period.STARTUP)
        libraries = (process.holdings.libraries for process in self.run.counted)
        return {frame.module for stack in at_work for frame in stack.frames}.union(*libraries)

    def fix(self, remedy: str, plainly: str, **values: object) -> str:
        """In the terms of the job's own platform, if that has any for this remedy."""
        return (platforms.fix_for(remedy, self._modules) or plainly).format(**values)
