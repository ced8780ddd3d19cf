"""The verdict in words: a headline, the evidence, and what weakens it."""

from functools import partial
from typing import Any

from mlprobe.analyzers import gpus, traffic
from mlprobe.analyzers.critical_path import path_of
from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.ledger import GPU_FULL
from mlprobe.analyzers.model import Process
from mlprobe.analyzers.prediction import new_length
from mlprobe.analyzers.run import Run
from mlprobe.analyzers.stragglers import Straggling
from mlprobe.analyzers.verdict import Judgement, judge
from mlprobe.analyzers.what_if import WhatIfs
from mlprobe.units import bit_rate, duration, percent, plural

_DOING = {
    "compute": "computing",
    "serialization": "serializing",
    "shuffle": "shuffling",
    "parameter_exchange": "exchanging parameters",
    "input": "on input",
    "checkpoint": "saving checkpoints",
    "gc": "collecting garbage",
    "idle": "sleeping",
    "unknown": "in code without stacks",
}
_SUPPLY = {
    "cpu": "Preparing the data takes CPU.",
    "cpu_queue": "Whatever prepares the data is short of cores.",
    "disk": "The data comes slowly from disk.",
    "network": "The data comes slowly over the network.",
    "idle": "Whatever prepares the data mostly sleeps.",
}
_STARVED_BY = {"cpu": "work on the CPU", "input": "the input", "network": "the network"}
# Smaller shares are not worth a line of evidence.
_WORTH_SAYING = 0.1
# A hang that stops this close to the end of training was what ended it.
_FINAL_S = 2.0


def verdict_of(
    run: Run,
    what_ifs: WhatIfs,
    straggling: Straggling | None,
    phases: list[dict[str, Any]],
    stalls: list[dict[str, Any]],
) -> dict[str, Any]:
    last_bins = run.hung[run.window.bins][-int(_FINAL_S / run.grid.step_s) - 1 :]
    final_hang_s = float(run.hung.sum() * run.grid.step_s * last_bins.any())
    judgement = judge(run.causes, what_ifs.whole, what_ifs.length, straggling, final_hang_s)
    doubts = _doubts(run, judgement)
    changes = []
    if phases and judgement.via != "hang":
        judgement.cap_confidence("medium")
        steps = (f"{phase['bottleneck']} until {duration(phase['end_s'])}" for phase in phases)
        changes = [f"The bottleneck changes during the run: {', '.join(steps)}."]
    if stalls and judgement.via != "hang":
        changes.append(_stall_line(stalls))
    reason = _reason(run, judgement) if judgement.bottleneck == "unknown" else None
    culprit = judgement.culprit
    return {
        "bottleneck": judgement.bottleneck,
        "activity": judgement.activity,
        "resource": judgement.resource,
        "reason": reason,
        "confidence": judgement.confidence,
        "node": culprit.node if culprit else None,
        "pid": culprit.pid if culprit else None,
        "headline": _headline(run, judgement),
        "evidence": [*filter(None, [reason]), *changes, *_evidence(run, judgement), *doubts],
    }


def phase_rows(run: Run, stretches: list[slice]) -> list[dict[str, Any]]:
    """Empty unless the bottleneck changes."""
    rows: list[dict[str, Any]] = []
    for bins in stretches:
        path = path_of(run, bins)
        judgement = judge(run.causes.during(bins), path, partial(new_length, path))
        rows.append(
            {
                "start_s": round(run.grid.time_s(bins.start), 3),
                "end_s": round(run.grid.time_s(bins.stop), 3),
                "bottleneck": judgement.bottleneck,
                "headline": _headline(run, judgement).replace("of training", "of this phase"),
            }
        )
    return rows if len({row["bottleneck"] for row in rows}) > 1 else []


def _stall_line(stalls: list[dict[str, Any]]) -> str:
    longest, *others = stalls
    place = f", at {longest['at']}" if longest["at"] else ""
    again = f", and {plural(len(others), 'more time')}" if others else ""
    return (
        f"Training stalled for {duration(longest['duration_s'])} after"
        f" {duration(longest['start_s'])}{place} on {longest['node']}{again}."
    )


def _who(process: Process) -> str:
    if process.role == "worker" and process.rank is not None:
        return f"rank {process.rank} ({process.name})"
    return f"the {process.role} ({process.name})"


