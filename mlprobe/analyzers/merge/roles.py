"""Each process's role, decided once from weighed evidence.

A clue of the first sort is about a process and its parent. One of the second sort sets it
against the candidates: the processes for which the first sort has found no other role.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlprobe.analyzers import platforms
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.merge.executors import Executor, drives_executors
from mlprobe.analyzers.merge.family import Family, is_mpi_rank, overlap
from mlprobe.analyzers.merge.traffic import Traffic
from mlprobe.analyzers.platforms.rules import WORKING, FrameKind, Period, Tag
from mlprobe.analyzers.reduce.model import Process, State
from mlprobe.analyzers.reduce.stacks import UNSEEN, Stack
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE
from mlprobe.analyzers.vocabulary import Activity, Role, Section

# Shares of a process's life after its start-up: it does the thing in earnest, or mostly.
_SOME, _MUCH = 0.1, 0.5
# A share of less time than this is a sample or two.
_SHORTEST_LIFE_S = 3.0
# Work before or after training is a stage of the job from this length on.
STAGE_S = 3.0
# A process with less than this part of the busiest's CPU and traffic is only looking on.
_ONLOOKER = 0.05
# A lone client's peer is its server, rather than the next stage, if it works this much more.
_LONE_SERVER_LOAD = 3
# Bytes a second that no heartbeat or log reaches.
_TRAFFIC_RATE = 2000


class Weight(IntEnum):
    """Each outweighs all those below it together."""

    PRESUMED = 1
    HINTED = 2
    BEHAVED = 4
    RELATED = 8  # by who starts, feeds or hands tasks to whom
    FRAMED = 16  # by a platform's own code on its stack
    STATED = 32  # by its launcher, or its program's name
    CERTAIN = 64


class RoleClue(NamedTuple):
    role: Role
    weight: Weight
    reason: str


@dataclass(frozen=True)
class Decision:
    role: Role
    evidence: list[RoleClue]
    contested: bool  # another role had nearly as much


class Behaviour:
    """What a process did after its start-up."""

    def __init__(self, process: Process, traffic: Traffic, ready: int) -> None:
        self.process, self.traffic, self.ready = process, traffic, ready
        self.hints = process.code.hints
        self.cpu = self.share(process.cpu)
        self.steps = self.share(process.code.stepping) > NEGLIGIBLE_SHARE
        self.talks = self.share(traffic.job_bytes) > _TRAFFIC_RATE
        self.in_pool = Tag.POOL_WORKER in self.hints
        self.queued = process.code.time(lambda label: label.kind is FrameKind.QUEUE)
        self.consuming = self.share(np.maximum(self.queued, traffic.states[:, State.PIPE]))

    def share(self, seconds: Series) -> float:
        return float(ratio(seconds[self.ready :].sum(), self.process.alive[self.ready :].sum()))

    def in_state(self, *states: State) -> float:
        return self.share(self.traffic.states[:, states].sum(axis=1))

    @cached_property
    def _sites(self) -> tuple[set[object], Counter[object]]:
        """The places in the user's code where it was seen, and its seconds of work at each."""
        stacks = [s for s in self.process.code.stack_seconds() if s[0].period is not Period.STARTUP]
        work: Counter[object] = Counter()
        for stack, seconds in stacks:
            if stack.label.kind in WORKING:
                work.update({_site(stack): seconds})
        return {_site(stack) for stack, _ in stacks}, work

    @cached_property
    def runs_users_code(self) -> bool:
        seconds = sum(time_s for site, time_s in self._sites[1].items() if site)
        return seconds > NEGLIGIBLE_SHARE * self.process.cpu[self.ready :].sum()

    def runs_code_of(self, other: "Behaviour") -> bool:
        """Whether the other also does most of the work that this one does."""
        mine, theirs = self.process, other.process
        if not mine.code.stacks or not theirs.code.stacks:
            # A fork that is too brief for stacks has its parent's command, whatever it does.
            comparable = mine.code.stacks == theirs.code.stacks or (self.talks and other.talks)
            return comparable and _program(mine) == _program(theirs)
        work = self._sites[1]
        return bool(work) and sum(work[site] for site in other._sites[0]) >= _MUCH * work.total()


def _program(process: Process) -> list[str]:
    """Its executable and, if that is Python, the script or module that it runs."""
    words = pairwise(process.command if "python" in "".join(process.command[:1]) else [])
    scripts = [word for before, word in words if before == "-m" or word.endswith(".py")]
    return process.command[:1] + scripts[:1]


