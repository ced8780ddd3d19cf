"""From an `Attribution` to a `Judgement`."""

from dataclasses import dataclass, replace
from functools import partial

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.frozen import DYING_S
from mlprobe.analyzers.costs.stragglers import Straggling
from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.judge import wording
from mlprobe.analyzers.judge.bottleneck import Choice, choose
from mlprobe.analyzers.judge.bridge import bridge
from mlprobe.analyzers.judge.confidence import doubts_about, weigh
from mlprobe.analyzers.judge.ending import with_ending
from mlprobe.analyzers.judge.phases import find_phases
from mlprobe.analyzers.judge.prediction import new_length
from mlprobe.analyzers.judge.stalls import find_stalls
from mlprobe.analyzers.judge.what_if import WhatIfs
from mlprobe.analyzers.summary import Phase, Stall, Verdict, WhatIf, shares
from mlprobe.analyzers.vocabulary import Bottleneck
from mlprobe.recording.schema import LEFT_RUNNING


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    causes: dict[Bottleneck, float]
    phases: list[Phase]  # empty unless the bottleneck changes
    stalls: list[Stall]
    what_ifs: list[WhatIf]
    model: WhatIfs
    straggling: Straggling | None


def judge(attribution: Attribution, costs: Costs, straggling: Straggling | None) -> Judgement:
    run, grid = attribution.run, attribution.run.grid
    stretches = find_phases(attribution)
    model = WhatIfs(attribution, stretches, costs)
    stalls = find_stalls(run)
    phases = []
    for bins, path in zip(stretches, model.paths, strict=True):
        choice = choose(attribution.causes.during(bins), path, partial(new_length, path))
        headline = wording.headline(choice, path, attribution).replace("training", "this phase")
        start_s, end_s = (round(grid.time_s(edge), 3) for edge in (bins.start, bins.stop))
        phases.append(Phase(start_s, end_s, choice.bottleneck, headline))
    if len({phase.bottleneck for phase in phases}) == 1:
        phases = []

    ends_hung = attribution.hung[run.window.bins][-int(DYING_S / grid.step_s) - 2 :].any()
    final_hang_s = float(attribution.hung.sum() * grid.step_s * ends_hung)
    choice = choose(attribution.causes, model.whole, model.length, straggling, final_hang_s)
    if choice.bottleneck is Bottleneck.IDLE and run.sensor_is(LEFT_RUNNING, "partial"):
        choice = Choice()  # only the launcher's wait was seen
    causes = shares(costs.by(lambda cost: cost.bottleneck), Bottleneck)
    second, _ = choice.runner_up
    choice = replace(choice, share=causes[choice.bottleneck], runner_up=(second, causes[second]))
    confidence, doubts = weigh(
        [*doubts_about(choice, attribution, model.whole, straggling, phases)]
    )
    known = choice.bottleneck is not Bottleneck.UNKNOWN
    reason = None if known else wording.reason(choice, run)
    culprit = choice.culprit if known else None
    verdict = Verdict(
        *(choice.bottleneck, choice.activity, choice.resource, reason, confidence),
        node=(culprit.node or None) if culprit else None,
        pid=(culprit.pid or None) if culprit else None,
        headline=wording.headline(choice, model.whole, attribution),
        evidence=[*filter(None, [reason]), *wording.evidence(choice, attribution, costs, stalls)],
        doubts=doubts,
        share=choice.share,
        bridge=bridge(choice.bottleneck, choice.share, costs, run),
    )
    verdict = with_ending(verdict, run)
    return Judgement(verdict, causes, phases, stalls, model.rows(known), model, straggling)
