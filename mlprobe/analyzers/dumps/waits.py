"""Follows each rank's wait, across process groups, to those who wait for nobody.

A rank waits in its oldest unfinished call. A call waits for the members that have not come to it.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from mlprobe.analyzers.findings.hang import outside_largest
from mlprobe.importers.collective_dumps import Call, Dump

_WORLD = "0"
# As in `send 0->1` and `recv 1<-0`, where the numbers are places in the group.
_POINT_TO_POINT = re.compile(r"(?P<own>\d+)(?P<way>->|<-)(?P<peer>\d+)$")
# Other collectives may have another size on each rank.
_SAME_SIZE = ("all_reduce", "broadcast")


class Fault(Enum):
    ABSENT = auto()  # they are in no call
    STUCK = auto()  # they are in a call that their peers have finished
    MISMATCH = auto()  # they are in other calls than their peers
    NO_DUMP = auto()
    UNFINISHED = auto()  # all have come to the call, and it does not end


@dataclass(eq=False)
class Meeting:
    """One call of one group."""

    calls: dict[int, Call] = field(default_factory=dict)  # of the ranks that are in it
    awaited: list[int] = field(default_factory=list)
    passed: list[int] = field(default_factory=list)  # the ranks that have finished it


@dataclass(frozen=True)
class Root:
    fault: Fault
    ranks: list[int]
    meetings: list[Meeting]  # those that show it


class Waits:
    def __init__(self, dumps: list[Dump]) -> None:
        self._dumps = {dump.rank: dump for dump in dumps}
        self._members = _members(dumps)
        self.ranks = self._members[_WORLD]
        self.missing = [rank for rank in self.ranks if rank not in self._dumps]
        self.current = {dump.rank: call for dump in dumps if (call := self._current(dump))}
        self.meetings = self._meetings()

    def roots(self) -> list[Root]:
        """A rank without a dump may only have been left out, so any other cause comes first."""
        roots = [self._root(nodes) for nodes in self._ends()]
        seen = [root for root in roots if root.fault not in (Fault.NO_DUMP, Fault.UNFINISHED)]
        return seen or roots

    def _current(self, dump: Dump) -> Call | None:
        if unfinished := [call for call in dump.calls if not call.is_over]:
            return unfinished[0]
        # A call that was retired though a member never came to it has timed out.
        last = dump.calls[-1] if dump.calls else None
        if not last or last.is_p2p or last.state == "completed":
            return None
        reached = (self._numbers(peer, last.group) for peer in self._members[last.group])
        is_ahead = any(numbers and numbers[-1] < last.collective_seq_id for numbers in reached)
        return last if is_ahead else None

    def _numbers(self, rank: int, group: str) -> list[int]:
        """Of the collectives that a rank's dump has of this group."""
        calls = self._dumps[rank].calls if rank in self._dumps else []
        return [call.collective_seq_id for call in calls if call.group == group and not call.is_p2p]

    def _meetings(self) -> list[Meeting]:
        collectives: defaultdict[tuple[str, int], Meeting] = defaultdict(Meeting)
        meetings = []
        for rank, call in sorted(self.current.items()):
            if call.is_p2p:
                meetings.append(Meeting({rank: call}, self._awaited_peer(call)))
            else:
                collectives[call.group, call.collective_seq_id].calls[rank] = call
        for (group, number), meeting in collectives.items():
            others = [rank for rank in self._members[group] if rank not in meeting.calls]
            meeting.passed = [rank for rank in others if self._has_passed(rank, group, number)]
            late = [rank for rank in others if rank not in meeting.passed]
            meeting.awaited = [rank for rank in late if rank in self._dumps]
            if not meeting.awaited and not meeting.passed:
                meeting.awaited = late
        return [*collectives.values(), *meetings]

    def _has_passed(self, rank: int, group: str, number: int) -> bool:
        """A dump may hold only the unfinished calls. Those of a group end in their order."""
        calls = self._dumps[rank].calls if rank in self._dumps else []
        calls = [call for call in calls if call.group == group and not call.is_p2p]
        if unfinished := [call for call in calls if not call.is_over]:
            return unfinished[0].collective_seq_id > number
        return any(call.collective_seq_id >= number for call in calls)

    def _awaited_peer(self, call: Call) -> list[int]:
        ends, members = _POINT_TO_POINT.search(call.operation), self._members[call.group]
        if not ends or int(ends["peer"]) >= len(members):
            return []
        peer = members[int(ends["peer"])]
        answer = ends["peer"] + {"->": "<-", "<-": "->"}[ends["way"]] + ends["own"]
        # Sends and receives that are started together run together.
        there = peer in self.current and self.current[peer].group == call.group
        answers = there and any(
            other.operation.endswith(f" {answer}") and other.group == call.group
            for other in self._dumps[peer].calls
            if not other.is_over
        )
        return [] if answers else [peer]

    def _ends(self) -> list[list[int | Meeting]]:
        """The sets of ranks and meetings that wait for nothing outside themselves."""
        edges: list[tuple[int | Meeting, int | Meeting]] = []
        for meeting in self.meetings:
            edges += [(rank, meeting) for rank in meeting.calls]
            edges += [(meeting, rank) for rank in meeting.awaited]
        if not edges:
            return []
        nodes = list(dict.fromkeys(node for edge in edges for node in edge))
        # Loading SciPy would add a tenth to the time of every other kind of report.
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        places = {node: place for place, node in enumerate(nodes)}
        starts, ends = np.array([(places[start], places[end]) for start, end in edges]).T
        graph = coo_array((np.ones(len(edges)), (starts, ends)), shape=(len(nodes), len(nodes)))
        _, labels = connected_components(graph, connection="strong")
        waiting = set(labels[starts][labels[starts] != labels[ends]])
        sets = defaultdict(list)
        for node, label in zip(nodes, labels, strict=True):
            if label not in waiting:
                sets[label].append(node)
        return list(sets.values())

    def _root(self, nodes: list[int | Meeting]) -> Root:
        ranks = sorted(node for node in nodes if isinstance(node, int))
        meetings = [node for node in nodes if isinstance(node, Meeting)]
        if ranks and meetings:  # they wait for each other
            return Root(Fault.MISMATCH, outside_largest([[*m.calls] for m in meetings]), meetings)
        if ranks:
            waiting = [meeting for meeting in self.meetings if ranks[0] in meeting.awaited]
            return Root(Fault.NO_DUMP if ranks[0] in self.missing else Fault.ABSENT, ranks, waiting)
        (meeting,) = meetings
        if meeting.passed:
            return Root(Fault.STUCK, [*meeting.calls], meetings)
        alike = defaultdict(list)
        for rank, call in meeting.calls.items():
            alike[signature(call)].append(rank)
        if len(alike) > 1:
            return Root(Fault.MISMATCH, outside_largest([*alike.values()]), meetings)
        return Root(Fault.UNFINISHED, [], meetings)


def signature(call: Call) -> str:
    """What must be the same on every rank."""
    if call.operation in _SAME_SIZE and call.input_sizes:
        return f"{call.operation} of {'×'.join(map(str, call.input_sizes[0])) or 1}"
    return call.operation


def _members(dumps: list[Dump]) -> dict[str, list[int]]:
    """Gloo does not list a group's members, so there they are the ranks that were seen in it."""
    listed = {group: ranks for dump in dumps for group, ranks in dump.members.items() if ranks}
    seen = defaultdict(set)
    for dump in dumps:
        for call in dump.calls:
            seen[call.group].add(dump.rank)
    known = {dump.rank for dump in dumps}.union(*listed.values())
    members = {group: sorted(ranks) for group, ranks in seen.items()}
    return members | listed | {_WORLD: sorted(known)}
