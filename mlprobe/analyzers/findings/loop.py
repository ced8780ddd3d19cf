"""The evidence that the rules about the training loop need, beyond a share of the time."""

from collections import Counter
from itertools import takewhile

import numpy as np

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings import inner_loops
from mlprobe.analyzers.findings.evidence import Evidence, is_model
from mlprobe.analyzers.findings.finding import LARGE, Advice
from mlprobe.analyzers.platforms.names import matches
from mlprobe.analyzers.platforms.rules import WAITING, FrameKind
from mlprobe.analyzers.platforms.sklearn import PARALLEL_ESTIMATORS
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE
from mlprobe.analyzers.vocabulary import MODEL, Activity, Section

# A model compiles for its first step, and again for evaluation or for a last, short batch.
_EXPECTED_COMPILATIONS = 3
# Arithmetic sits at a few calls into native code. Time that is spread over many of a library's
# lines is the interpreter's. A line with less than this part of a call's time is one of many.
_ONE_OF_MANY = 0.05


def most_of_all(found: Costs, _: Evidence) -> dict[str, object]:
    return {"most": f", most of all at {found.line.place}" if found.line else ""}


def runs_a_model(_: Costs, evidence: Evidence) -> bool:
    """In a job with no model to be seen, any line may be the training itself."""
    return evidence.costs.where(lambda cost: is_model(cost.own.stack)).share >= NEGLIGIBLE_SHARE


def is_own_work(cost: Cost) -> bool:
    stack = cost.own.stack
    if cost.via is not Via.OWN:
        return False
    works = stack.label.activity is Activity.COMPUTE and stack.label.kind in (
        FrameKind.WORK,
        FrameKind.FILE,
    )
    in_loop = stack.section in (Section.OTHER, Section.DATA)
    return stack.section is Section.LOGGING or (works and in_loop)


def outweighs_backward(found: Costs, evidence: Evidence) -> bool:
    """A forward pass may have no frames to show it, but it costs less than its backward pass."""
    return runs_a_model(found, evidence) and found.share >= evidence.sections[Section.BACKWARD]


def inner_line(found: Costs, evidence: Evidence) -> dict[str, object]:
    inner, outer = found.line, found.largest(evidence.line_beside_model)
    if not inner or not outer or inner.place == outer.place:
        return {"within": ""}
    return {"within": f", most of all at {inner.place}"}