def _headline(run: Run, judgement: Judgement) -> str:
    share, doing = percent(judgement.share), _DOING[judgement.activity]
    several = sum(process.slots for process in run.counted) > 1
    they, s = ("workers", "") if several else ("the job", "s")
    match judgement.bottleneck, judgement.via:
        case "cpu", "provider" if judgement.culprit:
            waiting = percent(run.causes.share(via="provider", process=judgement.culprit))
            return (
                f"CPU-bound: {they} wait{s} for {waiting} of training on"
                f" {_who(judgement.culprit)}, which is busy {doing}."
            )
        case "cpu", _ if judgement.resource == "cpu_queue":
            return f"CPU-bound: {share} of training goes to CPU, mostly to waiting for a core."
        case "cpu", _:
            what = "" if judgement.activity == "unknown" else f", mostly {doing}"
            return f"CPU-bound: {share} of training goes to CPU work{what}."
        case "network", _ if judgement.by_latency:
            return f"Network-bound: round trips take {share} of training."
        case "network", _:
            return f"Network-bound: {they} wait{s} on the wire for {share} of training."
        case "straggler", _ if judgement.culprit:
            return (
                f"Straggler: the others wait for {_who(judgement.culprit)} for {share} of training."
            )
        case "straggler", _:
            return f"Stragglers: workers wait for a different one each step, {share} of training."
        case "input", _:
            return f"Input-bound: {share} of training goes to getting data."
        case "disk", _:
            return f"Disk-bound: {they} wait{s} for the disk for {share} of training."
        case "gpu", _:
            return f"GPU-bound: {they} wait{s} for the GPU for {share} of training."
        case "idle", _:
            return f"Idle: the job itself sleeps for {share} of its time."
        case _, "too_short":
            return "No verdict: too little of the job was seen."
        case _, "hang":
            return "Hung: processes waited for each other, and nothing moved."
        case _, "unrecorded":
            return f"No verdict: {share} of training is spent waiting for something unrecorded."
    return f"No verdict: {share} of training could not be placed."


def _reason(run: Run, judgement: Judgement) -> str:
    if judgement.via == "too_short":
        return (
            f"The job ran for {duration(run.training_s)} after its start-up, which is too short to"
            " judge. Give it a few seconds of work."
        )
    if judgement.via == "hang":
        return "A hang is not a matter of speed. The hang finding has each process's last stack."
    if judgement.via == "unrecorded":
        endpoints = traffic.outside_endpoints(run.flows, run.processes)
        if not endpoints and _uses(run, "mpi", "nccl", "ibverbs"):
            return "The workers exchange over shared memory, NVLink or RDMA, which cannot be seen."
        where = f" at {', '.join(endpoints[:2])}" if endpoints else ""
        return (
            f"The job waits for a process{where} that was not recorded. Put `mlprobe run` around"
            " that process too (inside the container, or after srun), or name its host in --hosts."
        )
    if any(process.holds_gpu and "gpu_busy" not in process.series for process in run.counted):
        return "The job holds a GPU, and without NVML its work cannot be told from waiting for it."
    return "A sensor that this verdict needs was off. `mlprobe doctor` says how to fix it."


def _uses(run: Run, *libraries: str) -> bool:
    return any(process.libraries.intersection(libraries) for process in run.counted)


def _evidence(run: Run, judgement: Judgement) -> list[str]:
    if judgement.via in ("too_short", "hang"):
        return []
    lines = []
    causes = run.causes
    if judgement.bottleneck == "straggler" and judgement.culprit:
        queued = judgement.resource == "cpu_queue"
        extra = "waiting for a core" if queued else _DOING[judgement.activity]
        lines.append(f"It runs the same code as the others, and spends its extra time {extra}.")
    if judgement.bottleneck == "input" and judgement.resource in _SUPPLY:
        lines.append(_SUPPLY[judgement.resource])
    lines += [_cpu_line(run), _rdma_line(run) or _network_line(run)]
    if judgement.bottleneck == "network":
        lines.reverse()

    in_turn = causes.share(via="turn") + causes.share(via="slower")
    if judgement.bottleneck != "straggler" and in_turn >= _WORTH_SAYING:
        lines.append(
            f"Workers wait for each other's turn (the bubble) {percent(in_turn)} of the time."
        )
    if (serializing := causes.share(activity="serialization")) >= _WORTH_SAYING:
        beneath = causes.share(activity="serialization", enclosing="shuffle")
        part = f" ({percent(beneath)} for shuffles)" if beneath >= _WORTH_SAYING / 2 else ""
        lines.append(
            f"Serialization, and waiting for it, takes {percent(serializing)} of training{part}."
        )
    if (busy := gpus.busy(run)) is not None:
        starved = busy < GPU_FULL and _STARVED_BY.get(judgement.bottleneck)
        why = f": {starved} starves it" if starved else ""
        lines.append(f"The GPU is busy {percent(busy)} of the time{why}.")
    name, share = judgement.runner_up
    if share >= _WORTH_SAYING and name != "unknown":
        name = name.replace("cpu", "CPU").replace("gpu", "GPU")
        lines.append(
            f"Next in line is {name}, with {percent(share)}."
            if share <= judgement.share
            else f"More time goes to {name} ({percent(share)}), but speeding it up buys less."
        )
    if run.training_s < run.grid.wall_s / 2:
        outside = duration(run.grid.wall_s - run.training_s)
        lines.append(f"Start-up and teardown took {outside}, most of the run, and are not judged.")
    return lines


