"""What it costs to call a step that runs as one graph, as in Keras, beside the step itself."""

import re
from collections.abc import Iterator

from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.findings.evidence import Evidence, places
from mlprobe.analyzers.findings.finding import LARGE, NOTICEABLE, Finding
from mlprobe.analyzers.platforms.rules import FrameKind, Period, Tag
from mlprobe.analyzers.vocabulary import Section
from mlprobe.units import percent

# Taking a batch that is ready from tf.data's threads takes no longer than this.
_LONGEST_HANDOVER_S = 0.001
# For training, validation and a last test.
_EXPECTED_SETUPS = 3
# By the method that the user's line calls.
_REMEDIES = {"predict": "call_model", "fit": "train_on_batch", "evaluate": "test_on_batch"}


def pipeline_setup(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """A call builds a pipeline for its arrays, and each of its epochs starts that anew."""
    setting_up = unclaimed.where(
        lambda cost: cost.has(Tag.BUILDS_PIPELINE) or cost.has(Tag.STARTS_PIPELINE)
    )
    if setting_up.share < LARGE or not (line := setting_up.line):
        return
    method = re.search(rf"\.({'|'.join(_REMEDIES)})\(", line.source)
    building = setting_up.where(lambda cost: cost.has(Tag.BUILDS_PIPELINE))
    if method and building.share >= NOTICEABLE:
        found = unclaimed.where(
            lambda cost: cost.line == line and cost.own.stack.period is not Period.STEP
        )
        remedy, when, tag = _REMEDIES[method[1]], "call", Tag.BUILDS_PIPELINE
    else:
        found = setting_up - building
        remedy, when, tag = "longer_epochs", "epoch", Tag.STARTS_PIPELINE
    times = (len(one.code.stays(lambda stack: tag in stack.tags)) for one in evidence.run.counted)
    if found.share >= LARGE and max(times) > _EXPECTED_SETUPS:
        yield Finding(
            found,
            f"A data pipeline is set up anew for each {when} at {line.place}. That takes"
            f" {percent(found.share)} of training.",
            [evidence.advise(remedy, 0.9 * found.share, line)],
            place=line.place,
        )


def call_overhead(unclaimed: Costs, evidence: Evidence) -> Iterator[Finding]:
    """A step that runs eagerly is all Python, and has another remedy."""
    steps = evidence.run.steps
    is_eager = evidence.sections[Section.FORWARD] >= NOTICEABLE / 2
    if not steps or not steps.count or is_eager or evidence.job.on_gpu:
        return
    calls = unclaimed.where(lambda cost: cost.via is Via.OWN and cost.has(Tag.CALLS_GRAPH))
    fetching = calls.where(lambda cost: cost.own.stack.section is Section.DATA)
    around = calls.where(lambda cost: cost.own.stack.section is Section.OTHER)
    found = around.where(lambda cost: cost.own.stack.label.kind is FrameKind.WORK)
    if fetching.share * evidence.run.window.length_s / steps.count <= _LONGEST_HANDOVER_S:
        found += fetching
    if found.share < LARGE:
        return
    yield Finding(
        found,
        f"The steps{places(found.line)['at']} are so short that starting them takes"
        f" {percent(found.share)} of training.",
        [evidence.advise("more_steps_per_call", 0.9 * found.share)],
        place=found.line.place if found.line else None,
    )