def _site(stack: Stack) -> tuple[object, ...]:
    """Lines in the innermost function come and go between samples. Its caller's line does not."""
    return (*stack.site[:1], *(frame.function for frame in stack.site[1:]))


def decide_roles(
    behaviours: dict[Process, Behaviour], family: Family, executors: dict[Process, Executor]
) -> dict[Process, Decision]:
    evidence = {p: list(_own(b, behaviours, family, executors)) for p, b in behaviours.items()}
    candidates = {p: b for p, b in behaviours.items() if _decide(evidence[p]).role is Role.WORKER}
    for process, more in _among(candidates, behaviours, family):
        evidence[process].append(more)
    if evidence and all(_decide(its).role is not Role.WORKER for its in evidence.values()):
        nearest = max(
            evidence,
            key=lambda p: (
                _decide(evidence[p]).role != Role.OTHER,
                not family.children(p),
                p.cpu_s,
            ),
        )
        reason = "All the work is elsewhere, and this is what waits for it."
        evidence[nearest].append(RoleClue(Role.WORKER, Weight.CERTAIN, reason))
    return {process: _decide(its) for process, its in evidence.items()}


def _decide(evidence: list[RoleClue]) -> Decision:
    totals: Counter[Role] = Counter()
    for role, weight, _ in evidence:
        totals[role] += weight
    role = totals.most_common(1)[0][0]
    rival = max((total for other, total in totals.items() if other is not Role.WORKER), default=0)
    return Decision(
        role, evidence, bool(rival) and abs(totals[Role.WORKER] - rival) < Weight.HINTED
    )


def _own(
    b: Behaviour,
    everyone: dict[Process, Behaviour],
    family: Family,
    executors: dict[Process, Executor],
) -> Iterator[RoleClue]:
    process, parent, children = b.process, family.parent(b.process), family.children(b.process)
    yield RoleClue(Role.WORKER, Weight.PRESUMED, "It is part of the job.")
    stated = platforms.declared_role(process.command, process.variables)
    if process in executors:
        yield RoleClue(Role.WORKER, Weight.CERTAIN, "It runs Spark's tasks.")
    elif executors and drives_executors(process):
        yield RoleClue(Role.DRIVER, Weight.CERTAIN, "It is Spark's driver.")
    elif executors and not stated:
        role = Role.LAUNCHER if children else Role.OTHER
        yield RoleClue(role, Weight.STATED, "It runs beside Spark, and runs no tasks.")
    # A worker's loaders inherit its variables, and so does a worker from the shell around it.
    shares_variables = children or (parent and parent.variables == process.variables)
    if stated and not (stated is Role.WORKER and shares_variables):
        yield RoleClue(stated, Weight.STATED, f"Its command or its launcher makes it a {stated}.")

    framed = max((role for role in Role), key=b.hints.__getitem__)
    life_s = process.end_s - process.start_s
    if framed is Role.DRIVER:  # it may import for far longer than it drives
        seen_s = (process.alive - process.code.labels[UNSEEN])[b.ready :].sum()
        life_s = min(life_s, max(seen_s, _SHORTEST_LIFE_S))
    if b.hints[framed] > _SOME * life_s and not (framed is Role.DRIVER and b.in_pool):
        yield RoleClue(framed, Weight.FRAMED, f"It runs its platform's code for a {framed}.")
    if b.steps:
        yield RoleClue(Role.WORKER, Weight.BEHAVED, "It runs training steps.")
    if family.own_rank(process) is not None or is_mpi_rank(process):
        yield RoleClue(Role.WORKER, Weight.HINTED, "Its launcher gave it a rank.")
    if isinstance(parent, Process) and _supplies(b, everyone[parent]):
        yield RoleClue(Role.LOADER, Weight.RELATED, "It feeds the process that started it.")


