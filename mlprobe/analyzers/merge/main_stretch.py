"""The statement or loop in which a program spends most of its time, as its stacks show it.

A program runs its statements in order, so what comes before that one sets up and what comes after
it tears down. This holds whatever the framework, and needs no step counter.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlprobe.analyzers.reduce.model import Code
from mlprobe.analyzers.reduce.stacks import Frame, Stack

# Code that no framework vouches for is the training if it spans this part of the job's work.
# Otherwise it is one phase among others, or prepares the data for a single native call.
MAIN_SPAN = 2 / 3


class Span(NamedTuple):
    start_s: float
    end_s: float

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s

    def overlap_s(self, other: "Span") -> float:
        return max(min(self.end_s, other.end_s) - max(self.start_s, other.start_s), 0)


def main_stretch(code: Code, within: Span) -> Span | None:
    """That which has most of `within`. An end is infinite if no other code was seen beyond it."""
    paths = _visits(code)
    if not paths:
        return None
    seen = _hull([span for _, span in paths])
    least_s = MAIN_SPAN * max(seen.overlap_s(within), MAIN_SPAN * within.length_s)
    main, depth = None, 0
    while blocks := _blocks(paths, depth):
        span, lines = max(blocks, key=lambda block: block[0].overlap_s(within))
        if span.overlap_s(within) <= least_s:
            break
        main = span
        if len(lines) > 1:
            break
        # One statement, which may call a function that has its own set-up.
        paths = [(path, visit) for path, visit in paths if path[depth] in lines]
        depth += 1
        called = [(path, visit) for path, visit in paths if len(path) > depth]
        # Time in the statement itself means that its function has returned, or is called again.
        if not called or _hull([visit for _, visit in called]) != span:
            break
        paths = called
    if main is None:
        return None
    return Span(
        main.start_s if main.start_s > seen.start_s else -math.inf,
        main.end_s if main.end_s < seen.end_s else math.inf,
    )


def _visits(code: Code) -> list[tuple[tuple[Frame, ...], Span]]:
    """Each path of the program's own frames, from when it was first seen to when it was last."""
    codes, serials = pd.factorize(code.samples["stack"].to_numpy())
    stacks = [code.stacks[serial] for serial in serials.tolist()]
    # Stacks that differ only in their module or operator share one tuple of frames.
    distinct = {id(stack.frames): stack for stack in stacks}
    paths: dict[tuple[Frame, ...], int] = {}
    numbers = {key: paths.setdefault(_own_frames(s), len(paths)) for key, s in distinct.items()}
    path_of = np.array([numbers[id(stack.frames)] for stack in stacks], int)[codes]
    starts_s = code.samples.start_s.to_numpy()
    first_s = np.full(len(paths), np.inf)
    last_s = np.full(len(paths), -np.inf)
    np.minimum.at(first_s, path_of, starts_s)
    np.maximum.at(last_s, path_of, starts_s + code.samples.span_s.to_numpy())
    spans = map(Span, first_s.tolist(), last_s.tolist())
    return [(path, span) for path, span in zip(paths, spans, strict=True) if path]


def _own_frames(stack: Stack) -> tuple[Frame, ...]:
    """The user's, and those of an installed program that the process was started to run."""
    outermost = next((frame for frame in stack.frames if frame.users or frame.package), None)
    if not outermost or (outermost.function != "<module>" and not outermost.users):
        return tuple(frame for frame in stack.frames if frame.users)
    return tuple(f for f in stack.frames if f.users or f.file == outermost.file)


def _hull(spans: list[Span]) -> Span:
    return Span(min(span.start_s for span in spans), max(span.end_s for span in spans))


def _blocks(
    paths: list[tuple[tuple[Frame, ...], Span]], depth: int
) -> list[tuple[Span, set[Frame]]]:
    """The lines at one depth, in order of time. Lines that take turns are one block: a loop."""
    visits: dict[Frame, list[Span]] = {}
    for path, span in paths:
        # A `with` line runs again as its block ends, which does not make a loop of the block.
        if not path[depth].source.startswith(("with ", "async with ")):
            visits.setdefault(path[depth], []).append(span)
    blocks: list[tuple[Span, set[Frame]]] = []
    for span, line in sorted((_hull(spans), line) for line, spans in visits.items()):
        # A sample ends where the next begins, but for rounding.
        if blocks and span.start_s < blocks[-1][0].end_s - 1e-4:
            before, lines = blocks.pop()
            blocks.append((_hull([before, span]), lines | {line}))
        else:
            blocks.append((span, {line}))
    return blocks
