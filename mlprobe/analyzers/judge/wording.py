"""The verdict in words: a headline, the reason if there is no verdict, and the evidence."""

from collections import Counter
from collections.abc import Iterator

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.causes import Via
from mlprobe.analyzers.costs.table import Costs
from mlprobe.analyzers.grid import FULL
from mlprobe.analyzers.judge import gpus
from mlprobe.analyzers.judge.bottleneck import Choice
from mlprobe.analyzers.judge.critical_path import Path
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.model import Process, TraceFacts
from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.analyzers.reduce.tasks import whole_tasks
from mlprobe.analyzers.reduce.wire import address_of
from mlprobe.analyzers.summary import Stall
from mlprobe.analyzers.vocabulary import Activity, Bottleneck, Resource, Role, TracePart
from mlprobe.recording.schema import LEFT_RUNNING
from mlprobe.units import bit_rate, duration, percent, plural, size

_DOING = {
    Activity.COMPUTE: "computing",
    Activity.SERIALIZATION: "serializing",
    Activity.SHUFFLE: "shuffling",
    Activity.PARAMETER_EXCHANGE: "exchanging parameters",
    Activity.INPUT: "getting data",
    Activity.CHECKPOINT: "saving checkpoints",
    Activity.GC: "collecting garbage",
    Activity.IDLE: "sleeping",
    Activity.UNKNOWN: "in code without stacks",
}
_SUPPLY = {
    Resource.CPU: "Preparing the data takes CPU.",
    Resource.CPU_QUEUE: "Whatever prepares the data is short of cores.",
    Resource.DISK: "The data comes slowly from disk.",
    Resource.NETWORK: "The data comes slowly over the network.",
    Resource.IDLE: "Whatever prepares the data mostly sleeps.",
}
_STARVED_BY = {"cpu": "work on the CPU", "input": "the input", "network": "the network"}
# Smaller shares are not worth a line of evidence.
_WORTH_SAYING = 0.1


def _who(process: Process, run: Run) -> str:
    if run.trace:
        return process.name
    if process in run.executors:  # in local mode, where it is awaited as the driver
        return f"the driver ({process.name})"
    rank = run.ranks.get(process)
    return f"{f'the {run.role(process)}' if rank is None else f'rank {rank}'} ({process.name})"


def headline(choice: Choice, path: Path, attribution: Attribution) -> str:
    run, share = attribution.run, percent(choice.share)
    mostly = "" if choice.activity is Activity.UNKNOWN else f", mostly {_DOING[choice.activity]}"
    wait = "workers wait" if run.worker_count() > 1 else "the job waits"
    who = choice.culprit and _who(choice.culprit, run)
    match choice.bottleneck, choice.via:
        case Bottleneck.CPU, Via.PROVIDER if who:
            return f"CPU-bound: {share} of training depends on the CPU of {who}{mostly}."
        case Bottleneck.CPU, _ if choice.resource is Resource.CPU_QUEUE:
            return f"CPU-bound: {share} of training depends on the CPU, mostly waiting for a core."
        case Bottleneck.CPU, _:
            return f"CPU-bound: {share} of training depends on the CPU{mostly}."
        case Bottleneck.NETWORK, _ if run.trace:  # which cannot tell a link from an unseen rank
            return f"Communication-bound: {share} of training goes to waiting for collectives."
        case Bottleneck.NETWORK, _ if path.latency > path.transfer:
            return f"Network-bound: round trips take {share} of training."
        case Bottleneck.NETWORK, _:
            return f"Network-bound: {share} of training goes to waiting for the network."
        case Bottleneck.STRAGGLER, _ if who:
            return f"Straggler: {share} of training goes to waiting for {who}."
        case Bottleneck.STRAGGLER, _:
            return (
                f"Stragglers: {share} of training goes to waiting for each step's slowest worker."
            )
        case Bottleneck.INPUT, _:
            return f"Input-bound: {share} of training goes to getting data."
        case Bottleneck.DISK, _:
            return f"Disk-bound: {wait} for the disk for {share} of training."
        case Bottleneck.GPU, _:
            return f"GPU-bound: {wait} for the GPU for {share} of training."
        case Bottleneck.IDLE, _:
            return f"Idle: the job itself sleeps for {share} of training."
        case _, None:
            return "No verdict: too little of the job was seen."
        case _, Via.HANG:
            return "Hung: processes waited for each other, and nothing moved."
        case _, Via.PROVIDER if run.is_log:
            return f"Driver-bound or idle: the log alone cannot explain {share} of training."
        case _ if run.is_log:
            return f"The log alone cannot explain {share} of training."
        case _ if run.trace and run.trace.misses_gpu:
            return "No verdict: the trace has the host's side of a job on GPUs, and not theirs."
        case _ if run.trace:
            return f"No verdict: {share} of training is spent outside PyTorch's operators."
        case _, Via.UNRECORDED:
            return f"No verdict: {share} of training is spent waiting for something unrecorded."
    return f"No verdict: {share} of training could not be placed."