def _supplies(child: Behaviour, parent: Behaviour) -> bool:
    if child.steps or child.talks:
        return False
    # Only what the parent does while the child lives counts: it may have prepared the work.
    alive = child.process.alive
    during = ratio(alive, alive.max()) * (np.arange(len(alive)) >= child.ready)
    compiling = parent.process.code.sections.get(Section.COMPILATION, 0 * alive)
    if compiling @ during > _MUCH * (parent.process.alive @ during):
        return False  # it is the compiler
    work = parent.process.code.time(lambda k: k.activity is Activity.COMPUTE and k.kind in WORKING)
    trains = ratio(work @ during, parent.process.alive @ during) > NEGLIGIBLE_SHARE
    if child.in_pool:
        return parent.steps or (Tag.STREAMS_RESULTS in parent.hints and bool(trains))
    if child.process.code.stacks:
        takes_orders = child.share(child.queued) > NEGLIGIBLE_SHARE
        feeds = not takes_orders and (Tag.PRODUCES in child.hints or parent.consuming > _SOME)
    else:
        feeds = child.process.holdings.stdout_pipe in parent.process.holdings.pipes_read
    # A child that mostly sleeps or reads is no trainer, however little its parent has to do.
    reading = child.share(child.process.code.time(lambda k: k.activity is Activity.INPUT))
    fetches = reading + child.in_state(State.ASLEEP) > _MUCH
    return feeds and bool(trains or (fetches and parent.consuming > _MUCH))


def _among(
    candidates: dict[Process, Behaviour], everyone: dict[Process, Behaviour], family: Family
) -> Iterator[tuple[Process, RoleClue]]:
    active = list(candidates.values())
    if len(everyone) < 2 or not active:
        return
    cpu = np.max([b.process.cpu for b in active], axis=0)
    moved = np.max([b.traffic.job_bytes for b in active], axis=0)
    trainers = [b for b in active if b.steps]
    readers = {(b.process.node, b.process.holdings.stdin_pipe) for b in active}
    for process, b in candidates.items():
        below = [candidates[p] for p in family.descendants(process) if p in candidates]
        pipe = process.holdings.stdout_pipe
        found = [_odd_one_out(b, active)] if b.in_pool else []
        if not b.steps:
            found += [
                _as_parent(b, below, family) if below else None,
                _as_onlooker(b, cpu, moved),
                RoleClue(Role.LOADER, Weight.BEHAVED, "Another process reads its output.")
                if pipe and (process.node, pipe) in readers
                else None,
                _as_server(b, everyone, candidates),
            ]
            # With no stacks of its own, it is taken to do what others do that run its program.
            twins = (o for o in active if o.process.code.stacks and b.runs_code_of(o))
            if process.code.stacks or not any(twins):
                beside = trainers and _beside_trainers(b, trainers, below)
                found.append(beside or _beside_users(b, active))
        yield from ((process, evidence) for evidence in found if evidence)
    yield from _among_alike([b for b in active if Tag.WORKER_OR_SERVER in b.hints])


def _as_parent(b: Behaviour, below: list[Behaviour], family: Family) -> RoleClue | None:
    launches = RoleClue(Role.LAUNCHER, Weight.RELATED, "It starts the workers, and does little.")
    drives = RoleClue(
        Role.DRIVER, Weight.RELATED, "It hands work to the processes that it started."
    )
    if pool := [child for child in below if child.in_pool]:
        # What merely started the pool's owner, as a shell does, drives nothing.
        owns = any(family.parent(child.process) is b.process for child in pool)
        code = b.process.code
        users = any(stack.site for stack in code.stacks.values()) or any(code.helpers_s)
        return drives if users and (owns or b.cpu >= _ONLOOKER) else launches
    if b.talks:
        return None  # a worker or a server, which its flows will tell
    sleeps = b.in_state(State.ASLEEP) >= _MUCH
    if b.cpu <= _ONLOOKER * max(sum(child.cpu for child in below), not sleeps):
        return launches
    waited_on = any(child.consuming > _SOME and child.cpu > NEGLIGIBLE_SHARE for child in below)
    waits = b.in_state(State.WAITING, State.PIPE) > _MUCH
    return drives if (waits or waited_on) and not any(map(b.runs_code_of, below)) else None


def _as_onlooker(b: Behaviour, cpu: Series, moved: Series) -> RoleClue | None:
    """Like `tee` or a rendezvous server. `cpu` and `moved` are those of the busiest in each bin."""
    living = (b.process.alive > 0) & (np.arange(len(cpu)) >= b.ready)
    busiest_s, most_bytes = cpu[living].sum(), moved[living].sum()
    job_is_busy = most_bytes or busiest_s > NEGLIGIBLE_SHARE * b.process.alive[living].sum()
    idles = b.process.cpu[living].sum() < _ONLOOKER * busiest_s
    silent = b.traffic.job_bytes[living].sum() <= _ONLOOKER * most_bytes
    # A rank that only waits for a slow one is still a rank.
    if job_is_busy and idles and silent and not (b.in_pool or is_mpi_rank(b.process)):
        return RoleClue(Role.OTHER, Weight.BEHAVED, "It idles beside the real work.")
    return None


