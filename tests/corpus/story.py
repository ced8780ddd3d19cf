"""Whether a summary's first screen adds up, and whether any of its words belie the recording."""

import re

import msgspec

from mlprobe.analyzers.summary import Summary
from mlprobe.analyzers.tables import gains
from mlprobe.units import percent
from mlprobe.views.wording.story import story_of

# Rounding, and what sampling puts into one table and not another.
SLACK = 0.03
LEADS = {
    "cpu": "CPU-bound",
    "network": "Network-bound",
    "straggler": "Straggler",
    "input": "Input-bound",
    "disk": "Disk-bound",
    "gpu": "GPU-bound",
    "idle": "Idle",
}
ENDING = re.compile(r"^(Failed|Stopped|Crashed) [^.]*\. ?")
# The causes that each change can shorten. Time that waits for input or a straggler may be of any.
SHORTENED = {
    "bandwidth": ("network", "input"),
    "latency": ("network", "input"),
    "cpu": ("cpu", "input", "straggler"),
    "input": ("input", "straggler"),
    "straggler": ("straggler", "cpu"),
}
CURES = {"cpu": {"cpu"}, "network": {"bandwidth", "latency"}, "input": {"input"}}
CURES |= {"straggler": {"straggler"}}
OF_THE_NETWORK = {"saturated_link", "wrong_interface", "packet_loss", "window_limited"}
OF_THE_NETWORK |= {"round_trips"}


def points(text):
    return [int(figure) for figure in re.findall(r"(?<![\d.])(\d+)%", text or "")]


def faults_of(summary):
    """One sentence for each. `summary` is as JSON has it."""
    summary = msgspec.convert(summary, Summary)
    return [*_of_the_bar(summary), *_of_the_gains(summary), *_of_the_words(summary)]


def _of_the_bar(summary):
    verdict, causes, story = summary.verdict, summary.causes, story_of(summary)
    if abs(sum(causes.values()) - 1) > 1e-3:
        yield "the causes do not sum to 1"
    if verdict.share != causes[verdict.bottleneck]:
        yield "the verdict's share is not its cause's"
    if bool(ENDING.match(verdict.headline)) != bool(summary.exit_code or summary.restarts):
        yield "the headline does not begin with how the job ended"
    figure = points(percent(verdict.share))
    if verdict.bottleneck in LEADS:
        if not ENDING.sub("", verdict.headline).startswith(LEADS[verdict.bottleneck]):
            yield "the headline names another bottleneck"
        if story.breakdown and story.breakdown.axis == "cause":
            if next(iter(story.breakdown.shares.items())) != (verdict.bottleneck, verdict.share):
                yield "the bar does not begin with the headline's cause"
        elif verdict.share < 0.9 - SLACK:
            yield "the other causes are not shown"
    if points(verdict.headline) != figure and (
        verdict.bottleneck in LEADS or points(verdict.headline)
    ):
        yield "the headline's figure is not the bar's"
    parts = (verdict.bridge or "").partition("Another")[0]
    if points(parts) and [sum(points(parts))] != figure:
        yield "the bridge does not add up to the headline"
    if verdict.bottleneck in ("cpu", "network", "disk"):
        direct = re.search(r"(\d+)% (running|sending or receiving|reading or writing)", parts)
        direct = int(direct[1]) / 100 if direct else 0 if parts else verdict.share
        as_input = sum(points((verdict.bridge or "").partition("Another")[2])) / 100
        if abs(direct + as_input - summary.resources[verdict.bottleneck]) > SLACK + 0.01:
            yield "the bridge does not lead to the bar of resources"
    explained = any(line.startswith("More time goes to") for line in verdict.evidence)
    larger = max(causes.values()) > verdict.share + SLACK
    if larger and verdict.bottleneck in LEADS.keys() - {"straggler"} and not explained:
        yield "a larger segment than the headline's goes unexplained"
    if sum(line.share for line in summary.lines) > 1 + SLACK:
        yield "the lines take more than all of the time"


