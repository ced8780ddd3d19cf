"""What a rule may consult, beside the costs that are still unclaimed."""

import ast
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from mlprobe.analyzers import platforms
from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.finding import Advice
from mlprobe.analyzers.judge.critical_path import Path
from mlprobe.analyzers.judge.judgement import Judgement
from mlprobe.analyzers.judge.memory import Host
from mlprobe.analyzers.judge.prediction import Change
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.remedy import Job
from mlprobe.analyzers.platforms.rules import Period
from mlprobe.analyzers.reduce.model import Process, ProcessLifetime
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.vocabulary import MODEL, TEAM, Effect, Section

_EFFECTS = {
    Effect.NONE: "The model learns the same.",
    Effect.ROUNDING: "The model learns the same, but for rounding or random order.",
    Effect.CHANGES: "This can change what the model learns.",
}
_MODEL_CALL = re.compile(r"(?<![\w.])((?:self\.)?\w*(?:model|net|ddp)\w*)\(", re.IGNORECASE)


@dataclass(frozen=True)
class Evidence:
    costs: Costs  # all of them
    attribution: Attribution
    judgement: Judgement
    memory: dict[str, Host]

    @property
    def run(self) -> Run:
        return self.attribution.run

    @property
    def path(self) -> Path:
        return self.judgement.model.whole

    def saves(self, change: str, factor: float | None = None) -> float:
        return 1 - self.judgement.model.length(Change(change, factor))

    @cached_property
    def sections(self) -> dict[Section, float]:
        """The workers' own shares."""
        shares = self.costs.by(lambda cost: cost.own.stack.section)
        return {section: shares[section] for section in Section}

    @cached_property
    def job(self) -> Job:
        run = self.run
        stacks = {id(s): s for p in run.processes for s in p.code.stacks.values()}.values()
        at_work = (stack for stack in stacks if stack.period is not Period.STARTUP)
        frames = {id(frame): frame for stack in at_work for frame in stack.frames}.values()
        functions = frozenset(f"{frame.module}.{frame.function}" for frame in frames)
        return Job(
            functions.union(*(process.holdings.libraries for process in run.counted)),
            calls=frozenset(
                (caller.module, called.function.rpartition(".")[2])
                for stack in stacks
                if stack.section is Section.DATA
                for caller, called in pairwise(stack.frames)
            ),
            settings=_settings(run),
            on_gpu=any(process.holdings.gpu for process in run.counted),
        )

    @cached_property
    def _frames_of_model(self) -> set[Frame]:
        stacks = {id(cost.own.stack): cost.own.stack for cost, _ in self.costs}.values()
        return {f for stack in stacks if is_model(stack) for f in stack.frames if f.users}

    def line_beside_model(self, cost: Cost) -> Frame | None:
        """The loop's own line that this time is under, if that leads to no part of the model."""
        lines = (frame for frame in cost.own.stack.frames if frame.users)
        return next((line for line in lines if line not in self._frames_of_model), None)

    def spare_cores(self, worker: ProcessLifetime) -> float:
        """Those that nothing used, for each worker on the same machine."""
        run = self.run
        node = next(node for node in run.nodes if worker in node.lives)
        beside = [p for other in run.nodes if other.host == node.host for p in other.processes]
        spare = node.header.cores - run.rate(node.machine.cpu)
        allowed = worker.holdings.cores if isinstance(worker, Process) else 0
        for limit in filter(None, (node.machine.quota_cores, allowed)):
            spare = min(spare, limit - sum(run.rate(process.cpu) for process in node.processes))
        return max(spare, 0) / max(sum(process in run.ranks for process in beside), 1)

    def advise(
        self,
        remedy_id: str,
        saved: float | None = None,
        line: Frame | None = None,
        **values: object,
    ) -> Advice | None:
        """The remedy in the job's own terms, or `None` if the job cannot use it."""
        if not (remedy := platforms.remedy_for(remedy_id, self.job)):
            return None
        values = self._names | places(line) | values
        # Code that takes the place of a line needs that line whole.
        has_code = remedy.code and ("{place}" not in remedy.code or _is_whole_call(line))
        sentences = (remedy.does.format(**values), _EFFECTS[remedy.effect], remedy.learning)
        what_if = remedy.what_if
        return Advice(
            remedy,
            " ".join(filter(None, sentences)),
            remedy.code.format(**values) if has_code else None,
            saved,
            line.place if line and re.search(r"{(at|place)}", remedy.does) else None,
            what_if._replace(label=what_if.label.format(**values)) if what_if else None,
        )

    @cached_property
    def _names(self) -> dict[str, object]:
        """What the user's code calls things."""
        forward = self.costs.where(lambda cost: cost.own.stack.section is Section.FORWARD)
        names = forward.by(_model_name)
        return {
            "model": max(names, key=names.__getitem__, default="model"),
            "device": "cuda" if self.job.on_gpu else "cpu",
            "lightning": "pytorch_lightning"
            if self.job.runs("pytorch_lightning.*")
            else "lightning.pytorch",
        }


def _settings(run: Run) -> dict[tuple[str, str], set[object]]:
    values: defaultdict[tuple[str, str], set[object]] = defaultdict(set)
    for process in run.having(*TEAM):
        for setting in process.settings:
            values[setting.owner, setting.name].add(setting.value)
    return dict(values)


def places(line: Frame | None) -> dict[str, object]:
    """The user's line, as the templates of messages and remedies name it."""
    if not line:
        return {"at": "", "place": "the line", "source": ""}
    return {"at": f" at {line.place}", "place": line.place, "source": line.source}


def is_model(stack: Stack) -> bool:
    in_step = stack.period is Period.STEP and stack.section is not Section.DATA
    return in_step or stack.section in MODEL


def _model_name(cost: Cost) -> str | None:
    """The outermost line that calls something with such a name calls the whole model."""
    calls = (_MODEL_CALL.search(frame.source) for frame in cost.own.stack.frames if frame.users)
    return next((call[1] for call in calls if call), None)


def _is_whole_call(line: Frame | None) -> bool:
    """Whether the line is one call whose result nothing keeps, with none of it masked."""
    if not line or "***" in line.source:
        return False
    try:
        statements = ast.parse(line.source).body
    except (SyntaxError, ValueError):
        return False
    match statements:
        case [ast.Expr(ast.Call())]:
            return True
    return False
