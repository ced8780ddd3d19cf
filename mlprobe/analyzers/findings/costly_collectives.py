"""Collectives that cost CPU and wait for no link, as between the ranks of one machine."""

from collections.abc import Iterator

from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.findings import traffic
from mlprobe.analyzers.findings.evidence import Evidence, places
from mlprobe.analyzers.findings.finding import LARGE, Finding
from mlprobe.analyzers.findings.tuning import is_in_module
from mlprobe.analyzers.platforms.rules import FrameKind, Tag
from mlprobe.analyzers.vocabulary import EXCHANGES, ON_CPU, Bottleneck, Resource, Section
from mlprobe.units import percent, size

# A core sends at least this fast through the loopback, while it receives as much.
_SLOWEST_BYTES_PER_S = 5e8
# A packet wakes several threads at each end, which takes up to this long on full cores.
_LONGEST_PACKET_S = 300e-6


def costly_collectives(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    run = evidence.run
    if evidence.job.on_gpu or run.trace or not run.steps or not run.steps.count:
        return
    with_gradients = traffic.has_tiny_buckets(evidence)
    found = unclaimed.where(
        lambda cost: _is_work_of_exchange(cost) and _is_called(cost, with_gradients)
    )
    if found.share < LARGE:
        return
    step_s = run.window.length_s / run.steps.count
    # The most bytes that DDP has a rank send in a step.
    exchanges = run.steps.passes_per_step or 1
    gradients = traffic.parameter_bytes(evidence) * traffic.times_sent(evidence) * exchanges
    sent_bytes = traffic.sent_bytes_per_step(evidence) - gradients
    packets = run.flow_bins_in_window().sent_segments.sum() / len(run.counted) / run.steps.count
    running_s = found.where(lambda cost: cost.own.resource is Resource.CPU).share * step_s
    if sent_bytes / _SLOWEST_BYTES_PER_S > running_s / 2:
        if not gradients:  # these bytes may be all that training needs
            return
        how = f"A rank sends {size(sent_bytes)} in each step, besides the gradients."
        options = list(traffic.ways_to_copy_less(found, evidence))
    elif packets * _LONGEST_PACKET_S > found.share * step_s:
        how = f"A rank sends about {packets:,.0f} packets in each step."
        options = [traffic.fewer_messages(found, 0.9 * found.share, evidence)]
    else:  # as where the ranks spin on shared memory
        return
    line = traffic.waiting_line(found)
    yield Finding(
        found,
        f"Collectives keep the CPU busy for {percent(found.share)} of training, most of all"
        f"{places(line)['at'] or ' in a library'}. {how}",
        options,
        place=line.place if line else None,
    )


def _is_work_of_exchange(cost: Cost) -> bool:
    """A wait for a rank that is still computing would only move to the next collective."""
    is_work = cost.end.activity in EXCHANGES and cost.end.resource in ON_CPU
    return is_work and cost.own.activity in EXCHANGES and cost.bottleneck is Bottleneck.CPU


def _is_called(cost: Cost, with_gradients: bool) -> bool:
    """The user can join or leave out their own calls, and not a layer's or FSDP's."""
    stack = cost.own.stack
    if stack.section is Section.BACKWARD:
        return with_gradients
    is_needed = is_in_module(cost) or Tag.GATHERS_PARAMETERS in stack.tags
    return stack.label.kind is FrameKind.COLLECTIVE and not is_needed