def _cpu_line(run: Run) -> str:
    during = run.window.bins
    used_s = sum(
        (p.series["cpu"] + p.series["brief_children_cpu"])[during].sum() for p in run.processes
    )
    line = f"The job uses {ratio(used_s, run.training_s):.1f} cores"
    queued = run.mean({p: p.time(lambda cell: cell.resource == "cpu_queue") for p in run.counted})
    if queued >= _WORTH_SAYING:
        line += f", and workers wait for a free core {percent(queued)} of the time"
    for node in run.nodes:
        if (
            node.quota_cores
            and node.series["throttled"][during].sum() > _WORTH_SAYING * run.training_s
        ):
            return f"{line}: its cgroup throttles it to {node.quota_cores:g} cores."
    return f"{line}."


def _rdma_line(run: Run) -> str | None:
    during = run.window.bins
    nodes = [node for node in run.nodes if node.series.get("rdma", run.grid.zeros())[during].any()]
    if not nodes:
        return None
    busiest = max(nodes, key=lambda node: node.series["rdma"][during].sum())
    busy = min(busiest.series["rdma"][during].sum() / run.training_s, 1)
    sent = bit_rate(busiest.series["rdma_sent_bytes"][during].sum() / run.training_s)
    return f"{busiest.header.node} sends {sent} over RDMA, which keeps a port {percent(busy)} busy."


def _network_line(run: Run) -> str:
    rows = run.flow_bins[run.flow_bins.bin.between(run.window.start, run.window.end - 1)]
    about = run.flows[["loopback", "node"]].loc[rows.flow]
    crossing = ~about.loopback.to_numpy(dtype=bool)
    by_node = (
        rows[crossing]
        .groupby(about.node.to_numpy()[crossing])[["sent_bytes", "received_bytes"]]
        .sum()
    )
    if by_node.to_numpy().sum() > 0:
        busiest = by_node.iloc[int(by_node.max(axis=1).argmax())]
        sent, received = (bit_rate(moved / run.training_s) for moved in busiest)
        busy = percent(run.mean({process: process.series["wire"] for process in run.counted}))
        hidden = run.overlap()
        behind = f" ({percent(hidden)} hidden behind work)" if hidden >= _WORTH_SAYING else ""
        return (
            f"Bytes are on the wire {busy} of the time{behind};"
            f" {busiest.name} sends {sent} and gets {received}."
        )
    if moved := rows.sent_bytes.sum():
        rate = bit_rate(moved / run.training_s)
        return f"All TCP traffic ({rate}) stays on loopback, which costs CPU and no network time."
    if len(run.counted) > 1:
        workers = plural(sum(p.role == "worker" for p in run.counted), "worker")
        return f"No TCP traffic among {workers}. Pipes, shared memory and RDMA are not seen."
    return "No TCP traffic was seen during training."


def _doubts(run: Run, judgement: Judgement) -> list[str]:
    """Lower the confidence for what could not be seen, and say why."""
    doubts = []
    states = {
        (name, state)
        for node in run.nodes
        for name, state in node.sensors[["name", "state"]].to_numpy()
    }
    unseen = run.mean({p: p.time(lambda cell: cell.activity == "unknown") for p in run.counted})
    if ("flows", "off") in states:
        judgement.cap_confidence("medium")
        doubts.append("TCP state could not be read, so waits on the network were not seen.")
    if {("remote_agent", "off"), ("remote_agent", "partial")} & states:
        judgement.cap_confidence("medium")
        doubts.append("A host was lost or never reached. The verdict is of what was recorded.")
    if unseen > 0.5 and judgement.bottleneck == "cpu":
        by_mpirun = any("OMPI_COMM_WORLD_RANK" in p.variables for p in run.counted)  # if static
        spins = (_uses(run, "mpi") or by_mpirun) and len(run.counted) > 1
        judgement.cap_confidence("low" if spins else "medium")
        doubts.append(
            "MPI spins while it waits, and without stacks that reads as work."
            if spins
            else "Without stacks, CPU time is counted but not split by activity."
        )
    for level, doubt in gpus.doubts(run, judgement.bottleneck):
        judgement.cap_confidence(level)
        doubts.append(doubt)
    if (
        judgement.bottleneck != "unknown"
        and run.causes.share(bottleneck="unknown") > 2 * _WORTH_SAYING
    ):
        judgement.cap_confidence("medium")
        doubts.append(
            f"{percent(run.causes.share(bottleneck='unknown'))} of the time has no known cause."
        )
    if run.ranks > max(sum(p.role in ("worker", "server", "driver") for p in run.processes), 1):
        judgement.cap_confidence("medium")
        doubts.append(f"The job has {run.ranks} ranks, and not all were recorded.")
    return doubts
