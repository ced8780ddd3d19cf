"""What fills a link, by the call paths that wait for it, and how to send less of each."""

from typing import NamedTuple

from mlprobe.analyzers.costs.table import Cost, Costs, Wanted
from mlprobe.analyzers.findings.evidence import Evidence, places
from mlprobe.analyzers.findings.finding import Advice
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.platforms.rules import EXCHANGING, FrameKind, Tag
from mlprobe.analyzers.reduce.gpu_waits import transfer_in
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.vocabulary import Activity, Section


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
    _Traffic("tensors that are gathered from all ranks", _gathers, {"gather_less": 2}),
    _Traffic("", bool, {"send_less": 2}),
)


def ways_to_send_less(waits: Costs, evidence: Evidence) -> tuple[str, list[Advice | None]]:
    """A sentence on what most of the wait is for, and the remedies for each kind of traffic."""
    left, options, sentence = waits, [], ""
    for traffic in _TRAFFIC:
        if not (its := left.where(traffic.matches)):
            continue
        left -= its
        line = its.largest(lambda cost: cost.own.stack.site[-1] if cost.own.stack.site else None)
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
