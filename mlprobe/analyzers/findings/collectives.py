"""Collectives that hold training up, as a profiler trace shows them."""

from collections.abc import Iterator

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings.evidence import Evidence
from mlprobe.analyzers.findings.finding import LARGE, Finding
from mlprobe.analyzers.findings.traffic import HALVING, ways_to_send_less
from mlprobe.analyzers.platforms.rules import FrameKind, Tag
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Section
from mlprobe.units import percent

_DATA_PARALLEL = "torch.nn.parallel.distributed.* torch.distributed.fsdp.*"


def slow_collectives(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    trace, found = evidence.run.trace, unclaimed.where(_is_on_wire)
    if not trace or found.share < LARGE:
        return
    message = (
        f"Collectives that no compute hides take {percent(found.share)} of training, most of all"
        f" `{found.largest(_operation)}`."
    )
    # Sending less shortens a transfer, and not a wait for a rank whose side is unknown.
    if trace.missing_ranks:
        yield Finding(found, f"{message} The ranks that were not traced may be late.", [])
        return
    is_data_parallel = evidence.job.runs(_DATA_PARALLEL)
    transfers = found.where(lambda cost: _has_known_payload(cost, is_data_parallel))
    what, options = ways_to_send_less(transfers, evidence)
    if 2 * transfers.share > found.share:
        message += what
    # What is sent in 16 bits already, or in a type that the trace does not name, is not halved.
    wide = transfers.where(lambda cost: cost.has(Tag.FULL_PRECISION))
    options = [one for one in options if one and one.remedy.id not in HALVING]
    options += [
        one for one in ways_to_send_less(wide, evidence)[1] if one and one.remedy.id in HALVING
    ]
    yield Finding(found, message, options)


def _is_on_wire(cost: Cost) -> bool:
    return cost.bottleneck is Bottleneck.NETWORK


def _operation(cost: Cost) -> str:
    return cost.own.stack.frames[-1].function


def _has_known_payload(cost: Cost, is_data_parallel: bool) -> bool:
    """Tensor and pipeline parallelism exchange activations, in the backward pass too."""
    if cost.own.stack.label.kind is not FrameKind.COLLECTIVE:
        return False
    if cost.own.activity is Activity.SHUFFLE or cost.has(Tag.GATHERS_PARAMETERS):
        return True
    sums = _operation(cost) in ("all_reduce", "reduce_scatter")
    return sums and is_data_parallel and cost.own.stack.section is Section.BACKWARD
