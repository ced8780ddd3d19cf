"""The evidence and the remedies of the rules about getting the data."""

import math
from collections.abc import Iterator
from itertools import dropwhile

import numpy as np

from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import NOTICEABLE, Advice
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.rules import Tag
from mlprobe.analyzers.reduce.model import Process, TraceFacts
from mlprobe.analyzers.reduce.stacks import UNSEEN, Frame
from mlprobe.analyzers.vocabulary import ON_CPU, Activity, Bottleneck, Resource, Role
from mlprobe.units import plural

# Processes may well be started once for training, and once more for a last evaluation.
AGAIN_AND_AGAIN = 3
# Each loader holds batches, and its copy of the data set's pages. More than this many at one go
# could run a machine out of memory.
_MOST_NEW_LOADERS = 16
_DATA_SETS = "torch.utils.data.dataset"


def _loaders(run: Run, worker: Process) -> list[Process]:
    return [p for p in run.family.descendants(worker) if run.role(p) is Role.LOADER]


def _hungriest(evidence: Evidence) -> Process:
    """The worker that waits most for its data."""

    def waiting(worker: Process) -> float:
        cells = evidence.attribution.ledgers[worker].cells
        return evidence.run.rate(cells.time(lambda cell: cell.activity is Activity.INPUT))

    return max(evidence.run.counted, key=waiting)


def _producing_function(evidence: Evidence) -> str | None:
    """The user's function that another thread of the worker prepares the data in."""
    run, worker = evidence.run, _hungriest(evidence)
    for function, seconds in worker.code.helpers_s.most_common(1):
        if function and seconds > NOTICEABLE * run.window.length_s and not _loaders(run, worker):
            return next((name for name in function.split(" > ") if name[0] != "<"), function)
    return None


def _part_on(found: Costs, *resources: Resource) -> float:
    """Of the wait for data. A wait for a peer that waits for its own data needs what that does."""
    needs = found.by(lambda cost: cost.end.resource)
    known = needs.total() - needs[Resource.PEER] - needs[Resource.UNKNOWN]
    return float(ratio(sum(needs[resource] for resource in resources), known))


def _most_saved(found: Costs, evidence: Evidence) -> float:
    """Once the input is out of the way, something else may set the pace."""
    if not evidence.path.input:
        return found.share
    return found.share * min(evidence.saves("input") / evidence.path.input, 1)