def reason(choice: Choice, run: Run) -> str:
    """Why the bottleneck is unknown."""
    if run.is_log:
        why = "Tasks were in Python, on a GPU, on input or waiting for a core."
        if run.tasks.empty:
            return "The log holds no finished task."
        if choice.via is Via.PROVIDER:
            why = "Mostly no task ran: the driver was working, or the application was idle."
        elif run.tasks.cpu_s.isna().all():
            why = "Spark logs no CPU time before version 2.1."
        return f"{why} Run the job under `mlprobe run` to see it."
    if run.trace:
        return _unseen_in(run.trace)
    if run.sensor_is(LEFT_RUNNING, "partial"):
        return "The command left its work running. Record that with `mlprobe attach`."
    if choice.via is None:
        return (
            f"The job ran for {duration(run.window.length_s)} after its start-up, which is too"
            " short to judge. Give it a few seconds of work."
        )
    if choice.via is Via.HANG:
        return "A hang is not a matter of speed. The hang finding has each process's last stack."
    if choice.via is Via.UNRECORDED:
        if not (endpoints := _outside_endpoints(run)) and (
            run.uses("mpi", "nccl", "ibverbs") or run.has_gpu_ranks
        ):
            return "The workers exchange over shared memory, NVLink or RDMA, which cannot be seen."
        where = f" at {', '.join(endpoints[:2])}" if endpoints else ""
        return (
            f"The job waits for a process{where} that was not recorded. Put `mlprobe run` around"
            " that process too (inside the container, or after srun), or name its host in --hosts."
        )
    if unseen := gpus.why_unseen(run):
        return unseen
    return "A sensor that this verdict needs was off. `mlprobe doctor` says how to fix it."


def _unseen_in(trace: TraceFacts) -> str:
    if not trace.misses_gpu:
        return (
            "A trace does not show whether the host computes or waits outside of operators. Run the"
            " job under `mlprobe run` to see it."
        )
    if trace.complete:
        return (
            "The job uses GPUs, and their events are not in the trace. Add `ProfilerActivity.CUDA`"
            " to the profiler's `activities`."
        )
    return "The file ends before the GPU's events, which PyTorch writes last. Export it again."


def _outside_endpoints(run: Run) -> list[str]:
    """Where the job's unrecorded peers are, the busiest first."""
    outside = run.flows[(run.flows.twin < 0) & run.flows.user.notna()]
    # The port of a peer that called us says nothing.
    names = outside.remote.where(~outside.accepted.astype(bool), outside.remote.map(address_of))
    moved = (outside.sent_bytes + outside.received_bytes).groupby(names).sum()
    return moved[moved > 0].sort_values(ascending=False).index.tolist()


def evidence(
    choice: Choice, attribution: Attribution, costs: Costs, stalls: list[Stall]
) -> Iterator[str]:
    run, bottleneck = attribution.run, choice.bottleneck
    if choice.via is None:
        yield from _slowest_in_start_up(run)
    if choice.via in (None, Via.HANG):
        return
    second, its_share = choice.runner_up
    if its_share > choice.share and second is not Bottleneck.UNKNOWN:
        name = second.replace("cpu", "CPU").replace("gpu", "GPU")
        yield f"More time goes to {name} ({percent(its_share)}), but speeding it up buys less."
    if run.trace:
        yield from _trace_lines(bottleneck, run.trace, costs)
        return
    for stall in stalls[:1]:
        place = f", at {stall.at}" if stall.at else ""
        again = f", and {plural(len(stalls) - 1, 'more time')}" if stalls[1:] else ""
        yield (
            f"Training stalled for {duration(stall.duration_s)} after"
            f" {duration(stall.start_s)}{place} on {stall.node}{again}."
        )
    if bottleneck is Bottleneck.STRAGGLER and choice.culprit:
        queued = choice.resource is Resource.CPU_QUEUE
        extra = "waiting for a core" if queued else _DOING[choice.activity]
        yield f"The straggler spends its extra time {extra}."
    if bottleneck is Bottleneck.INPUT and choice.resource in _SUPPLY:
        yield _SUPPLY[choice.resource]
    lines = _log_lines(run) if run.is_log else [_cpu_line(attribution), _network_line(attribution)]
    yield from reversed(lines) if bottleneck is Bottleneck.NETWORK else lines

    in_turn = costs.where(lambda cost: cost.via in (Via.TURN, Via.SLOWER)).share
    if bottleneck is not Bottleneck.STRAGGLER and in_turn >= _WORTH_SAYING:
        yield (
            "Workers take turns: one has nothing to do until another has done its part. In a"
            " pipeline, that is called the bubble."
        )
    beneath = costs.where(lambda cost: cost.end.enclosing is Activity.SHUFFLE).share
    if beneath >= _WORTH_SAYING / 2:
        yield f"Serializing for shuffles takes {percent(beneath)} of training."
    if (busy := gpus.busy(run, run.window.bins)) is not None:
        starved = busy < FULL and _STARVED_BY.get(bottleneck)
        why = f": {starved} starves it" if starved else ""
        yield f"The GPU is busy {percent(busy)} of the time{why}."
        if sm_percent := gpus.counter(run, "sm_percent"):
            yield f"Its SMs are active {percent(sm_percent / 100)} of the time."
    if (outside_s := run.grid.wall_s - run.window.length_s) > run.window.length_s:
        outside = duration(outside_s)
        yield f"Start-up and teardown took {outside}, most of the run, and are not judged."
        yield from _slowest_in_start_up(run)


