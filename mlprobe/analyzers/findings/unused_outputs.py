"""Forward work whose result is mostly thrown away, or was there already."""

import re
from collections.abc import Iterator
from math import prod

import numpy as np

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.backward import is_slice_of_little, slices_by_a_variable
from mlprobe.analyzers.findings.evidence import Evidence, model_call
from mlprobe.analyzers.findings.finding import LARGE, Finding
from mlprobe.analyzers.findings.inner_loops import has_long_loop
from mlprobe.analyzers.findings.operators import inside, is_forward, shape_at, written
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import Section
from mlprobe.units import percent

# A backward pass takes about twice as long as its forward pass. With less than this many times the
# forward passes' time, some of them have none.
_ALL_GO_BACKWARD = 1.4
# A second forward pass is at most a quarter of a step, and less beside an optimizer and data.
_LEAST_REPEATED = 0.15
# Calls that take turns have stays of about one length. A loop of its own makes them far longer.
_IN_TURNS = 3


def unused_rows(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """A linear layer works on each row by itself, and one slice of its output is kept."""
    slicing = unclaimed.where(is_slice_of_little)
    pair = slicing.largest(lambda cost: (shape_at(cost, 0), shape_at(cost, 1)))
    if evidence.job.on_gpu or not pair:
        return
    part, whole = pair
    forward = evidence.costs.where(is_forward)
    # A loop may take each slice in its turn.
    if (
        part[-1:] != whole[-1:]
        or has_long_loop(forward, evidence)
        or slices_by_a_variable(evidence)
    ):
        return

    def makes_whole(cost: Cost) -> bool:
        output = shape_at(cost, 0)[:-1] + shape_at(cost, 1)[:1]
        return inside(cost).operator == "linear" and output == whole

    def is_its_backward(cost: Cost) -> bool:
        gradient = shape_at(cost, 0)
        is_as_large = gradient[-1:] == whole[-1:] and prod(gradient) == prod(whole)
        return inside(cost).backward and inside(cost).module == module and is_as_large

    layer = unclaimed.where(makes_whole)
    module = layer.largest(lambda cost: inside(cost).module)
    found = (layer + unclaimed.where(is_its_backward)).times(1 - prod(part) / prod(whole))
    found += slicing.where(lambda cost: shape_at(cost, 1) == whole)
    if not (line := layer.line) or found.share < LARGE:
        return
    yield Finding(
        found,
        f"The layer at {line.place} computes {written(whole)} numbers, of which a slice of"
        f" {written(part)} is used. The rest takes {percent(found.share)} of training.",
        [evidence.advise("slice_first", found.share, line)],
        place=line.place,
    )


def repeated_forward(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """Several lines of one loop make the same call of a model, and not all are trained through."""
    if evidence.job.on_gpu:
        return

    def call_of(cost: Cost) -> object:
        if not is_forward(cost) or not (call := _call(cost)):
            return None
        line, text = call
        loops = [loop for loop in evidence.loop_turns if any(map(loop.holds, _lines(cost)))]
        return (line.file, line.function, text, frozenset(loops)) if loops else None

    commonest = unclaimed.largest(call_of)
    calls = unclaimed.where(lambda cost: commonest and call_of(cost) == commonest)
    lines = calls.by(_calling_line)
    backward = evidence.sections[Section.BACKWARD]
    if len(lines) < 2 or not 0 < backward < _ALL_GO_BACKWARD * calls.share:
        return
    first, second, *_ = sorted(lines, key=lambda line: line.line)
    found = calls.times(1 - 1 / len(lines))
    stays_s = [_usual_stay_s(line, evidence) for line in lines]
    if found.share < _LEAST_REPEATED or max(stays_s) > _IN_TURNS * min(stays_s):
        return
    yield Finding(
        found,
        f"The model is called with the same arguments at {first.place} and again at {second.place}."
        f" Repeating the call takes {percent(found.share)} of training.",
        [evidence.advise("reuse_output", found.share, second, first=first.place)],
        place=second.place,
    )


def _usual_stay_s(line: Frame, evidence: Evidence) -> float:
    """For how long the job stays at a line once it has come to it."""
    stays_s = [p.code.stays(lambda stack: line in stack.frames) for p in evidence.run.counted]
    return float(np.concatenate(stays_s).mean())


def _lines(cost: Cost) -> Iterator[Frame]:
    return (frame for frame in cost.own.stack.frames if frame.users)


def _calling_line(cost: Cost) -> Frame | None:
    call = _call(cost)
    return call[0] if call else None


def _call(cost: Cost) -> tuple[Frame, str] | None:
    """The line that enters the model, and the call's text. Not one such as `x = block(x)`."""
    line, name = model_call(cost)
    call = line and name and re.search(rf"{re.escape(name)}\(([^()]+)\)", line.source)
    if not line or not call:
        return None
    assigned = re.findall(r"\w+", line.source[: call.start()].rpartition("=")[0])
    return None if set(assigned) & set(re.findall(r"\w+", call[1])) else (line, call[0])
