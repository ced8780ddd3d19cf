"""What a trace shows to be wrong, and what to do about it."""

from collections.abc import Iterator

from mlprobe.analyzers.findings.finding import LARGE, NOTICEABLE
from mlprobe.analyzers.platforms import torch_remedies
from mlprobe.analyzers.summary import FindingRow
from mlprobe.analyzers.traces.team import Team
from mlprobe.analyzers.vocabulary import Bottleneck
from mlprobe.analyzers.vocabulary import TracePart as Part
from mlprobe.importers.traces.kinds import EventKind
from mlprobe.units import brief, percent, plural, size

# What a worker's time went on, to follow "in".
SPENT_IN = {
    Part.KERNELS: "kernels",
    Part.OPERATORS: "operators on the CPU",
    Part.PYTHON: "Python between operators",
    Part.LAUNCHES: "Python between launches",
    Part.SYNC: "synchronisations",
    Part.COPIES: "copies",
    Part.INPUT: "fetching batches",
    Part.SLEEP: "sleep",
    Part.UNSEEN: "code outside PyTorch",
}
KINDS = {
    Part.WAIT: "straggler",
    Part.INPUT: "slow_input",
    Part.LAUNCHES: "launch_bound",
    Part.SYNC: "gpu_sync",
    Part.COPIES: "gpu_copies",
}


def findings_of(team: Team) -> list[FindingRow]:
    rows = [
        FindingRow(KINDS[part], node, round(share * team.traced_s, 6), message, fix)
        for part, share, node, message, fix in _found(team)
    ]
    return sorted(rows, key=lambda row: -(row.cost_s or 0))


def _found(team: Team) -> Iterator[tuple[Part, float, str | None, str, str]]:
    parts, place = team.parts, team.whole.place
    if team.misses_gpu:
        return
    if team.late is not None:
        late, table = team.workers[team.late], team.waits.table
        own = table[(table.worker == team.late) & table.wait_s.notna()]
        last = f"{(own.late == team.late).sum():,} of {plural(len(own), 'collective')}"
        message = f"{late.name.capitalize()} comes last to {last}.{_extra(team, team.late)}"
        yield (
            Part.WAIT,
            team.others_wait(team.late),
            late.source.host,
            message,
            fix_for(Part.WAIT, team),
        )
    who = "The GPU waits" if team.on_gpu else "Training waits"
    kernels = team.named(EventKind.KERNEL)
    mean_s = kernels.total_s.sum() / max(kernels["count"].sum(), 1)
    messages = {
        Part.INPUT: f"{who} for the next batch",
        Part.LAUNCHES: f"Kernels take {brief(mean_s)} on average, and the GPU waits for the next",
        Part.SYNC: f"The host stops for a result{place(Part.SYNC)}, and the GPU then idles",
        Part.COPIES: "The GPU waits for copies to or from the host",
    }
    for part, message in messages.items():
        share = team.causes[Bottleneck.INPUT] if part is Part.INPUT else parts[part]
        # Even a GPU that is well fed has gaps between its kernels.
        if share >= (LARGE if part is Part.LAUNCHES else NOTICEABLE):
            yield (
                part,
                share,
                None,
                f"{message} for {percent(share)} of the time.",
                fix_for(part, team),
            )


def _extra(team: Team, late: int) -> str:
    """A sentence that begins with a space, or nothing."""
    seconds, worker = team.seconds[list(SPENT_IN)], team.workers[late]
    extra_s = seconds.iloc[late] - seconds.drop(index=late).median()
    if extra_s.max() <= 0:
        return ""
    part, steps = list(SPENT_IN)[extra_s.argmax()], len(worker.steps)
    more = f"{brief(extra_s.max() / (steps or 1))} more{' a step' * bool(steps)}"
    return f" It spends {more} than the others on {SPENT_IN[part]}{worker.split.place(part)}."


def fix_for(part: Part, team: Team) -> str:
    """The first thing to do when most of the time goes on this part."""
    at = team.whole.place(part)
    match part:
        case Part.KERNELS:
            return (
                "The GPU is kept busy. Start with its dearest kernels: use mixed precision and"
                " `torch.compile` if you do not, and then a faster GPU."
            )
        case Part.OPERATORS if team.on_gpu:
            return f"Move the host's work{at} to the GPU, or out of the loop."
        case Part.OPERATORS:
            return f"Make the work{at} cheaper, or give each process more or faster cores."
        case Part.PYTHON:
            return _torch("compile_step")
        case Part.LAUNCHES if team.named(EventKind.LAUNCH).name.str.contains("GraphLaunch").any():
            return f"Use larger batches, or bring the code{at} into the job's CUDA graphs too."
        case Part.LAUNCHES:
            return _torch("fewer_launches")
        case Part.SYNC:
            return _torch("sync_less", at="")
        case Part.COPIES if team.named(EventKind.COPY).name.head(1).str.contains("Pinned").any():
            return "Keep more of the data on the GPU, or copy on a second stream while it computes."
        case Part.COPIES:
            return _torch("copy_ahead", at=at)
        case Part.INPUT:
            return _for_input(team)
        case Part.WAIT if team.late is not None:
            late = team.workers[team.late].name
            return f"Give {late} the same work as the others, or move it to a machine like theirs."
        case Part.WAIT:
            return "Even out the ranks' work in each step, such as with batches of similar length."
        case Part.TRANSFER | Part.COLLECTIVES:
            return _for_exchange(part, team)
        case Part.SLEEP:
            return f"Remove or shorten the sleep{at}."
    return f"Run the job under `mlprobe run`, which sees what the host does{at}."


def _torch(remedy: str, **values: str) -> str:
    does = next(one.does for one in torch_remedies.REMEDIES if one.id == remedy)
    return does.format(model="model", **values)


def _for_input(team: Team) -> str:
    loaders = " ".join(team.named(EventKind.INPUT).name)
    if "_MultiProcessing" in loaders:
        return "Raise the DataLoader's `num_workers`, or make each sample cheaper to load."
    if "_SingleProcess" in loaders:
        return "Give the DataLoader `num_workers`, so that it loads while the model trains."
    return "Load the next batch in other processes while the model trains."


def _for_exchange(part: Part, team: Team) -> str:
    table = team.waits.table
    if part is Part.COLLECTIVES and team.missing_ranks:
        return "Report on the traces of all ranks together, to tell a slow link from a late rank."
    dearest = (table.end_s - table.start_s).groupby(table.operation).sum().idxmax()
    sizes = table.bytes[table.operation == dearest].dropna()
    each = f" ({size(sizes.mean())} each, on average)" if len(sizes) else ""
    if dearest in ("send", "recv"):
        return "Even out the pipeline's stages, or cut each batch into more micro-batches."
    if dearest == "all_reduce":
        return f"Make fewer `all_reduce` calls{each}. {_torch('accumulate')}"
    return (
        f"Make fewer or smaller `{dearest}` calls{each}, or overlap them with compute, before"
        " buying a faster link."
    )
