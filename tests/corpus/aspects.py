"""What can be asked of a case. Each function is a key of `answer`, and judges summary.json."""

from collections import Counter
from datetime import datetime
from pathlib import PurePath
from statistics import mean, median
from typing import Any, NamedTuple

from tests.corpus.case import CUTS
from tests.corpus.story import faults_of

# A few seconds give a few hundred samples, whose standard error is about two points.
SHARE_TOLERANCE = 0.05
# Each end of the training window may be off by this many seconds, or this part of its length.
WINDOW_TOLERANCE_S, WINDOW_TOLERANCE = 0.5, 0.1
# Counts may also be off by one step at each end.
STEPS_TOLERANCE = 0.01
# Each saving was measured once, on a noisy machine.
SAVING_TOLERANCE = 0.15
# With this much time unplaced, another bottleneck could be hiding in it.
MOST_UNKNOWN_WHEN_SURE = 0.4


class Outcome(NamedTuple):
    right: bool
    expected: Any
    actual: Any


def _equal(expected, actual):
    return Outcome(expected == actual, expected, actual)


def _near(expected, actual, tolerance):
    right = all(abs(actual[name] - value) <= tolerance for name, value in expected.items())
    rounded = ({name: round(shares[name], 3) for name in expected} for shares in (expected, actual))
    return Outcome(right, *rounded)


def _within(ranges, actual):
    return Outcome(
        all(lo <= actual[name] <= hi for name, (lo, hi) in ranges.items()), ranges, actual
    )


def _process(case, node, pid):
    found = (p for p in case.summary["processes"] if (p["node"], p["pid"]) == (node, pid))
    return next(found, {"role": None, "rank": None})


def _workers(case):
    return [process for process in case.summary["processes"] if process["role"] == "worker"]


def _kinds(case):
    return [finding["kind"] for finding in case.summary["findings"]]


def _loop_s(entry):
    return entry["ended_at"] - entry["started_at"]


def _noted(case, key):
    return [entry for entry in case.clock if key in entry]


def _is_timed_as(case, name, line):
    return any(
        PurePath(line["file"]).name == entry["file"]
        and line["line"] in entry["lines"][name]["numbers"]
        for entry in _noted(case, "lines")
    )


# Who trains, and when


def workers(case, count):
    """A Spark executor counts once for each task slot."""
    return _equal(count, case.summary["workers"])


def ranks(case, expected):
    return _equal(set(expected), {process["rank"] for process in _workers(case)})


def roles(case, counts):
    """How many processes have each of the named roles."""
    actual = Counter(process["role"] for process in case.summary["processes"])
    return _equal(counts, {role: actual[role] for role in counts})


def own_roles(case, _):
    """Each process that noted its role has it. A role of `bystander` is any but `worker`."""
    noted = _noted(case, "role")
    expected = [entry["role"] for entry in noted]
    actual = [_process(case, entry["node"], entry["pid"])["role"] for entry in noted]
    pairs = zip(expected, actual, strict=True)
    right = all(got != "worker" if own == "bystander" else got == own for own, got in pairs)
    return Outcome(right, expected, actual)


def window(case, _):
    origin = datetime.fromisoformat(case.summary["started_at"]).timestamp()
    own = {
        "start_s": min(entry["started_at"] for entry in case.clock) - origin,
        "end_s": max(entry["ended_at"] for entry in case.clock) - origin,
    }
    tolerance = max(WINDOW_TOLERANCE_S, WINDOW_TOLERANCE * (own["end_s"] - own["start_s"]))
    return _near(own, case.summary["training"], tolerance)


def steps(case, _):
    own = median(entry["steps"] for entry in _noted(case, "steps"))
    count = (case.summary["steps"] or {}).get("count")
    return Outcome(count is not None and abs(count - own) <= 2 + STEPS_TOLERANCE * own, own, count)


# The verdict


def bottleneck(case, expected):
    return _equal(expected, case.summary["verdict"]["bottleneck"])


def activity(case, expected):
    return _equal(expected, case.summary["verdict"]["activity"])