def out_of_inner_loop(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    working = found.where(lambda cost: cost.own.stack.section is not Section.LOGGING)
    if not (around := inner_loops.around_most(working, evidence)):
        return None
    loop, turns = around
    values = {"loop": loop.frame.place, "turns": f"{turns:,}"}
    return evidence.advise("out_of_loop", 0.9 * working.share, line, **values)


def _compilations(evidence: Evidence) -> int:
    """In how many steps a worker compiled. Without steps, in how many stretches."""
    run, counts = evidence.run, [0]
    for worker in (p for p in run.counted if Section.COMPILATION in p.code.sections):
        if run.steps and worker in run.steps.series:
            code = worker.code
            compiling = [
                n for n, stack in code.stacks.items() if stack.section is Section.COMPILATION
            ]
            times_s = code.samples.start_s[code.samples["stack"].isin(compiling)]
            # Steps that were timed together are taken to be of one length.
            stretches = run.steps.series[worker].stretches
            edges_s = [*stretches.start_s, stretches.end_s.max()]
            begun = np.interp(times_s, edges_s, [0, *stretches["count"].cumsum()], left=-1)
            counts.append(len(set(np.floor(begun)) - {-1}))
        else:
            counts.append(len(worker.code.episodes(Section.COMPILATION)))
    return max(counts)


def compiles_again(_: Costs, evidence: Evidence) -> bool:
    """More often than is expected, or in every step that there was."""
    steps, times = evidence.run.steps, _compilations(evidence)
    return times > _EXPECTED_COMPILATIONS or bool(steps and times >= steps.count)


def compile_once(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    times = max(_compilations(evidence), _EXPECTED_COMPILATIONS)
    return evidence.advise("compile_once", found.share * (1 - 1 / times), line)


def is_in_library(cost: Cost) -> bool:
    """In a Python library that the loop calls beside its model."""
    stack = cost.own.stack
    if cost.via is not Via.OWN or not stack.site or stack.frames[-1].users:
        return False
    apart = stack.section in (*MODEL, Section.COMPILATION, Section.CHECKPOINT, Section.EVALUATION)
    return not apart and not stack.frames[-1].in_jvm and stack.label.kind not in WAITING


def _interpreted_share(costs: Costs, thin: float) -> float:
    """The time on libraries' lines that each have a share under `thin`."""

    def library_line(cost: Cost) -> tuple[str, int] | None:
        leaf = cost.own.stack.frames[-1]
        return None if leaf.users else (leaf.file, leaf.line)

    return sum(share for share in costs.by(library_line).values() if share < thin)


def _callee(cost: Cost) -> Frame:
    """The library's function that the user's line calls."""
    *_, outermost = takewhile(lambda frame: not frame.users, reversed(cost.own.stack.frames))
    return outermost


def called_package(found: Costs, _: Evidence) -> dict[str, object]:
    return {"package": found.largest(lambda cost: _callee(cost).package)}


def is_call_overhead(found: Costs, evidence: Evidence) -> bool:
    site = (found.line,)
    at_line = evidence.costs.where(lambda cost: cost.own.stack.site[-1:] == site)
    # A line that also runs the model hands over the whole loop, and cannot be called less often.
    if at_line.where(lambda cost: cost.own.stack.section is Section.BACKWARD):
        return False
    # A call may set up a small pipeline of its own. One that only reads is the job's input.
    reading = found.where(lambda cost: cost.own.stack.section is Section.DATA)
    if reading.share > (1 - LARGE) * found.share or not called_package(found, evidence)["package"]:
        return False
    return _interpreted_share(found, _ONE_OF_MANY * found.share) >= max(LARGE, found.share / 2)


def call_for_many_rows(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    saved = 0.9 * _interpreted_share(found, _ONE_OF_MANY * found.share)
    callee = found.largest(lambda cost: f"{_callee(cost).package}.{_callee(cost).function}")
    predicts = matches("keras.*", callee or "") and line and ".predict(" in line.source
    remedy = "call_model" if predicts else "call_for_many_rows"
    return evidence.advise(remedy, saved, line, **called_package(found, evidence))


def interpreted_model_share(model: Costs, _: Evidence) -> float:
    # A model has more kinds of arithmetic than one call has, so each has a smaller part.
    return _interpreted_share(model, _ONE_OF_MANY / 2 * model.share)


def behind_gil(_: Costs, evidence: Evidence) -> float:
    return evidence.run.mean(lambda process: evidence.attribution.ledgers[process].behind_gil)


def rival_for_gil(_: Costs, evidence: Evidence) -> dict[str, object]:
    rivals: Counter[str] = Counter()
    for worker in evidence.run.counted:
        rivals.update(worker.code.helpers_s)
    function = max(rivals, key=rivals.__getitem__, default="")
    return {"rival": f", most of all the one in {function}" if function else ""}


def _estimator(cost: Cost) -> str | None:
    """The outermost that hands its jobs to joblib, and takes `n_jobs`."""
    frames = cost.end.stack.frames
    return next((name for f in frames if (name := PARALLEL_ESTIMATORS.get(f.module))), None)


def _free_cores(found: Costs, evidence: Evidence) -> int:
    return int(evidence.spare_cores(found.process) + 0.25) if found.process else 0


def could_run_side_by_side(found: Costs, evidence: Evidence) -> bool:
    return bool(found.largest(_estimator)) and _free_cores(found, evidence) >= 1


def parallel_jobs(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    count = 1 + _free_cores(found, evidence)
    saved = found.share * (1 - 1 / count)
    estimator = found.largest(_estimator)
    return evidence.advise("parallel_jobs", saved, line, count=count, estimator=estimator)