def _as_server(
    b: Behaviour, everyone: dict[Process, Behaviour], candidates: dict[Process, Behaviour]
) -> RoleClue | None:
    most = max(b.traffic.peers.values(), default=0)
    peers = [p for p, moved in b.traffic.peers.items() if moved > _ONLOOKER * most]
    clients = [everyone[p] for p in peers if p in candidates or everyone[p].hints[Role.LOADER]]
    if not clients or Tag.WORKER_OR_SERVER in b.hints or b.traffic.accepted_share <= 1 - _SOME:
        return None
    seen = [client for client in clients if client.process.code.stacks] or clients
    if any(client.runs_code_of(b) for client in seen[:4]):
        return None
    if len(clients) == 1 and _program(b.process) == _program(clients[0].process):
        # One of each could be the two stages of a pipeline.
        lesser, greater = sorted((b.cpu, clients[0].cpu))
        if not b.share(b.traffic.sent_bytes) or greater <= _LONE_SERVER_LOAD * lesser:
            return None
    return RoleClue(Role.SERVER, Weight.BEHAVED, "It answers clients that run other code.")


def _beside_trainers(
    b: Behaviour, trainers: list[Behaviour], below: list[Behaviour]
) -> RoleClue | None:
    # One that ran before them or after them is another stage of the job, or a passing command.
    during = np.max([other.process.code.stepping for other in trainers[:8]], axis=0) > 0
    in_collectives = b.process.code.time(lambda label: label.kind is FrameKind.COLLECTIVE).any()
    if in_collectives or (not b.process.alive[during].any() and b.process.cpu_s >= STAGE_S):
        return None
    role = Role.OTHER if not b.runs_users_code else Role.DRIVER if below else Role.SERVER
    return RoleClue(role, Weight.HINTED, "Others run training steps, and it runs none.")


def _beside_users(b: Behaviour, active: list[Behaviour]) -> RoleClue | None:
    """A runtime's own daemons, commands and spare workers, whatever the runtime is."""
    if b.runs_users_code:
        return None
    # A pool may be handed a library's tasks, so its members are set only against each other.
    users = [other for other in active if other.runs_users_code and other.in_pool >= b.in_pool]
    beside = [other for other in users if overlap(other.process, b.process)]
    # Without stacks it may be a compiled trainer, and only its idleness can tell.
    seen_to_idle = b.process.code.stacks and (b.cpu < _SOME or not beside)
    if users and (seen_to_idle or any(other.cpu > b.cpu for other in beside)):
        return RoleClue(Role.OTHER, Weight.HINTED, "Others run the user's code, and it runs none.")
    return None


def _odd_one_out(b: Behaviour, active: list[Behaviour]) -> RoleClue | None:
    """A pool's members get their tasks from its driver, so flows do not show who serves whom."""
    others = [o for o in active if o is not b and o.in_pool and overlap(o.process, b.process)]
    team = [other for other in others if other.runs_users_code]
    alone = len(team) > 1 and b.runs_users_code and not any(map(b.runs_code_of, team))
    if alone and all(other.runs_code_of(team[0]) for other in team):
        return RoleClue(Role.SERVER, Weight.RELATED, "The rest of its pool all run other code.")
    return None


def _among_alike(alike: list[Behaviour]) -> Iterator[tuple[Process, RoleClue]]:
    """Where workers and servers run the same code, workers compute more, and exchange only with
    servers. A server may hold so little that it is a small part of each worker's traffic, so each
    process is judged by its own."""
    members = {b.process for b in alike}
    workers: set[Process] = set()
    for b in sorted(alike, key=_computing_s, reverse=True):
        peers = {peer: moved for peer, moved in b.traffic.peers.items() if peer in members}
        if sum(peers[peer] for peer in workers & peers.keys()) > _ONLOOKER * sum(peers.values()):
            reason = "It exchanges with a process that runs the same code and computes more."
            yield b.process, RoleClue(Role.SERVER, Weight.RELATED, reason)
        elif peers:
            workers.add(b.process)
            reason = "It exchanges with a process that runs the same code and computes less."
            yield b.process, RoleClue(Role.WORKER, Weight.RELATED, reason)


def _computing_s(b: Behaviour) -> float:
    """A pool also runs while libraries load, and in a short job that can be most of its CPU."""
    return float(b.process.kernel.pool_cpu[b.ready :].sum())
