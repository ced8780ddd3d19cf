"""Which of a process's loops is the one whose turns are steps."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

import numpy as np

from mlprobe.analyzers import platforms
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.platforms.rules import Period
from mlprobe.analyzers.reduce import sections
from mlprobe.analyzers.reduce.loops import Loop, Turns
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE, StackTimes
from mlprobe.analyzers.vocabulary import Section, Unit

# What people call their loops, in variables and on the loop's line. The first match counts.
_OUTER, _STEP, _INNER = "outer", "step", "inner"
_WORDS = {
    _INNER: r"micro|accum|layer|chunk|shard|\bparams?\b|parameters",
    _STEP: r"step|batch|loader|\bit\b|\bitr\b|iter(?!tools)|round|update",
    _OUTER: r"epoch|fold|trial|\bseed|\bep\b",
}
_ASIDE = (Section.EVALUATION, Section.CHECKPOINT, Section.LOGGING, Section.COMPILATION)
# A loop holds the training if it holds this part of it. The rest is a warm-up, or a look's error.
MOST = 0.8
# Evaluation can take most of an epoch, so the loop that trains may have only this part.
_SOME = 0.25
# Where nothing else tells, an inner loop is of steps if it is this long, and its turns this slow.
# A shorter one is of micro-batches or layers, and a faster one is arithmetic.
_FEWEST_TURNS, SHORTEST_STEP_S = 10, 0.0005
_MOST_LISTED = 12


class LoopEvidence:
    """What the training thread's stacks and the backward counter say of a loop."""

    def __init__(self, stacks: StackTimes, backward: Turns | None) -> None:
        self._stacks = stacks
        self.backward = backward

    def seconds(self, loop: Loop | None, wanted: Callable[[Stack], bool] = bool) -> float:
        return sum(
            s for stack, s in self._stacks if wanted(stack) and (not loop or loop.holds(stack))
        )

    def backward_share(self, loop: Loop) -> float:
        if not self.backward:
            return 0.0
        passes = np.diff(np.interp(loop.times_s, self.backward.times_s, self.backward.begun))
        # The process counts them, so another thread may make more after this one's last look.
        total = max(np.ptp(self.backward.begun), 1)
        counted = passes[loop.inside[1:] | loop.inside[:-1]].sum() / total

        def is_backward(stack: Stack) -> bool:
            return stack.section is Section.BACKWARD

        # A whole run of a short loop can fall between two looks, and the stacks still place it.
        sampled = ratio(self.seconds(loop, is_backward), self.seconds(None, is_backward))
        return float(max(counted, sampled))

    def weight(self, loop: Loop) -> float:
        return self.backward_share(loop) if self.backward else loop.open_s

    def aside_seconds(self, loop: Loop) -> float:
        return self.seconds(loop, lambda stack: stack.section in _ASIDE)

    def aside_for(self, loop: Loop | None) -> Section | None:
        """What it does instead of training. Its own line may only draw a progress bar."""
        if not loop:
            return None
        if loop.stack.section not in _ASIDE:
            # The user's own evaluation shows only in the samples.
            evaluates = self.seconds(loop, lambda stack: stack.section is Section.EVALUATION)
            trains = self.seconds(loop, lambda stack: stack.section not in _ASIDE)
            return Section.EVALUATION if evaluates and not trains else None
        return loop.stack.section if 2 * self.aside_seconds(loop) >= self.seconds(loop) else None

    def is_of_training_thread(self, loop: Loop) -> bool:
        return not self._stacks or self.seconds(loop) >= _SOME * loop.open_s

    def confirms(self, loop: Loop) -> bool:
        """Whether a framework's training is seen in it, and hardly anywhere else."""
        if self.backward:
            return self.backward_share(loop) >= MOST

        def trains(stack: Stack) -> bool:
            return stack.period is Period.STEP and stack.section not in _ASIDE

        enough_s = max(MOST * self.seconds(None, trains), NEGLIGIBLE_SHARE * loop.open_s)
        return bool(known_unit(loop)) or self.seconds(outermost(loop), trains) > enough_s


def known_unit(loop: Loop) -> Unit | None:
    return platforms.step_unit(f"{loop.line.module}.{loop.line.function}")


def step_loop(outer_loops: list[Loop], evidence: LoopEvidence) -> Loop | None:
    """It may have no position that can be read. To count another loop instead would be wrong."""
    loops = [loop for loop in _beneath_python(outer_loops) if evidence.is_of_training_thread(loop)]
    # A library's loop with nothing to count in it waits, as for a JVM to start.
    loops = [loop for loop in loops if evidence.backward or _could_tell(loop)]
    least = _SOME * max(map(evidence.weight, loops), default=0)
    loops = [loop for loop in loops if evidence.weight(loop) >= least]
    if not loops:
        return None

    def steady_weight(loop: Loop) -> float:
        """A first turn pays for starting up, as when a loop that caches data starts the workers."""
        if evidence.backward or not loop.turns or loop.turn_count < 2:
            return evidence.weight(loop)
        second = np.searchsorted(loop.turns.begun, loop.turns.begun[0] + 2)
        return min(loop.span_s[1] - float(loop.turns.times_s[second]), loop.open_s)

    loop = max(loops, key=lambda one: (not _is_aside(one, evidence), steady_weight(one)))
    while not known_unit(loop):
        inner = _beneath_python(loop.children)
        inner = [one for one in inner if evidence.backward or not _is_aside(one, evidence)]
        child = max(inner, key=evidence.weight, default=None)
        if not child or not _goes_deeper(loop, child, evidence):
            break
        loop = child
    return loop


