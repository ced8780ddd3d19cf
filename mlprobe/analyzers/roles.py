"""Which processes are workers, from what they run, what they hold and whom they talk to."""

from collections import Counter

import numpy as np

from mlprobe.analyzers import platforms, traffic
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.model import Process, State
from mlprobe.analyzers.platforms.rules import Kind
from mlprobe.analyzers.stacks import UNSEEN, Stack

# Shares of a process's life after its start-up.
_TRACE = 0.02  # below this, it does not do the thing at all
_SOME = 0.1
_MUCH = 0.5
# A share of less time than this is a sample or two.
_SHORTEST_LIFE_S = 3.0
# A process with less than this part of the busiest's CPU and traffic is only looking on.
_ONLOOKER = 0.05
# Two workers run the same code if this much of one's work is at lines that the other ran too.
_SAME_CODE = 0.5
# A lone client's peer is its server, rather than the next stage, if it works this much more.
_LONE_SERVER_LOAD = 3
# Bytes a second that no heartbeat or log reaches.
_TRAFFIC_RATE = 2000
_WORK_KINDS = (Kind.WORK, Kind.MAY_EXCHANGE, Kind.DELEGATES, Kind.CODEC)


def assign_roles(processes: list[Process]) -> None:
    declared = {process: _declared(process) for process in processes}
    for process in processes:
        process.role = declared[process] or "worker"
    open_to_question = [process for process in processes if not declared[process]]

    for process in open_to_question:
        if _supplies_parent(process):
            process.role = "loader"
    # Children first, so that a parent can see what its children turned out to be.
    for process in reversed(open_to_question):
        if process.role == "worker":
            process.role = _role_as_parent(process)
    _demote_onlookers([p for p in open_to_question if p.role == "worker"], processes)
    workers = [process for process in open_to_question if process.role == "worker"]
    _find_pipe_suppliers(workers)
    _tell_servers_from_workers([p for p in workers if p.hints["worker_or_server"]])
    servers = [p for p in workers if p.role == "worker" and _is_hub(p)]
    for process in servers:
        process.role = "server"

    if processes and not any(process.role == "worker" for process in processes):
        # All the work is elsewhere. What waits for it is the best account there is.
        max(processes, key=lambda p: (p.role != "other", not p.children, p.cpu_s)).role = "worker"


def share(process: Process, seconds: Series) -> float:
    """As a part of the process's life after start-up."""
    return float(ratio(seconds[process.ready :].sum(), process.alive[process.ready :].sum()))


def _site(stack: Stack) -> tuple[object, ...]:
    """Lines in the innermost function come and go between samples. Its caller's line does not."""
    caller, *inner = stack.site or [None]
    return caller, *(frame and frame.function for frame in inner)


def runs_code_of(one: Process, other: Process) -> bool:
    """Whether `other` also does the work that `one` does."""
    if not one.stacks or not other.stacks:
        return one.command[:1] == other.command[:1] and not one.stacks and not other.stacks
    theirs = {_site(stack) for stack in other.stacks if stack.phase != "startup"}
    times = np.bincount(one.samples["stack"], one.samples.span_s, len(one.stacks))
    work = [
        (_site(stack) in theirs, seconds)
        for stack, seconds in zip(one.stacks, times, strict=True)
        if stack.label.kind in _WORK_KINDS and stack.phase != "startup"
    ]
    shared_s = sum(seconds for shared, seconds in work if shared)
    return bool(work) and shared_s >= _SAME_CODE * sum(seconds for _, seconds in work)


def _declared(process: Process) -> str | None:
    seen = {r: process.hints[r] for r in ("launcher", "loader", "server", "driver", "other")}
    role, seconds = max(seen.items(), key=lambda item: item[1])
    life_s = process.end_s - process.start_s
    if role == "driver":  # it may import for far longer than it drives
        seen_s = (process.alive - process.labels[UNSEEN])[process.ready :].sum()
        life_s = min(life_s, max(seen_s, _SHORTEST_LIFE_S))
    by_stacks = role if seconds > _SOME * life_s else None
    by_launcher = platforms.declared_role(process.command, process.variables)
    if by_launcher == "worker" and (process.children or _inherited_role(process)):
        by_launcher = None
    # A loader inherits the variables of its worker, and MXNet's scheduler runs its server's code.
    return by_stacks if by_stacks == "loader" else by_launcher or by_stacks


def _inherited_role(process: Process) -> bool:
    return process.parent is not None and process.parent.variables == process.variables


def _cpu(process: Process) -> float:
    return share(process, process.series["cpu"] + process.series["brief_children_cpu"])


def _steps(process: Process) -> bool:
    return share(process, process.phases["step"]) > _TRACE


def _consuming(process: Process) -> float:
    queued = process.label_time(lambda label: label.kind is Kind.QUEUE)
    return share(process, np.maximum(queued, process.states[:, State.PIPE]))


def _talks(process: Process) -> bool:
    return share(process, process.series["job_bytes"]) > _TRAFFIC_RATE


