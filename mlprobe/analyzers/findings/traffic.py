"""What the ranks exchange, by the call paths that wait for it, and how to send less of each."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mlprobe.analyzers.costs.table import Cost, Costs, Wanted
from mlprobe.analyzers.findings.evidence import Evidence, places
from mlprobe.analyzers.findings.finding import Advice
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.platforms.rules import EXCHANGING, FrameKind, Tag
from mlprobe.analyzers.reduce.gpu_waits import transfer_in
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.vocabulary import Activity, Section

HALVING = ("half_gradients", "half_tokens")
_USUAL_BUCKET_BYTES = 25 << 20  # DDP's default
_MANY_BUCKETS = 50


class _Traffic(NamedTuple):
    name: str
    matches: Wanted
    # Each remedy, with how many times less of this traffic it leaves. `None` leaves none.
    remedies: dict[str, float | None]


def _waits_for_gpu(cost: Cost) -> bool:
    """Such a line sends nothing. It waits for the collectives that the step has queued."""
    on_gpu = any(isinstance(one, Process) and one.holdings.gpu for one in cost.own.seconds)
    return on_gpu and transfer_in(cost.own.stack) is not None


def _gathers(cost: Cost) -> bool:
    stack = cost.own.stack
    names_it = any("gather" in frame.function for frame in stack.frames if not frame.users)
    return stack.label.kind is FrameKind.COLLECTIVE and (
        names_it or bool(stack.site and "gather" in stack.site[-1].source)
    )


def _sums_gradients(cost: Cost) -> bool:
    site = cost.own.stack.site
    return bool(site and re.search(r"all_reduce\(\w+\.grad(\.data)?[,)]", site[-1].source))


_TRAFFIC = (
    _Traffic(
        "the model's buffers",
        lambda cost: Tag.SENDS_BUFFERS in cost.own.stack.tags,
        {"no_buffer_broadcast": None},
    ),
    _Traffic(
        "the tokens of an all-to-all",
        lambda cost: (
            cost.own.activity is Activity.SHUFFLE and cost.own.stack.label.kind in EXCHANGING
        ),
        {"half_tokens": 2},
    ),
    _Traffic(
        "parameters that are gathered again for the backward pass",
        lambda cost: (
            Tag.GATHERS_PARAMETERS in cost.own.stack.tags
            and cost.own.stack.section is Section.BACKWARD
        ),
        {"keep_parameters": None},
    ),
    _Traffic(
        "parameters", lambda cost: Tag.GATHERS_PARAMETERS in cost.own.stack.tags, {"accumulate": 4}
    ),
    _Traffic(
        "gradients",
        lambda cost: cost.own.stack.section is Section.BACKWARD or _waits_for_gpu(cost),
        {"half_gradients": 2, "accumulate": 4},
    ),
    _Traffic(
        "what the model's step exchanges",
        lambda cost: Tag.EXCHANGES_IN_STEP in cost.own.stack.tags,
        {"half_gradients": 2, "smaller_histograms": 2},
    ),
    _Traffic("gradients", _sums_gradients, {"leave_to_ddp": None, "send_less": 2}),
    _Traffic("tensors that are gathered from all ranks", _gathers, {"gather_less": 2}),
    _Traffic("", bool, {"send_less": 2}),
)


def ways_to_send_less(waits: Costs, evidence: Evidence) -> tuple[str, list[Advice | None]]:
    """A sentence on what most of the wait is for, and the remedies for each kind of traffic."""
    options, sentence = [], ""
    for traffic, its, line in _by_traffic(waits):
        seen = its - its.where(_waits_for_gpu)
        if traffic.name and 2 * seen.share > waits.share:
            sentence = f" Most of the wait is for {traffic.name}{places(line)['at']}."
        part = min(float(ratio(its.share, evidence.path.transfer)), 1)
        for remedy, factor in traffic.remedies.items():
            # To send less of some of the traffic is like a link that is that much faster for all.
            remaining = 1 - part + (part / factor if factor else 0)
            saved = evidence.saves("bandwidth", 1 / remaining if remaining > 1e-6 else None)
            options.append(evidence.advise(remedy, saved, line))
    return sentence, options


def ways_to_copy_less(copying: Costs, evidence: Evidence) -> Iterator[Advice | None]:
    """With no link in the way, casting numbers to 16 bits costs about as much as it saves."""
    for traffic, its, line in _by_traffic(copying):
        for remedy, factor in traffic.remedies.items():
            if remedy not in HALVING:
                yield evidence.advise(remedy, its.share * (1 - 1 / factor if factor else 1), line)


def fewer_messages(found: Costs, saved: float, evidence: Evidence) -> Advice | None:
    """For the call that has most of this time."""
    line = waiting_line(found)
    at_line = found.where(lambda cost: cost.own.stack.site[-1:] == (line,))

    def remedy_for(cost: Cost) -> str:
        if _is_in_barrier(cost):
            return "remove_barrier"
        if Tag.SENDS_BUFFERS in cost.own.stack.tags:
            return "no_buffer_broadcast"
        if cost.own.stack.section is Section.BACKWARD and has_tiny_buckets(evidence):
            return "larger_buckets"
        return "fuse_messages"

    return evidence.advise(at_line.largest(remedy_for) or "fuse_messages", saved, line)


def has_tiny_buckets(evidence: Evidence) -> bool:
    cap = evidence.job.value("DistributedDataParallel", "bucket_bytes_cap")
    if not isinstance(cap, int) or not (parameters := parameter_bytes(evidence)):
        return False
    return min(parameters, _USUAL_BUCKET_BYTES) >= _MANY_BUCKETS * cap


def parameter_bytes(evidence: Evidence) -> int:
    """Of the model inside DDP. 0 if that was not read."""
    size = evidence.job.value("DistributedDataParallel", "parameter_bytes")
    return size if isinstance(size, int) else 0


def waiting_line(costs: Costs) -> Frame | None:
    return costs.largest(lambda cost: cost.own.stack.site[-1] if cost.own.stack.site else None)


def _is_in_barrier(cost: Cost) -> bool:
    library = (frame for frame in cost.own.stack.frames if not frame.users)
    return any(frame.function.lower().endswith("barrier") for frame in library)


def _by_traffic(costs: Costs) -> Iterator[tuple[_Traffic, Costs, Frame | None]]:
    for traffic in _TRAFFIC:
        if its := costs.where(traffic.matches):
            costs -= its
            yield traffic, its, waiting_line(its)


def gradient_bytes_per_step(evidence: Evidence) -> float:
    """What is all-reduced in a step, if a rank sends nothing else."""
    return sent_bytes_per_step(evidence) / times_sent(evidence)


def sent_bytes_per_step(evidence: Evidence) -> float:
    """By the rank that sends most."""
    run = evidence.run
    if not run.steps or not run.steps.count:
        return 0
    sent_per_s = max(run.rate(run.traffic[process].sent_bytes) for process in run.counted)
    return sent_per_s * run.window.length_s / run.steps.count


def times_sent(evidence: Evidence) -> float:
    """In a ring, each rank sends this many times the size of what is all-reduced."""
    return 2 - 2 / max(evidence.run.world_size, len(evidence.run.counted), 2)
