"""Findings about what the training loop does besides training."""

from collections import Counter

from mlprobe.analyzers import platforms
from mlprobe.analyzers.findings.finding import MODEL, NOTICEABLE, PLAIN, Evidence, Finding
from mlprobe.analyzers.findings.overhead import dispatches
from mlprobe.analyzers.judge.prediction import Change
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Tag
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE
from mlprobe.analyzers.vocabulary import Activity, Section
from mlprobe.units import percent

# A model compiles for its first step, and again for evaluation or for a last, short batch.
_EXPECTED_COMPILATIONS = 3
_LOOP = (Section.OTHER, Section.DATA)


def hot_line(evidence: Evidence) -> Finding | None:
    def is_models(stack: Stack) -> bool:
        in_step = stack.period is Period.STEP and stack.section is not Section.DATA
        return in_step or stack.section in MODEL

    def own_work(stack: Stack) -> bool:
        works = stack.label.activity is Activity.COMPUTE and stack.label.kind in (
            FrameKind.WORK,
            FrameKind.FILE,
        )
        return stack.section is Section.LOGGING or (works and stack.section in _LOOP)

    if evidence.share_in(is_models) < NEGLIGIBLE_SHARE:
        return None
    # The lines of the loop that lead to no part of the model, with all that they call.
    of_model = {frame for stack, _ in evidence.stacks if is_models(stack) for frame in stack.frames}
    shares: Counter[Frame] = Counter()
    for stack, share in evidence.stacks:
        beside = (frame for frame in stack.frames if frame.users and frame not in of_model)
        if own_work(stack) and (line := next(beside, None)):
            shares.update({line: share})
    line, share = next(iter(shares.most_common(1)), (None, 0.0))
    # A forward pass costs less than its backward pass, also where it has no frames to show it.
    least = max(PLAIN, evidence.section(Section.BACKWARD))
    if not line or share < least:
        return _hot_line_of_forward(evidence, least)
    inner, _ = evidence.dearest_line(lambda stack: line in stack.frames)
    within = f", most of all at {inner.place}" if inner and inner != line else ""
    section = evidence.share_in(lambda s: line in s.frames and s.section is Section.DATA)
    fix = (
        f"Take the work at {line.place} out of the loop: do it once, or only every 10th step. If"
        f" every step needs it, rewrite {(inner or line).place} on whole arrays."
    )
    if 2 * section > share:
        fix = f"Prepare the data for {line.place} once, as arrays, and only index them in the loop."
    return Finding(
        share,
        f"{line.place} takes {percent(share)} of training{within}, and is no part of the model.",
        fix,
        saved=0.9 * share,
        explains=("call_overhead",) * (evidence.share_in(dispatches) < PLAIN),
        what_ifs={Change("line", None): (f"{line.place} costs nothing", share)},
    )


def _hot_line_of_forward(evidence: Evidence, least: float) -> Finding | None:
    line, share = evidence.dearest_line(lambda stack: stack.section is Section.FORWARD)
    # The line that calls the whole model holds its libraries' layers, and says nothing.
    in_layers = evidence.share_in(
        lambda s: s.site[-1:] == (line,) and s.frames[-1].package in platforms.PACKAGES
    )
    if (
        not line
        or share - in_layers < least
        or evidence.section(Section.BACKWARD) < NEGLIGIBLE_SHARE
    ):
        return None
    return Finding(
        share,
        f"{line.place} takes {percent(share)} of training, more than the whole backward pass.",
        f"Rewrite {line.place} as a few operations on whole tensors, with no Python loop, and"
        " compute what does not change only once.",
        what_ifs={Change("line", None): (f"{line.place} costs nothing", share)},
    )


def recompilation(evidence: Evidence) -> Finding | None:
    if (share := evidence.section(Section.COMPILATION)) < PLAIN:
        return None
    run, counts, late_s = evidence.run, [0], 0.0
    for worker in (p for p in run.counted if Section.COMPILATION in p.code.sections):
        counts.append(len(worker.code.episodes(Section.COMPILATION)))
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
        explains=(
            "call_overhead",
            "small_operations",
            "gc_pauses",
            "serialization_hotspot",
            "slow_input",
        ),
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
        explains=("hot_line", "call_overhead", "small_operations", "slow_input"),
    )


def blocking_call(evidence: Evidence) -> Finding | None:
    def calls_out(stack: Stack) -> bool:
        return stack.label.kind is FrameKind.CALL and stack.section not in (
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
        explains=("hot_line",),
    )


def external_program(evidence: Evidence) -> Finding | None:
    loops = {s.site[0][:2] for s, _ in evidence.stacks if s.site and s.section in MODEL}

    def runs_program(stack: Stack) -> bool:
        beside = stack.section in (Section.OTHER, Section.LOGGING)
        in_loop = stack.site and stack.site[0][:2] in loops
        return bool(beside and in_loop) and any(f.module == "subprocess" for f in stack.frames)

    if (share := evidence.share_in(runs_program)) < NOTICEABLE:
        return None
    at = evidence.at(runs_program)
    return Finding(
        share,
        f"The training thread waits for another program{at}, for {percent(share)} of training.",
        f"Run the program{at} only every 10th step, or from a background thread.",
        saved=0.9 * share,
        explains=("hot_line",),
    )


def evaluation_what_if(evidence: Evidence) -> dict[Change, tuple[str, float]]:
    share = evidence.section(Section.EVALUATION)
    return (
        {Change("evaluation", 2): ("Evaluating half as often", share / 2)}
        if share >= NOTICEABLE
        else {}
    )