def resource(case, expected):
    return _equal(expected, case.summary["verdict"]["resource"])


def culprit(case, expected):
    """`none`, a node, a role, or a rank such as `rank 0`."""
    node, pid = (case.summary["verdict"][key] for key in ("node", "pid"))
    process = _process(case, node, pid)
    names = [node, process["role"], f"rank {process['rank']}"] if node else ["none"]
    return Outcome(expected in names, expected, names)


def confidence(case, allowed):
    actual = case.summary["verdict"]["confidence"]
    return Outcome(actual in allowed, allowed, actual)


def doubts(case, _):
    """There are doubts unless confidence is high, and it is not high with much time unplaced."""
    verdict, unknown = case.summary["verdict"], case.summary["activities"]["unknown"]
    sure = verdict["confidence"] == "high"
    right = sure != bool(verdict["doubts"]) and not (sure and unknown > MOST_UNKNOWN_WHEN_SURE)
    actual = (verdict["confidence"], verdict["doubts"], f"{unknown:.0%} unknown")
    return Outcome(right, "doubts unless confidence is high, and earned", actual)


def says(case, words):
    verdict = case.summary["verdict"]
    text = " ".join([verdict["headline"], verdict["advice"], *verdict["evidence"]])
    return Outcome(words in text, words, text)


def phases(case, expected):
    return _equal(expected, [phase["bottleneck"] for phase in case.summary["phases"]])


# Where the time went


def shares(case, ranges):
    """Each key is `table.name`, or several joined by `+`, and has its lowest and highest value."""

    def total(key):
        parts = (part.split(".") for part in key.split("+"))
        return round(sum(case.summary[table][name] for table, name in parts), 4)

    return _within(ranges, {key: total(key) for key in ranges})


def costs(case, _):
    """The table of costs holds the workers' time once, and the summary's shares are cuts of it."""
    summary, training = case.summary, case.summary["training"]
    if not case.costs_s:
        return _equal("unknown", summary["verdict"]["bottleneck"])
    faults = [
        f"{key}.{name}"
        for axis, key in CUTS.items()
        for name, share in summary[key].items()
        if abs(case.cuts[axis].get(name, 0) - share) > 0.001
    ]
    if abs(sum(case.cuts["cause"].values()) - 1) > 1e-6:
        faults.append("the shares do not sum to 1")
    # Workers may start late or be replaced, so the time can be less than this.
    if case.costs_s > 1.01 * summary["workers"] * (training["end_s"] - training["start_s"]):
        faults.append("the costs exceed the workers' time")
    return Outcome(not faults, "shares that are cuts of the costs", faults)


def own_activities(case, _):
    expected, actual = {}, {}
    for entry in _noted(case, "activities"):
        ours = _process(case, entry["node"], entry["pid"])["activities"]
        for name, share in entry["activities"].items():
            expected[entry["node"], name], actual[entry["node"], name] = share, ours[name]
    return _near(expected, actual, SHARE_TOLERANCE)


def own_bytes(case, _):
    noted, flows = _noted(case, "sent_bytes"), case.summary["flows"]
    ours = [sum(f["sent_bytes"] for f in flows if f["node"] == entry["node"]) for entry in noted]
    return _equal([entry["sent_bytes"] for entry in noted], ours)


def sections(case, _):
    noted = _noted(case, "sections")
    own = {
        name: mean(entry["sections"][name] / _loop_s(entry) for entry in noted)
        for name in noted[0]["sections"]
    }
    return _near(own, case.summary["sections"], SHARE_TOLERANCE)


def lines(case, tolerance):
    """The lines that the job timed have the shares that it measured."""
    noted = _noted(case, "lines")
    names = noted[0]["lines"]
    own = {n: mean(e["lines"][n]["seconds"] / _loop_s(e) for e in noted) for n in names}
    ours = {
        name: sum(line["share"] for line in case.summary["lines"] if _is_timed_as(case, name, line))
        for name in names
    }
    return _near(own, ours, SHARE_TOLERANCE if tolerance is True else tolerance)


