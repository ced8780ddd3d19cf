"""One detector for each kind of finding. Each turns `Evidence` into a `Finding` or `None`."""

from typing import Any

from mlprobe.analyzers.findings import code, cores, hang, network, team
from mlprobe.analyzers.findings.finding import Evidence, Finding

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


def find_all(evidence: Evidence) -> list[dict[str, Any]]:
    training_s = evidence.run.training_s
    if not training_s or not evidence.run.counted:
        return []
    found = {detector.__name__: detector(evidence) for detector in _DETECTORS}
    return finding_rows(found, training_s)


def finding_rows(found: dict[str, Finding | None], training_s: float) -> list[dict[str, Any]]:
    rows = [
        {
            "kind": kind,
            "node": f.node,
            "cost_s": round(float(min(f.share, 1) * training_s), 3),
            "message": f.message,
            "fix": f.fix,
        }
        | f.details
        for kind, f in found.items()
        # A hang matters however short it is beside a week of training.
        if f and (f.share >= _SMALLEST_SHARE or kind == "hang")
    ]
    return sorted(rows, key=lambda row: -row["cost_s"])