def loop_at(outer_loops: list[Loop], wanted: str) -> Loop | str:
    """The loop that begins at this FILE:LINE, or a sentence that lists those that were seen."""
    file, _, line = wanted.rpartition(":")
    parts = PurePosixPath(file).parts
    loops = sorted(_all(outer_loops), key=lambda loop: (not loop.line.users, -loop.open_s))
    for loop in loops:
        if (
            loop.line.line == int(line)
            and PurePosixPath(loop.line.file).parts[-len(parts) :] == parts
        ):
            return loop
    seen = {
        loop.line.place: f"{loop.line.place} ({loop.turn_count:,} turns)"
        for loop in reversed(loops)
        if loop.turn_count > 0 and not loop.is_pythons
    }
    listed = ", ".join([*reversed(seen.values())][:_MOST_LISTED]) or "none"
    return f"No loop was seen at {wanted}. The loops that can be counted are: {listed}."


def _all(loops: list[Loop]) -> list[Loop]:
    return [one for loop in loops for one in (loop, *_all(loop.children))]


def outermost(loop: Loop) -> Loop:
    """The loop over its epochs, if there is one. A library that merely serves tasks is not."""
    while (parent := loop.parent) and (loop.entries > 1 or _called(parent) == _OUTER):
        if not (parent.turns or parent.line.users or parent.line.package == loop.line.package):
            break
        loop = parent
    return loop


def _beneath_python(loops: list[Loop]) -> list[Loop]:
    """Python's own loops serve tasks or wait, and may only have a training loop inside."""
    return [
        one
        for loop in loops
        for one in (_beneath_python(loop.children) if loop.is_pythons else [loop])
    ]


def _could_tell(loop: Loop) -> bool:
    return bool(loop.line.users or loop.turns) or any(map(_could_tell, loop.children))


def _is_aside(loop: Loop, evidence: LoopEvidence) -> bool:
    prepares = loop.line.users and sections.of_name(loop.line.function) is Section.DATA
    aside = evidence.aside_for(loop) not in (None, evidence.aside_for(loop.parent))
    return aside or prepares or loop.stack.period is Period.STARTUP


def _called(loop: Loop) -> str | None:
    for text in (loop.names, loop.line.source.partition("#")[0].partition(":")[0]):
        for kind, words in _WORDS.items():
            if re.search(words, text, re.IGNORECASE):
                return kind
    return None


def _goes_deeper(outer: Loop, inner: Loop, evidence: LoopEvidence) -> bool:
    name = f"{inner.line.module}.{inner.line.function}:{inner.names.replace(' ', ',')}"
    # The optimizer may lie in the inner loop and yet run only in its last turn.
    said_so = _called(outer) == _STEP and _called(inner) in (_INNER, None)
    if platforms.is_micro_batch_loop(name) or (said_so and outer.turn_count >= _FEWEST_TURNS):
        return False
    if evidence.backward:
        if evidence.backward_share(inner) < MOST * evidence.backward_share(outer):
            return False
    else:
        aside_s = 0.0 if evidence.aside_for(inner) else evidence.aside_seconds(outer)
        part = _SOME if _called(outer) == _OUTER or _called(inner) == _STEP else 0.5
        if inner.open_s < part * (outer.open_s - aside_s):
            return False

    def optimizes(stack: Stack) -> bool:
        return stack.section is Section.OPTIMIZER

    # A step is what ends in one update of the model. Micro-batches lie beneath that.
    if optimizer_s := evidence.seconds(outer, optimizes):
        return evidence.seconds(inner, optimizes) >= MOST * optimizer_s
    foreign = not inner.line.users and inner.line.package != outer.line.package
    if foreign and outer.turns and not inner.turns and _called(inner) != _STEP:
        return False  # a library waits for a result
    if known_unit(inner) or outer.turn_count == 1 or (not outer.turns and inner.entries == 1):
        return True
    if _called(inner) == _INNER or (outer.turns and _called(outer) == _STEP):
        return False
    if _called(outer) == _OUTER or _called(inner) in (_STEP, _OUTER):
        return True
    if not inner.turns:  # a wait or a retry, unless the outer loop's turns are too few to be steps
        return outer.turn_count < _FEWEST_TURNS
    long_enough = (inner.turns.length or _FEWEST_TURNS) >= _FEWEST_TURNS
    return long_enough and inner.open_s >= SHORTEST_STEP_S * inner.turn_count