def first_line(case, name):
    """The slowest line is one that the job timed under this name."""
    first = case.summary["lines"][:1]
    return Outcome(any(_is_timed_as(case, name, line) for line in first), name, first)


def first_line_in(case, files):
    """The slowest line is in one of these files, which hold the job's own code."""
    first = case.summary["lines"][:1]
    return Outcome(any(PurePath(line["file"]).name in files for line in first), files, first)


def stage_tasks(case, expected):
    return _equal(expected, [stage["tasks"] for stage in case.summary["stages"]])


def busiest_flow(case, kind):
    """Of the flows between the lab's nodes."""
    flows = [flow for flow in case.summary["flows"] if flow["local"].startswith("10.")]
    return _equal(kind, max(flows, key=lambda flow: flow["sent_bytes"])["kind"])


# Findings and advice


def findings(case, expected):
    """All of them, in order."""
    return _equal(expected, _kinds(case))


def found(case, expected):
    """These lead the findings, with at most one other among them."""
    return Outcome(set(expected) <= set(_kinds(case)[: len(expected) + 1]), expected, _kinds(case))


def not_found(case, kinds):
    return Outcome(set(kinds).isdisjoint(_kinds(case)), f"none of {kinds}", _kinds(case))


def ranks_at_fault(case, ranks):
    return _equal([ranks], [finding["ranks"] for finding in case.summary["findings"][:1]])


def hung_in(case, functions):
    stacks = [stack for finding in case.summary["findings"] for stack in finding.get("stacks", [])]
    return _equal(functions, [stack["stack"][-1].split()[-1] for stack in stacks])


def fix_saves(case, expected):
    """What the fix of each kind of finding saved, when it was tried."""
    ours = {finding["kind"]: finding["saved_share"] for finding in case.summary["findings"]}
    return _near(expected, {kind: ours.get(kind) or 0 for kind in expected}, SAVING_TOLERANCE)


def removing_saves(case, expected):
    """What it saved to remove the cost of each what-if's `change`, when that was tried."""
    rows = [row for row in case.summary["what_if"] if row["factor"] is None]
    ours = {row["change"]: row["saved_share"] for row in rows}
    return _near(expected, {change: ours.get(change) or 0 for change in expected}, SAVING_TOLERANCE)


def remedy(case, allowed):
    """The id of the first advice, or one of several. `none` is advice that has no remedy."""
    actual = case.summary["verdict"]["remedy"] or "none"
    return Outcome(actual in ([allowed] if isinstance(allowed, str) else allowed), allowed, actual)


def advice_at(case, places):
    """The first advice names this line, or one of these, as file:line."""
    actual = case.summary["verdict"]["at"]
    return Outcome(actual in ([places] if isinstance(places, str) else places), places, actual)


def not_advised(case, remedies):
    """No finding has a remedy that the job has already, or that was tried and did not help."""
    actual = [finding["remedy"] for finding in case.summary["findings"]]
    return Outcome(set(remedies).isdisjoint(actual), f"none of {remedies}", actual)


def story(case, _):
    faults = faults_of(case.summary)
    return Outcome(not faults, "one story that the recording bears out", faults)


# The aspect that each key of the job's own clock brings with it.
_FROM_CLOCK = {
    "started_at": "window",
    "role": "own_roles",
    "steps": "steps",
    "lines": "lines",
    "sections": "sections",
    "activities": "own_activities",
    "sent_bytes": "own_bytes",
}


def aspects_of(case):
    """What is expected, by aspect. An answer of `false` turns off one that the case would get."""
    implied = [aspect for key, aspect in _FROM_CLOCK.items() if _noted(case, key)]
    if not case.has_step_counter:
        implied = [aspect for aspect in implied if aspect != "steps"]
    answers = dict.fromkeys([*implied, "doubts", "costs", "story"], True) | case.answer
    return {aspect: answer for aspect, answer in answers.items() if answer is not False}


def judge(case, aspect):
    check, answer, _ = globals()[aspect], aspects_of(case)[aspect], case.summary
    try:
        return check(case, answer)
    except KeyError as key:
        return Outcome(False, answer, f"no key {key}")