def _supplies_parent(child: Process) -> bool:
    parent = child.parent
    if not parent or parent.brief or _steps(child) or _talks(child):
        return False
    # Only what the parent does while the child lives counts: it may have prepared the work.
    during = ratio(child.alive, child.alive.max()) * (np.arange(len(child.alive)) >= child.ready)
    computing = parent.label_time(lambda k: k.activity == "compute" and k.kind in _WORK_KINDS)
    trains = float(ratio((computing * during).sum(), (parent.alive * during).sum()))
    if child.hints["pool_worker"]:
        return _steps(parent) or (parent.hints["streams_results"] > 0 and trains > _TRACE)
    if child.stacks:
        takes_orders = share(child, child.label_time(lambda k: k.kind is Kind.QUEUE)) > _TRACE
        feeds = not takes_orders and (child.hints["produces"] > 0 or _consuming(parent) > _SOME)
    else:
        feeds = child.stdout_pipe in parent.pipes_read
    # A child that mostly sleeps or reads is no trainer, however little its parent has to do.
    fetches = child.states[:, State.ASLEEP] + child.label_time(lambda k: k.activity == "input")
    return feeds and (
        trains > _TRACE or (share(child, fetches) > _MUCH and _consuming(parent) > _MUCH)
    )


def _role_as_parent(process: Process) -> str:
    below = [p for p in process.descendants() if p.role == "worker" and not p.brief]
    if not below or _steps(process):
        return "worker"
    if any(child.hints["pool_worker"] for child in below):
        # What merely started the pool's owner, as a shell does, drives nothing.
        owned_below = any(p.role == "driver" for p in process.descendants())
        return "launcher" if owned_below and _cpu(process) < _ONLOOKER else "driver"
    if _talks(process):
        return "worker"  # or a server, which its flows will tell
    if _cpu(process) < _ONLOOKER and share(process, process.states[:, State.ASLEEP]) < _MUCH:
        return "launcher"
    if _cpu(process) <= sum(map(_cpu, below)) * _ONLOOKER:
        return "launcher"
    waited_on = any(_consuming(child) > _SOME and _cpu(child) > _TRACE for child in below)
    waits = share(process, process.states[:, State.WAITING] + process.states[:, State.PIPE]) > _MUCH
    equals = any(runs_code_of(process, child) for child in below)
    return "driver" if (waits or waited_on) and not equals else "worker"


def _demote_onlookers(workers: list[Process], everyone: list[Process]) -> None:
    """Set aside what idles beside the real work, like `tee` or a rendezvous server."""
    active = [process for process in everyone if process.role == "worker"]
    if len(active) < 2:
        return
    cpu = np.max([p.series["cpu"] + p.series["brief_children_cpu"] for p in active], axis=0)
    moved = np.max([process.series["job_bytes"] for process in active], axis=0)
    for process in workers:
        living = process.alive > 0
        living[: process.ready] = False
        busiest = cpu[living].sum()
        own = (process.series["cpu"] + process.series["brief_children_cpu"])[living].sum()
        idles = own < _ONLOOKER * busiest and busiest > _TRACE * process.alive[living].sum()
        silent = process.series["job_bytes"][living].sum() <= _ONLOOKER * moved[living].sum()
        # A rank that only waits for a slow one is still a rank.
        in_team = process.hints["pool_worker"] or _steps(process) or process.is_mpi_rank
        if (
            silent
            and not in_team
            and (idles or (own < _ONLOOKER * busiest and moved[living].any()))
        ):
            process.role = "other"


def _find_pipe_suppliers(workers: list[Process]) -> None:
    """In `unpack | train`, the first supplies the second."""
    readers = {(worker.node, worker.stdin_pipe) for worker in workers if worker.stdin_pipe}
    for worker in workers:
        if (worker.node, worker.stdout_pipe) in readers and not _steps(worker):
            worker.role = "loader"


def _tell_servers_from_workers(alike: list[Process]) -> None:
    """TensorFlow's workers and servers run the same code. Workers compute more, and exchange only
    with servers."""
    for process in sorted(alike, key=lambda p: -p.series["pool_cpu"].sum()):
        peers = Counter({peer: moved for peer, moved in process.peers.items() if peer in alike})
        for peer, moved in peers.items() if process.role == "worker" else ():
            if moved >= _ONLOOKER * max(peers.values()):
                peer.role = "server"


def _is_hub(process: Process) -> bool:
    """A server answers clients that run other code than it does."""
    most = max(process.peers.values(), default=0)
    clients = [p for p, moved in process.peers.items() if moved >= _ONLOOKER * most and moved]
    clients = [client for client in clients if client.role == "worker"]
    if (
        not clients
        or _steps(process)
        or process.hints["worker_or_server"]
        or not traffic.serves(process)
    ):
        return False
    if any(runs_code_of(client, process) for client in clients[:4]):
        return False
    if len(clients) > 1 or process.command[:2] != clients[0].command[:2]:
        return True
    # One of each could be the two stages of a pipeline.
    load, client_load = _cpu(process), _cpu(clients[0])
    answers = share(process, process.series["sent_bytes"]) > 0
    lopsided = max(load, client_load) > _LONE_SERVER_LOAD * min(load, client_load)
    return answers and lopsided
