"""Our account of a 30-second job against its own: `python -m benchmarks.attribution`."""

import json
import tempfile
from pathlib import Path

from tests.harness import in_lab, job

with tempfile.TemporaryDirectory() as folder:
    summary, printed = in_lab(Path(folder), *job("pair.py", "timed", 30), bandwidth="200mbit")

for own in sorted(map(json.loads, printed.splitlines()), key=lambda own: own["rank"]):
    (ours,) = (process for process in summary["processes"] if process["rank"] == own["rank"])
    for activity, share in own["shares"].items():
        measured = ours["activities"][activity]
        print(
            f"rank {own['rank']} {activity:19} own {share:.1%}  ours {measured:.1%}  off by"
            f" {100 * abs(measured - share):.1f} points"
        )
    sent = sum(flow["sent_bytes"] for flow in summary["flows"] if flow["pid"] == ours["pid"])
    print(f"rank {own['rank']} {'bytes sent':19} ours / own = {sent / own['sent_bytes']:.6f}")
