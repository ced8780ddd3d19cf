"""One detector for each kind of finding. Each turns `Evidence` into a `Finding` or `None`."""

from mlprobe.analyzers import platforms
from mlprobe.analyzers.findings import code, cores, hang, network, team
from mlprobe.analyzers.findings.finding import Evidence
from mlprobe.analyzers.summary import FindingRow

# A detector's name is its finding's kind.
_DETECTORS = (
    network.wrong_interface,
    network.hot_server,
    network.saturated_link,
    network.nagle_stall,
    network.round_trips,
    cores.cpu_throttled,
    cores.cpu_affinity,
    cores.oversubscription,
    code.serialization_hotspot,
    code.slow_input,
    code.checkpoint_stall,
    code.gc_pauses,
    code.gil_contention,
    team.straggler,
    team.skew,
    team.driver_bound,
    hang.hang,
)
# Smaller costs are not worth the reader's time.
_SMALLEST_SHARE = 0.05


def find_all(evidence: Evidence) -> list[FindingRow]:
    run, rows = evidence.run, []
    packages = {name for process in run.processes for name in process.holdings.libraries}
    stacks = {id(s): s for p in run.processes for s in p.code.stacks.values()}.values()
    packages |= {stack.frames[-1].package for stack in stacks}
    for detector in _DETECTORS if run.window.length_s and run.counted else ():
        kind, found = detector.__name__, detector(evidence)
        # A hang matters however short it is beside a week of training.
        if found and (found.share >= _SMALLEST_SHARE or found.stacks):
            cost_s = round(float(min(found.share, 1) * run.window.length_s), 3)
            fix = platforms.fix_for(kind, packages) or found.fix
            rows.append(
                FindingRow(kind, found.node or None, cost_s, found.message, fix, found.stacks)
            )
    return sorted(rows, key=lambda row: -(row.cost_s or 0))
