"""The stacks of all processes as one tree, from which any choice of them can be drawn."""

import re
from typing import Any

import pandas as pd

from mlprobe.analyzers.tables.timeline import named_processes

REST = "(smaller stacks)"
# A page holds this many samples and boxes in about 1 MB, and sums them between two frames.
_MOST_SAMPLES = 60_000
_MOST_BOXES = 100_000
# These stand between each module or decorated function and its caller.
_PLUMBING = re.compile(r"(\w+\.)*(_(wrapped_)?call_impl|(\S+\.)?(wrapper|decorate_context)) \(")


def _without_plumbing(frames: tuple[str, ...]) -> list[str]:
    return [*(frame for frame in frames[:-1] if not _PLUMBING.match(frame)), *frames[-1:]]


def flames(tables: dict[str, pd.DataFrame], most: int = _MOST_SAMPLES) -> dict[str, Any] | None:
    """`boxes` are [parent, name], parents first. `samples` are [box, process, activity, seconds].

    The briefest stacks are folded into one, so that each process keeps its time.
    """
    code = tables["code"].sort_values("seconds", ascending=False)
    processes = named_processes(tables["processes"], code)
    if not processes:
        return None
    number = {(process["node"], process["pid"]): n for n, process in enumerate(processes)}
    names: dict[str, int] = {}
    sources: dict[str, str] = {}
    boxes: dict[tuple[int, int], int] = {}
    leaves: dict[tuple[str, ...], int] = {}

    def leaf_of(frames: tuple[str, ...]) -> int:
        if frames not in leaves:
            box = -1
            for frame in _without_plumbing(frames):
                box = boxes.setdefault((box, names.setdefault(frame, len(names))), len(boxes))
            leaves[frames] = box
        return leaves[frames]

    samples: dict[tuple[int, int, str], float] = {}
    for node, pid, activity, seconds, frames, texts in code[
        ["node", "pid", "activity", "seconds", "frames", "sources"]
    ].to_numpy():
        if frames not in leaves:
            sources.update(zip(frames, texts or (), strict=False))
        fits = len(samples) < most and (len(boxes) < _MOST_BOXES or frames in leaves)
        key = (leaf_of(frames if fits else (REST,)), number[node, pid], activity)
        samples[key] = samples.get(key, 0) + seconds
    return {
        "processes": processes,
        "names": list(names),
        "sources": [sources.get(name, "") for name in names],
        "boxes": list(boxes),
        "samples": [[*key, round(seconds, 4)] for key, seconds in samples.items()],
    }
