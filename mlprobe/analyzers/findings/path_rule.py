"""The first shape of finding: time under a call path, written as a row of data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mlprobe.analyzers.costs.table import Cost, Costs, Wanted
from mlprobe.analyzers.findings.evidence import Evidence, places
from mlprobe.analyzers.findings.finding import Advice, Finding
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Resource
from mlprobe.units import percent

# From the seconds that a rule matched, and the user's line for them.
Option = Callable[[Costs, Frame | None, Evidence], Advice | None]


@dataclass(frozen=True)
class Fix:
    """A remedy, and the part that it saves of the seconds that it is for."""

    remedy: str
    saves: float | None = None
    only: Wanted | None = None  # if it is for some of the rule's seconds, which

    def __call__(self, found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
        if self.only:
            found = found.where(self.only)
            line = line if found.where(lambda cost: _is_under(cost, line)) else found.line
        if not found:
            return None
        return evidence.advise(self.remedy, self.saves and self.saves * found.share, line)


@dataclass(frozen=True)
class PathRule:
    kind: str
    matches: Wanted
    least: float  # the share of training from which it matters
    # A template, with `share`, `process`, the `at` and `place` of the line, and any `details`.
    message: str
    options: tuple[Option, ...]
    # Gives each row's line, if the rule judges every line by itself.
    for_each: Callable[[Evidence, Cost], Frame | None] | None = None
    # What else must be so, of the matched seconds or of the job.
    holds: Callable[[Costs, Evidence], object] | None = None
    # The share that another sensor measured, where no stack marks these seconds.
    measured: Callable[[Costs, Evidence], float] | None = None
    details: Callable[[Costs, Evidence], dict[str, object]] | None = None

    def __call__(self, unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
        matched = unclaimed.where(self.matches)
        if evidence.job.on_gpu:
            matched = matched.where(lambda cost: _holds_up_gpu(cost, evidence))
        if self.measured and matched.share >= self.least:
            matched = matched.at_most(self.measured(matched, evidence))
        if matched.share < self.least:
            return
        lines: list[Frame | None] = [matched.line]
        if line_of := self.for_each:
            shares = matched.by(lambda cost: line_of(evidence, cost))
            lines = [line for line, share in shares.most_common() if share >= self.least]
        for line in lines:
            found = self._at(line, matched, evidence)
            if not self.holds or self.holds(found, evidence):
                yield self._finding(found, line, evidence)

    def _at(self, line: Frame | None, costs: Costs, evidence: Evidence) -> Costs:
        line_of = self.for_each
        return costs.where(lambda cost: line_of(evidence, cost) == line) if line_of else costs

    def _finding(self, found: Costs, line: Frame | None, evidence: Evidence) -> Finding:
        process = found.process
        values = places(line) | {
            "share": percent(found.share),
            "process": process.name if process else "the job",
        }
        if self.details:
            values |= self.details(found, evidence)
        message = self.message.format(**values)
        # The screen may also show the whole of this time, as a line, a section or an activity.
        if not self.measured and not evidence.job.on_gpu:
            whole = self._at(line, evidence.costs.where(self.matches), evidence)
            if percent(whole.share) != percent(found.share):
                message += " The rest of it counts under other findings."
        return Finding(
            found,
            message,
            [option(found, line, evidence) for option in self.options],
            process.node if process else None,
            line.place if line and line.place in message else None,
        )


def _is_under(cost: Cost, line: Frame | None) -> bool:
    return line in cost.own.stack.frames or line in cost.end.stack.frames


def _holds_up_gpu(cost: Cost, evidence: Evidence) -> bool:
    """What the host does costs nothing while its GPU has work, and an unknown amount if that was
    not seen."""
    if evidence.run.trace:  # it knows that the GPU waited for input, though not what input needed
        return cost.bottleneck not in (Bottleneck.GPU, Bottleneck.UNKNOWN)
    # A wait for a collective shows at whichever line next waits for the GPU.
    if cost.bottleneck is Bottleneck.NETWORK and cost.own.activity is Activity.PARAMETER_EXCHANGE:
        return cost.own.stack.label.kind is FrameKind.CALL
    return cost.bottleneck is not Bottleneck.GPU and cost.end.resource is not Resource.UNKNOWN
