"""The wrapper's and agent's memory over an hour: `python -m benchmarks.overhead.memory`."""

import sys
import tempfile
import time
from pathlib import Path

import psutil

MINUTES = (2, 15, 30, 45, 60)
job = [sys.executable, Path(__file__).with_name("jobs") / "trickle.py", str(MINUTES[-1] * 60 + 10)]
with tempfile.TemporaryDirectory() as folder:
    began = time.monotonic()
    wrapper = psutil.Popen([sys.executable, "-m", "mlprobe", "run", "-o", folder, "--", *job])
    for minute in MINUTES:
        time.sleep(began + minute * 60 - time.monotonic())
        (agent,) = (one for one in wrapper.children() if "mlprobe.agents.agent" in one.cmdline())
        resident = wrapper.memory_info().rss + agent.memory_info().rss
        recorded = sum(path.stat().st_size for path in Path(folder).iterdir())
        print(
            f"minute {minute}: {resident / 1e6:.1f} MB resident, {recorded / 1e6:.1f} MB recorded",
            flush=True,
        )
    wrapper.wait()