def whole_batches(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    """For tensors in memory, all of the time is in taking them apart and stacking them again."""
    frames = {frame for cost, _ in found for frame in _beneath_loader(cost.end.stack.frames)}
    # Stacks do not name classes, but only a `TensorDataset` has this in its lines.
    is_of_tensors = any(f.module == _DATA_SETS and "self.tensors" in f.source for f in frames)
    # A data set or a `collate_fn` of the user's may do its own work on each row.
    if not is_of_tensors or any(frame.users for frame in frames):
        return None
    saved = 0.9 * _most_saved(found, evidence) * _part_on(found, *ON_CPU)
    return evidence.advise("whole_batches", saved, line)


def _beneath_loader(frames: tuple[Frame, ...]) -> Iterator[Frame]:
    return dropwhile(lambda frame: not frame.module.startswith("torch.utils.data"), frames)


def more_loaders(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    run, worker = evidence.run, _hungriest(evidence)
    if run.trace:
        return _loaders_for_trace(found, line, run.trace, evidence)
    working, sleeping = _part_on(found, *ON_CPU), _part_on(found, Resource.IDLE)
    # A framework's settings do not reach a generator of the user's that its threads call.
    if run.executors or working + sleeping < 0.5 or _producing_function(evidence):
        return None
    had = round(sum(run.rate(loader.alive) for loader in _loaders(run, worker)))
    # Loaders that start anew in each epoch are not alive throughout.
    if isinstance(setting := evidence.job.value("DataLoader", "num_workers"), int):
        had = setting
    # Loaders that are flat out take the whole step. Without any, the data takes only its share.
    loading = had or found.share
    enough = math.ceil(loading / max(1 - found.share, 1e-3))
    more = min(max(enough - had, 1), _MOST_NEW_LOADERS)
    # Loaders that sleep need no cores. Those that work need one each.
    if working > sleeping:
        more = min(more, int(evidence.spare_cores(worker) + 0.25))
    if not more:
        return None
    count = had + more
    saved = min(_most_saved(found, evidence), 1 - loading / count)
    names = {"processes": plural(count, "process"), "loaders": plural(count, "loader")}
    return evidence.advise("more_loaders", saved, line, count=count, **names)


def _loaders_for_trace(
    found: Costs, line: Frame | None, trace: TraceFacts, evidence: Evidence
) -> Advice | None:
    """A trace shows neither free cores nor a loader's workers, so it has no saving to offer."""
    count = min(math.ceil(found.share / max(1 - found.share, 1e-3)) + 1, _MOST_NEW_LOADERS)
    names = {"processes": plural(count, "process"), "loaders": plural(count, "loader")}
    advice = evidence.advise("more_loaders", None, line, count=count, **names)
    unchecked = evidence.advise("more_loaders_if_safe")
    return (advice or unchecked) if trace.loads_in_loop else (unchecked or advice)


def prepare_once(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    saved = _most_saved(found, evidence) * _part_on(found, *ON_CPU)
    # Loaders keep the data's augmentation, so they come first unless they save under half as much.
    loaders = more_loaders(found, line, evidence)
    if loaders and 2 * (loaders.saved or 0) >= saved:
        return None
    if function := _producing_function(evidence):
        return evidence.advise("prepare_once", saved, at=f" in `{function}`")
    return evidence.advise("prepare_once", saved, line)


def fetch_at_once(found: Costs, line: Frame | None, evidence: Evidence) -> Advice | None:
    saved = _most_saved(found, evidence) * _part_on(found, Resource.NETWORK)
    return evidence.advise("fetch_at_once", saved, line)


def generations(run: Run, parent: Process, role: Role) -> int:
    """Of its children in that role. Each starts after the last has ended."""
    family = run.family.all_children(parent)
    fresh = [p for p in family if run.window.start_s <= p.start_s and p.end_s < parent.end_s]
    fresh = [p for p in fresh if not isinstance(p, Process) or run.role(p) is role]
    ends_s = np.sort([life.end_s for life in fresh])
    return len(set(np.searchsorted(ends_s, [life.start_s for life in fresh], "right")))


def _started(evidence: Evidence) -> int:
    """Loaders that are too brief to sample have no role."""
    run = evidence.run
    children = run.family.all_children(_hungriest(evidence))
    late = (child for child in children if run.window.start_s <= child.start_s)
    return sum(not isinstance(child, Process) or run.role(child) is Role.LOADER for child in late)


def started_loaders(_: Costs, evidence: Evidence) -> dict[str, object]:
    return {"started": _started(evidence)}


def starting_share(_: Costs, evidence: Evidence) -> float:
    """The part of training that goes to starting and stopping loaders, if that is most of the wait
    for data."""
    if _started(evidence) < AGAIN_AND_AGAIN:
        return 0
    waiting = evidence.costs.where(lambda cost: cost.bottleneck is Bottleneck.INPUT)
    share = waiting.where(lambda cost: Tag.TURNS_OVER in cost.own.stack.tags).share
    worker = _hungriest(evidence)
    if generations(evidence.run, worker, Role.LOADER) >= AGAIN_AND_AGAIN:
        share = max(share, _unsupplied(evidence, worker))
    return share if 2 * share >= waiting.share else 0


def persistent_loaders(found: Costs, _: Frame | None, evidence: Evidence) -> Advice | None:
    times = generations(evidence.run, _hungriest(evidence), Role.LOADER)
    if times < AGAIN_AND_AGAIN:
        times = _started(evidence)
    return evidence.advise("persistent_loaders", found.share * (1 - 1 / times))


def _unsupplied(evidence: Evidence, worker: Process) -> float:
    """The share of training in which it waits for data while none of its loaders is at work."""
    run = evidence.run
    supplied = run.grid.zeros()
    for loader in _loaders(run, worker):
        working = loader.alive - loader.code.starting - loader.code.labels[UNSEEN]
        is_ready = np.arange(run.grid.bins) >= run.behaviours[loader].ready
        supplied = np.maximum(supplied, working * is_ready)
    cells = evidence.attribution.ledgers[worker].cells
    return run.rate((cells.time(lambda c: c.activity is Activity.INPUT) - supplied).clip(0))
