"""Findings about what the training loop does besides training."""

import numpy as np

from mlprobe.analyzers.findings.finding import NOTICEABLE, PLAIN, Evidence, Finding
from mlprobe.analyzers.judge.prediction import Change
from mlprobe.analyzers.platforms.rules import Kind, Period, Tag
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.reduce.training_thread import TRACE
from mlprobe.analyzers.vocabulary import Activity, Section
from mlprobe.units import percent

# A model compiles for its first step, and again for evaluation or for a last, short batch.
_EXPECTED_COMPILATIONS = 3


def hot_line(evidence: Evidence) -> Finding | None:
    def beside_the_model(stack: Stack) -> bool:
        working = stack.label.activity is Activity.COMPUTE and stack.label.kind is Kind.WORK
        outside = stack.section in (Section.OTHER, Section.LOGGING)
        return working and outside and stack.period is Period.ANY

    line, share = evidence.dearest_line(beside_the_model)
    model = evidence.share_in(lambda stack: stack.period is Period.STEP)
    # A forward pass that is written without modules has no frames, and costs less than its
    # backward.
    if not line or model < TRACE or share < max(PLAIN, evidence.section(Section.BACKWARD)):
        return None
    return Finding(
        share,
        f"{line.place} takes {percent(share)} of training, and is no part of the model's step.",
        f"Run {line.place} only every 10th step or less, or once at the end.",
        saved=0.9 * share,
        what_ifs={Change("line", None): (f"{line.place} costs nothing", share)},
    )


def recompilation(evidence: Evidence) -> Finding | None:
    if (share := evidence.section(Section.COMPILATION)) < PLAIN:
        return None
    run, counts, late_s = evidence.run, [0], 0.0
    for worker in (p for p in run.counted if Section.COMPILATION in p.code.sections):
        samples = worker.code.samples.sort_values("start_s")
        inside = [worker.code.stacks[n].section is Section.COMPILATION for n in samples["stack"]]
        counts.append(int((np.diff(inside, prepend=False) & inside).sum()))
        seconds = worker.code.sections[Section.COMPILATION][run.window.bins]
        late_s = max(late_s, seconds[len(seconds) // 2 :].sum())
    if max(counts) <= _EXPECTED_COMPILATIONS and late_s < NOTICEABLE * run.window.length_s:
        return None
    at = evidence.at(lambda stack: stack.section is Section.COMPILATION)
    return Finding(
        share,
        f"Compiling again and again{at} takes {percent(share)} of training.",
        evidence.fix("fixed_shapes", "Pad the inputs to a few fixed shapes, and compile once."),
        saved=share * (1 - 1 / max(*counts, _EXPECTED_COMPILATIONS)),
        explains=("gc_pauses", "serialization_hotspot", "slow_input"),
    )


def debug_mode(evidence: Evidence) -> Finding | None:
    if (share := evidence.share_in(lambda stack: Tag.DEBUGGING in stack.tags)) < NOTICEABLE:
        return None
    return Finding(
        share,
        f"A debugging aid is on, and takes {percent(share)} of training to trace or check the"
        f" code.",
        evidence.fix("no_debugging", "Run without the debugger, tracer or checks."),
        saved=share,
        explains=("hot_line", "slow_input"),
    )


def blocking_call(evidence: Evidence) -> Finding | None:
    def calls_out(stack: Stack) -> bool:
        return stack.label.kind is Kind.CALL and stack.section not in (
            Section.DATA,
            Section.CHECKPOINT,
        )

    # A call that brings back far more than it sends is fetching data, and is input.
    fetching = evidence.causes.share(activity=Activity.INPUT)
    if (share := evidence.share_in(calls_out)) < max(NOTICEABLE, 2 * fetching):
        return None
    at = evidence.at(calls_out)
    return Finding(
        share,
        f"The training thread waits for a web service{at}, for {percent(share)} of training.",
        f"Make the call{at} from a background thread, and send many steps' values in each.",
        saved=share,
    )


def evaluation_what_if(evidence: Evidence) -> dict[Change, tuple[str, float]]:
    share = evidence.section(Section.EVALUATION)
    return (
        {Change("evaluation", 2): ("Evaluating half as often", share / 2)}
        if share >= NOTICEABLE
        else {}
    )
