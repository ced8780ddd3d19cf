"""Findings about what the training loop does besides training."""

from collections import Counter

from mlprobe.analyzers import platforms
from mlprobe.analyzers.findings.finding import NOTICEABLE, PLAIN, Evidence, Finding
from mlprobe.analyzers.judge.prediction import Change
from mlprobe.analyzers.platforms.rules import WAITING, Kind, Period, Tag
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.reduce.training_thread import TRACE
from mlprobe.analyzers.vocabulary import Activity, Section
from mlprobe.units import percent

# A model compiles for its first step, and again for evaluation or for a last, short batch.
_EXPECTED_COMPILATIONS = 3
# A line with less than this part of a call's time is one of many.
_ONE_OF_MANY = 0.05
MODEL = (Section.FORWARD, Section.BACKWARD, Section.OPTIMIZER)
_LOOP = (Section.OTHER, Section.DATA)


def hot_line(evidence: Evidence) -> Finding | None:
    def is_models(stack: Stack) -> bool:
        in_step = stack.period is Period.STEP and stack.section is not Section.DATA
        return in_step or stack.section in MODEL

    def own_work(stack: Stack) -> bool:
        works = stack.label.activity is Activity.COMPUTE and stack.label.kind in (
            Kind.WORK,
            Kind.FILE,
        )
        return stack.section is Section.LOGGING or (works and stack.section in _LOOP)

    if evidence.share_in(is_models) < TRACE:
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
        " every step needs it, do it on whole arrays."
    )
    if 2 * section > share:
        fix = f"Prepare the data for {line.place} once, as arrays, and only index them in the loop."
    return Finding(
        share,
        f"{line.place} takes {percent(share)} of training{within}, and is no part of the model.",
        fix,
        saved=0.9 * share,
        explains=("call_overhead",) * (evidence.share_in(_dispatches) < PLAIN),
        what_ifs={Change("line", None): (f"{line.place} costs nothing", share)},
    )


def _hot_line_of_forward(evidence: Evidence, least: float) -> Finding | None:
    line, share = evidence.dearest_line(lambda stack: stack.section is Section.FORWARD)
    # The line that calls the whole model holds its libraries' layers, and says nothing.
    in_layers = evidence.share_in(
        lambda s: s.site[-1:] == (line,) and s.frames[-1].package in platforms.PACKAGES
    )
    if not line or share - in_layers < least or evidence.section(Section.BACKWARD) < TRACE:
        return None
    return Finding(
        share,
        f"{line.place} takes {percent(share)} of training, more than the whole backward pass.",
        f"Rewrite {line.place} as a few operations on whole tensors, with no Python loop, and"
        " compute what does not change only once.",
        what_ifs={Change("line", None): (f"{line.place} costs nothing", share)},
    )


def _dispatches(stack: Stack) -> bool:
    return Tag.DISPATCHES in stack.tags and stack.section is not Section.COMPILATION


def call_overhead(evidence: Evidence) -> Finding | None:
    """Arithmetic sits at a few calls into native code. Time spread over hundreds of a library's
    lines is the interpreter's, and is the same for one row as for a thousand."""

    def in_library(stack: Stack) -> bool:
        plain = stack.section not in (*MODEL, Section.COMPILATION, Section.CHECKPOINT)
        return plain and not stack.frames[-1].users and stack.label.kind not in WAITING

    if (share := evidence.share_in(_dispatches)) >= PLAIN:
        return Finding(
            share,
            f"Operations that are run one by one take {percent(share)} of training, most of all"
            f"{evidence.at(_dispatches)}.",
            evidence.fix("lighter_calls", "Compile them into one step."),
            saved=0.9 * share,
            explains=("hot_line",),
        )
    line, share = evidence.dearest_line(in_library)
    leaves: Counter[tuple[str, int]] = Counter()
    packages: Counter[str] = Counter()
    for stack, part in evidence.stacks:
        if line and stack.site[-1:] == (line,) and in_library(stack):
            leaves.update({stack.frames[-1][1:3]: part})
            packages.update({stack.frames[stack.frames.index(line) + 1].package: part})
    spread = sum(part for part in leaves.values() if part < _ONE_OF_MANY * share)
    if not line or spread < max(PLAIN, share / 2) or not (package := packages.most_common(1)[0][0]):
        return _overhead_of_model(evidence)
    fix = f"Call {package} at {line.place} once for many rows, or less often."
    return Finding(
        spread,
        f"{line.place} spends {percent(spread)} of training in the Python code of {package}, around"
        " its arithmetic.",
        " ".join(filter(None, [fix, platforms.fix_for("lighter_calls", {package})])),
        saved=0.9 * spread,
    )


def _overhead_of_model(evidence: Evidence) -> Finding | None:
    leaves: Counter[tuple[str, int]] = Counter()
    for stack, part in evidence.stacks:
        if stack.section in MODEL and not stack.frames[-1].users:
            leaves.update({stack.frames[-1][1:3]: part})
    # A model has more kinds of arithmetic than one call has, so each has a smaller part.
    if (spread := sum(part for part in leaves.values() if part < _ONE_OF_MANY / 2)) < PLAIN:
        return None
    return Finding(
        spread,
        f"The model's steps spend {percent(spread)} of training in the framework's Python code,"
        " which runs their operations one by one.",
        evidence.fix("compile_step", "Compile the step, or use larger batches."),
        saved=0.9 * spread,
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
        explains=("call_overhead", "gc_pauses", "serialization_hotspot", "slow_input"),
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
        explains=("hot_line", "call_overhead", "slow_input"),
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
        return _waits_for_program(evidence)
    at = evidence.at(calls_out)
    return Finding(
        share,
        f"The training thread waits for a web service{at}, for {percent(share)} of training.",
        f"Make the call{at} from a background thread, and send many steps' values in each.",
        saved=share,
    )


def _waits_for_program(evidence: Evidence) -> Finding | None:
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