def _of_the_gains(summary):
    verdict, causes, story = summary.verdict, summary.causes, story_of(summary)
    if not story.advice or (story.confidence and not (story.gain or story.found_nothing)):
        yield "there is nothing to do, or no word on what it buys"
    if story.confidence and (story.confidence == "high") == bool(story.doubts):
        yield "confidence and doubts disagree"
    for row in summary.what_if:
        room = sum(causes[cause] for cause in SHORTENED.get(row.change, causes))
        if (row.saved_share or 0) > room + SLACK:
            yield f"'{row.label}' saves more than its causes take"
    cures = [row for row in summary.what_if if row.change in CURES.get(verdict.bottleneck, ())]
    predicted = cures and all(row.saved_share is not None for row in cures)
    if predicted and max(row.saved_share for row in cures) < gains.TRIFLE:
        yield "relieving the bottleneck buys nothing"
    if sum(row.cost_s or 0 for row in summary.findings) > (summary.training_s or 0) + 0.01:
        yield "the findings cost more than all of training"
    advised = gains.advised(summary)
    if advised and (advised.fix, advised.remedy) != (verdict.advice, verdict.remedy):
        yield "the advice is not its finding's"
    for row in (row for row in summary.findings if row.remedy and not row.effect):
        yield f"the fix of {row.kind} does not say what it does to learning"
    yield from _of_repeated_figures(summary)
    for row in summary.findings:
        cost = (row.cost_s or 0) / (summary.training_s or 1)
        if row.cost_s and (row.saved_share or 0) > cost + SLACK:
            yield f"the fix of {row.kind} saves more than it costs"
        if row.kind in OF_THE_NETWORK and cost > causes["network"] + causes["input"] + SLACK:
            yield f"{row.kind} costs more than the network takes"
        exchanging = causes["network"] + summary.activities["parameter_exchange"]
        if row.kind in ("redundant_sync", "costly_collectives") and cost > exchanging + SLACK:
            yield f"{row.kind} costs more than exchanging takes"
        if row.kind == "straggler" and verdict.bottleneck == "straggler" and not causes[row.kind]:
            yield "a straggler has no segment"


def _of_repeated_figures(summary):
    """What a screen says twice, it says the same."""
    for row in summary.findings:
        cost = (row.cost_s or 0) / (summary.training_s or 1)
        said = re.search(r"(\d+)% of (training|it)\b", row.message)
        if said and row.kind != "gpu_throttled" and abs(int(said[1]) - 100 * cost) > 0.6:
            yield f"the message of {row.kind} is not of its cost"
        if row.kind in ("straggler", "uneven_work") and summary.causes["straggler"]:
            [cured] = (one for one in summary.what_if if one.change == "straggler")
            is_whole = abs(cost - summary.causes["straggler"]) < 0.002
            if cost > summary.causes["straggler"] + 0.002:
                yield "a straggler costs more than is waited for it"
            if is_whole and cured.saved_share and abs(cured.saved_share - row.saved_share) > 0.002:
                yield "curing the straggler has two savings"
    rows = {row.remedy: row.saved_share for row in summary.what_if if row.remedy}
    advised = gains.advised(summary)
    if advised and rows.get(advised.remedy, advised.saved_share) != advised.saved_share:
        yield "the advice has two savings"


def _of_the_words(summary):
    verdict = summary.verdict
    texts = [verdict.headline, verdict.bridge, verdict.advice, *verdict.evidence, *verdict.doubts]
    texts += [text for row in summary.findings for text in (row.message, row.fix)]
    text = "\n".join(filter(None, texts))
    roles = {process.role for process in summary.processes}
    nodes = {process.node for process in summary.processes}
    crosses = any(_address(flow.local) != _address(flow.remote) for flow in summary.flows)
    crosses |= any("over RDMA" in line for line in verdict.evidence)
    facts = {
        r"for the network|over the network|faster link|The link |nodes closer": crosses,
        r"other workers|the others wait|each other's turn|take turns|slowest worker|each rank": (
            summary.workers > 1
        ),
        r"\ba server\b|\b[Tt]he server\b": "server" in roles,
        r"\b[Tt]he driver\b": "driver" in roles or summary.stages,
        r"\b[Tt]he loaders?\b": "loader" in roles,
        r"The GPU|for the GPU": any(s.name == "gpu" and s.state != "off" for s in summary.sensors),
        r"`spark\.|repartition|\bstage \d": summary.stages,
        r"Steps slow down": summary.steps,
        r"\bsleeps for\b": summary.causes["idle"],
        r"their time|its time": False,  # a share of something else than training
        r"(?<!=)\bNone\b(?!,)|\bnan\b|\binf\b|(?<![\d.])0%|\{\w*\}| -\d(?!00`)": False,
    }
    for pattern, is_so in facts.items():
        if (said := re.search(pattern, text)) and not is_so:
            yield f"it says '{said[0]}', which the recording does not bear out"
    if max(points(text), default=0) > 100:
        yield "a share is over 100%"
    known = {(process.pid, process.node) for process in summary.processes}
    for pid, node in re.findall(r"pid (\d+) on (\w+)", text):
        if (int(pid), node) not in known:
            yield f"there is no pid {pid} on {node}"
    if strangers := set(re.findall(r"\b(?:node|host)\d+\b", text)) - nodes:
        yield f"there is no {strangers}"


def _address(endpoint):
    return endpoint.rpartition(":")[0]