def _slowest_in_start_up(run: Run) -> Iterator[str]:
    """The user's line that took longer than all of training. Imports are nobody's fault."""
    seconds: Counter[Frame] = Counter()
    for worker in run.counted:
        for stack, time_s in worker.code.stack_seconds(end_s=run.window.start_s):
            if stack.site and not any("importlib" in frame.file for frame in stack.frames):
                seconds[stack.site[-1]] += time_s / len(run.counted)  # type: ignore[assignment]
    for line, time_s in seconds.most_common(1):
        if time_s > max(run.window.length_s, 1):
            yield f"Before training, {duration(time_s)} went to {line.place}."


def _trace_lines(bottleneck: Bottleneck, trace: TraceFacts, costs: Costs) -> Iterator[str]:
    if trace.misses_gpu:
        yield f"The host waits for batches for {percent(trace.parts[TracePart.INPUT])} of training."
        return
    its = costs.where(lambda cost: cost.bottleneck is bottleneck)
    if bottleneck is Bottleneck.UNKNOWN and its.line:
        yield f"That is most of all at {its.line.place}."
    if trace.parts[TracePart.KERNELS] and bottleneck is not Bottleneck.GPU:
        starved = _STARVED_BY.get(bottleneck)
        why = f": {starved} starves it" if starved else ""
        yield f"The GPU computes for {percent(trace.parts[TracePart.KERNELS])} of training{why}."
    transfer, wait = trace.parts[TracePart.TRANSFER], trace.parts[TracePart.WAIT]
    if transfer + wait:
        unsplit = trace.parts[TracePart.COLLECTIVES]
        either = f", and {percent(unsplit)} to either" if percent(unsplit) != "0%" else ""
        yield (
            f"In collectives, {percent(transfer)} of training goes to transfers, {percent(wait)} to"
            f" waiting for the last rank{either}."
        )


def _log_lines(run: Run) -> list[str]:
    tasks = run.tasks
    local, remote = size(tasks.local_read_bytes.sum()), size(tasks.remote_read_bytes.sum())
    return [
        f"{plural(len(whole_tasks(tasks)), 'task')} ran for {duration(tasks.run_s.sum())} in all.",
        f"Shuffles read {local} locally and {remote} remotely.",
    ]


def _cpu_line(attribution: Attribution) -> str:
    run = attribution.run
    cores = sum({node.core_set: node.cores for node in run.nodes}.values())
    used = sum(run.rate(process.cpu) for process in run.processes)
    line = f"The job uses {used:.1f} of {plural(cores, 'core')}"
    queued = run.mean(lambda process: attribution.ledgers[process].cells.on(Resource.CPU_QUEUE))
    if queued >= _WORTH_SAYING:
        line += ", and workers wait for a free one"
    for machine in (node.machine for node in run.nodes):
        if machine.quota_cores and run.rate(machine.throttled) > _WORTH_SAYING:
            return f"{line}: a CPU limit holds it to {machine.quota_cores:g} cores."
    return f"{line}."


def _network_line(attribution: Attribution) -> str:
    run, rows = attribution.run, attribution.run.flow_bins_in_window()
    ports = [
        (run.rate(node.machine.rdma), run.rate(node.machine.rdma_sent_bytes), node.name)
        for node in run.nodes
        if node.machine.rdma is not None and node.machine.rdma_sent_bytes is not None
    ]
    busy, sent, name = max(ports, default=(0, 0, ""))
    if busy and run.spans_nodes:
        full = percent(min(busy, 1))
        return f"{name} sends {bit_rate(sent)} over RDMA, which keeps a port {full} busy."
    if run.sensor_is("flows", "off"):
        return "TCP traffic could not be seen."
    about = run.flows[["loopback", "node"]].loc[rows.flow]
    crossing = ~about.loopback.to_numpy(dtype=bool)
    by_node = rows[crossing].groupby(about.node.to_numpy()[crossing])
    if (moved := by_node[["sent_bytes", "received_bytes"]].sum()).to_numpy().sum() > 0:
        busiest, hidden = moved.iloc[int(moved.max(axis=1).argmax())], attribution.overlap()
        out, back = (bit_rate(count / run.window.length_s) for count in busiest)
        line = f"{busiest.name} sends {out} and gets {back}."
        if hidden and hidden >= _WORTH_SAYING:
            line += f" For {percent(hidden)} of training, workers compute while it is sent."
        return line
    if local := rows.sent_bytes.sum():
        rate = bit_rate(local / run.window.length_s)
        return f"All TCP traffic ({rate}) stays on loopback, which costs CPU and no network time."
    if len(run.having(Role.WORKER)) > 1:
        workers = plural(run.worker_count(), "worker")
        return f"No TCP traffic among {workers}. Pipes, shared memory and RDMA are not seen."
    return "No TCP traffic was seen during training."
