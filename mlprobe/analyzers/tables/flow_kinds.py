"""What each flow carries: `shuffle`, `parameter_exchange`, `control`, or nothing known."""

import functools

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.merge.executors import drives_executors
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.tasks import aggregating
from mlprobe.analyzers.reduce.training_thread import NEGLIGIBLE_SHARE
from mlprobe.analyzers.vocabulary import TEAM, Activity, Role

# Heartbeats, rendezvous and task descriptions stay far below the flows that carry the data.
_CONTROL_BYTES = 100_000


def flow_kinds(attribution: Attribution) -> list[str | None]:
    run = attribution.run
    moved, fetched = (
        run.flows.sent_bytes + run.flows.received_bytes,
        run.all_tasks.remote_read_bytes,
    )
    small = moved < max(
        _CONTROL_BYTES, NEGLIGIBLE_SHARE * moved[run.flows.twin >= 0].to_numpy().max(initial=0)
    )
    shuffles = run.all_tasks.empty or fetched[~aggregating(run.all_tasks)].sum() > fetched.sum() / 2
    pythons = {python for executor in run.executors.values() for python in executor.pythons}

    @functools.cache
    def more_shuffling_s(process: Process) -> float:
        cells = attribution.ledgers[process].cells
        signs = {Activity.SHUFFLE: 1, Activity.PARAMETER_EXCHANGE: -1}
        return sum(signs.get(cell.activity, 0) * seconds.sum() for cell, seconds in cells.items())

    def kind(user: Process | None, peer: Process | None, is_small: bool) -> str | None:
        if not user or not peer or {user, peer} & pythons:
            return None
        if not (roles := {run.role(user), run.role(peer)}) <= {*TEAM}:
            return None if Role.LOADER in roles else "control"
        if user in run.executors and peer in run.executors and shuffles:
            return "shuffle"
        # A PySpark script only tells its own JVM what to do.
        if is_small or (drives_executors(user) and drives_executors(peer)):
            return "control"
        shuffling = more_shuffling_s(user) + more_shuffling_s(peer) > 0 and not user.jvm
        return "shuffle" if shuffling else "parameter_exchange"

    return [*map(kind, run.flows.user, run.flows.peer, small)]
