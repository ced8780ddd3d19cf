"""Dumps with no recording beside them: who waited for whom, and no account of the time."""

from collections import defaultdict
from pathlib import Path

from mlprobe.analyzers import platforms, summary
from mlprobe.analyzers.dumps.waits import Fault, Root, Waits, signature
from mlprobe.analyzers.judge.confidence import Doubt, weigh
from mlprobe.analyzers.platforms.remedy import Job
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Confidence, Resource, place_of
from mlprobe.errors import MlprobeError
from mlprobe.importers.collective_dumps import Call, Dump, read_dump
from mlprobe.units import named_ranks, plural

_BLIND = "A dump has only the collective calls of one moment, so it cannot say where time went."
_MOST_GROUPS = 6
# What is so of the ranks at fault, and the remedy.
_FAULTS = {
    Fault.ABSENT: ("No collective was under way on {who}.", "join_collective"),
    Fault.STUCK: (
        "A call that its other members finished did not end on {who}.",
        "check_gpu",
    ),
    Fault.MISMATCH: ("The calls of {who} do not match those of their peers.", "match_collectives"),
    Fault.NO_DUMP: ("There is no dump of {who}.", "revive_rank"),
    Fault.UNFINISHED: (
        "All members came to one call, and it did not end.",
        "check_transport",
    ),
}


def analyze_dumps(paths: list[Path]) -> summary.Analysis:
    dumps, notes = _read(paths)
    waits = Waits(dumps)
    roots = waits.roots()
    findings = [
        _finding(fault, its_roots, waits)
        for fault in Fault
        if (its_roots := [root for root in roots if root.fault is fault])
    ]
    confidence, doubts = weigh(_doubts(roots, waits))
    first = findings[0] if findings else None
    verdict = summary.Verdict(
        Bottleneck.UNKNOWN,
        Activity.PARAMETER_EXCHANGE if first else Activity.UNKNOWN,
        Resource.PEER if first else Resource.UNKNOWN,
        reason=_BLIND,
        confidence=confidence,
        headline=_headline(roots, waits),
        evidence=_evidence(roots, waits),
        doubts=doubts,
        advice=first.fix if first else "Run the job under `mlprobe run`, to see where it stands.",
        share=1.0,
        remedy=first.remedy if first else None,
        effect=first.effect if first else None,
        finding=0 if first else None,
    )
    gaps = f"There is no dump of {named_ranks(waits.missing)}." if waits.missing else None
    sensor = summary.Sensor(None, summary.DUMPS, "partial" if gaps else "ok", gaps)
    whole = summary.Summary(
        complete=not waits.missing,
        wall_s=None,
        workers=len(waits.ranks),
        verdict=verdict,
        causes=summary.shares({}, Bottleneck),
        findings=findings,
        sensors=[sensor, *summary.unread(_BLIND)],
    )
    return summary.Analysis(whole, [], {}, notes)


def _read(paths: list[Path]) -> tuple[list[Dump], list[str]]:
    dumps: dict[int, tuple[Path, Dump]] = {}
    problems = []
    for path in paths:
        try:
            dump = read_dump(path)
        except MlprobeError as error:
            problems.append(str(error))
            continue
        other, earlier = dumps.setdefault(dump.rank, (path, dump))
        if (earlier.members, _numbers(earlier)) != (dump.members, _numbers(dump)):
            raise MlprobeError(
                f"{other} and {path} are different dumps of rank {dump.rank}."
                " Give those of one hang."
            )
    if not dumps:
        raise MlprobeError(problems[0])
    return [dump for _, dump in dumps.values()], [f"Left out: {problem}" for problem in problems]


def _numbers(dump: Dump) -> list[tuple[str, int, bool]]:
    return [(call.group, call.collective_seq_id, call.is_over) for call in dump.calls]


def _at_fault(roots: list[Root]) -> list[int]:
    return sorted({rank for root in roots for rank in root.ranks})


def _headline(roots: list[Root], waits: Waits) -> str:
    if not roots:
        return "No rank was waiting in a collective when these dumps were written."
    culprits = _at_fault(roots)
    others = [rank for rank in waits.current if rank not in culprits]
    if not culprits or not others:
        return f"Hung: {len(waits.current)} of {len(waits.ranks)} ranks waited for each other."
    return f"Hung: {plural(len(others), 'rank')} waited for {named_ranks(culprits)}."


def _finding(fault: Fault, roots: list[Root], waits: Waits) -> summary.FindingRow:
    ranks = _at_fault(roots)
    sentence, remedy_id = _FAULTS[fault]
    remedy, who = platforms.remedy_for(remedy_id, Job()), named_ranks(ranks)
    assert remedy
    return summary.FindingRow(
        "hang",
        node=None,
        cost_s=None,
        message=sentence.format(who=who),
        fix=remedy.does.format(who=who),
        stacks=[_last_stack(rank, call) for rank, call in waits.current.items() if call.frames],
        remedy=remedy.id,
        effect=remedy.effect,
        ranks=ranks,
    )


def _last_stack(rank: int, call: Call) -> summary.LastStack:
    frames = [f"{frame.filename}:{frame.line} {frame.name}" for frame in reversed(call.frames)]
    return summary.LastStack(None, None, _line_of(call), frames, rank)


def _line_of(call: Call) -> str:
    """The innermost frame that is not PyTorch's."""
    outside = (frame for frame in call.frames if "torch" not in Path(frame.filename).parts)
    frame = next(outside, call.frames[0])
    return place_of(frame.filename, frame.line, frame.name)


def _evidence(roots: list[Root], waits: Waits) -> list[str]:
    """Which ranks are in which call, with those at fault first."""
    culprits = _at_fault(roots)
    groups = defaultdict(list)
    for rank, call in sorted(waits.current.items()):
        what = call.operation.split()[0] if call.is_p2p else signature(call)
        group = call.process_group[1]
        where = "" if group in ("", "undefined", "default_pg") else f" of {group}"
        where += f" at {_line_of(call)}" if call.frames else ""
        groups[rank not in culprits, f"`{what}`{where}"].append(rank)
    lines = [
        f"In {call}: {named_ranks(ranks)}."
        for (_, call), ranks in sorted(groups.items(), key=lambda pair: (pair[0][0], -len(pair[1])))
    ]
    more = [f"And {len(lines) - _MOST_GROUPS} more calls."] if len(lines) > _MOST_GROUPS else []
    return lines[:_MOST_GROUPS] + more


def _doubts(roots: list[Root], waits: Waits) -> list[Doubt]:
    moment = "A dump shows one moment. If the job went on, this is only who was behind."
    doubts = [Doubt(Confidence.MEDIUM, moment if roots else _BLIND)]
    if waits.missing:
        sentence = f"There is no dump of {named_ranks(waits.missing)}. Give every rank's."
        doubts.append(Doubt(Confidence.LOW, sentence))
    return doubts
