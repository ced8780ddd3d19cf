"""The job does not wait for the agent to load, and that time is still the job's."""

import sys

from mlprobe.recording.reader import read
from tests.harness import profile

LOOP = "import time\nend = time.monotonic() + 3\nwhile time.monotonic() < end:\n    sum(range(99))"


def test_the_job_is_accounted_for_from_its_birth(tmp_path):
    summary = profile(tmp_path, sys.executable, "-c", LOOP)
    recording = read(next(tmp_path.glob("*.mlprobe")))
    origin_us, first_us = recording["ticks"].t_us[:2]
    assert origin_us == 0 <= recording["processes"].t_us[0] < first_us
    # Start-up is at most a guess of half of what was not seen, and a bin.
    born_s = recording["processes"].t_us[0] / 1e6
    assert summary["training"]["start_s"] <= born_s + 0.5
