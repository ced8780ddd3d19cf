"""What a rule may consult, beside the costs that are still unclaimed."""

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
from mlprobe.analyzers.platforms.parsed_arguments import as_flags
from mlprobe.analyzers.platforms.remedy import Job, Owner
from mlprobe.analyzers.platforms.rules import Period
from mlprobe.analyzers.reduce.inner_loops import Loop
from mlprobe.analyzers.reduce.model import Process, ProcessLifetime
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.vocabulary import MODEL, TEAM, Effect, Section, place_of

EFFECTS = {
    Effect.NONE: "The model learns the same.",
    Effect.ROUNDING: "The model learns the same, but for rounding or random order.",
    Effect.CHANGES: "This can change what the model learns.",
}
_CALLED_NAME = re.compile(r"(?<![\w.])([A-Za-z_][\w.]*)\(")
_NAMED_LIKE_A_MODEL = re.compile(r"(self\.)?\w*(model|net|ddp)\w*", re.IGNORECASE)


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
        steps = run.steps
        stacks = {id(s): s for p in run.processes for s in p.code.stacks.values()}.values()
        at_work = (stack for stack in stacks if stack.period is not Period.STARTUP)
        frames = {id(frame): frame for stack in at_work for frame in stack.frames}.values()
        functions = frozenset(f"{frame.module}.{frame.function}" for frame in frames)
        return Job(
            functions.union(
                *(process.holdings.libraries for process in run.counted),
                (node.header.scheduler for node in run.nodes if node.header.scheduler),
            ),
            calls=frozenset(
                (caller.module, called.function.rpartition(".")[2])
                for stack in stacks
                if stack.section is Section.DATA
                for caller, called in pairwise(stack.frames)
            ),
            owners=self._owners(),
            lines={frame.place: frame.source for frame in frames if frame.users},
            model=self.costs.largest(_model_name) or None,
            accumulates=bool(steps and (steps.backward_passes or 0) > 1.5 * steps.count),
            on_gpu=any(process.holdings.gpu for process in run.counted),
        )

    @cached_property
    def loop_turns(self) -> dict[Loop, int]:
        """The most that any node saw."""
        seen = (pair for node in self.run.nodes for pair in node.loop_turns.items())
        return dict(sorted(seen, key=lambda pair: pair[1]))

    def _owners(self) -> tuple[Owner, ...]:
        owners = _owners(self.run)
        loaders = {one.variable for one in owners if one.kind == "DataLoader" and one.variable}
        getting = self.costs.where(lambda cost: cost.own.stack.section is Section.DATA)
        slowest = getting.largest(lambda cost: _loop_over(loaders, cost))
        if not slowest:
            return tuple(owners)
        return tuple(one for one in owners if one.kind != "DataLoader" or one.variable == slowest)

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
        beside = [p for other in run.sharing_cores(node) for p in other.processes]
        spare = node.cores - run.rate(node.busy)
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
        values = places(line) | values
        if remedy.is_in_place(self.job, values):
            return None
        does, code = remedy.write(self.job, values)
        if code and self.job.value("HfArgumentParser", "makes_training_arguments"):
            code = as_flags(code)
        sentences = (
            (does,) if remedy.mends_a_hang else (does, EFFECTS[remedy.effect], remedy.learning)
        )
        what_if = remedy.what_if
        return Advice(
            remedy,
            " ".join(filter(None, sentences)),
            code,
            saved,
            line.place if line and re.search(r"{(at|place)}", remedy.does) else None,
            what_if._replace(label=what_if.label.format(**values)) if what_if else None,
            values,
        )


def _owners(run: Run) -> list[Owner]:
    owners = []
    for process in run.having(*TEAM):
        by_owner = defaultdict(list)
        for setting in process.settings:
            by_owner[setting.owner, setting.instance].append(setting)
        for settings in by_owner.values():
            last = settings[-1]
            place = place_of(last.file, last.line) if last.file and last.line else None
            values = {setting.name: setting.value for setting in settings}
            owners.append(Owner(last.owner, values, last.variable, place))
    return owners


def _loop_over(variables: set[str], cost: Cost) -> str | None:
    """Which of these the innermost line of the user's that names one names."""
    lines = (frame.source for frame in reversed(cost.own.stack.frames) if frame.users)
    words = (word for line in lines for word in re.findall(r"\w+", line))
    return next((word for word in words if word in variables), None)


def places(line: Frame | None) -> dict[str, object]:
    """The user's line, as the templates of messages and remedies name it."""
    if not line:
        return {"at": "", "place": "the line", "source": ""}
    return {"at": f" at {line.place}", "place": line.place, "source": line.source}


def is_model(stack: Stack) -> bool:
    in_step = stack.period is Period.STEP and stack.section is not Section.DATA
    return in_step or stack.section in MODEL


def model_call(cost: Cost) -> tuple[Frame | None, str]:
    """The line that enters the outermost module, and what it calls. The name is empty if that
    line is not the user's, or does not show it."""
    for caller, called in pairwise(cost.own.stack.frames):
        if called.module == "torch.nn.modules.module" and "call_impl" in called.function:
            names = _CALLED_NAME.findall(caller.source) if caller.users else []
            if len(names) > 1:
                names = list(filter(_NAMED_LIKE_A_MODEL.fullmatch, names))
            return caller, names[0] if names else ""
    return None, ""


def _model_name(cost: Cost) -> str | None:
    line, name = model_call(cost)
    return name if line else None
