"""What the reader learns from glimpses of tensors, and what it leaves once a call is over."""

import itertools
import signal
import sys

from mlprobe.agents.sensors.python.cpython.frames import FrameReader
from mlprobe.agents.sensors.torch.modes import UNREAD
from tests.agents.inside.test_reader import started
from tests.harness import wait_until

TRAINING = """
import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(3)))
optimizer = torch.optim.SGD(model[2].parameters(), lr=0.1)
graph, dense = torch.eye(800), torch.rand(800, 400) + 1
rows, labels = torch.randn(400, 256), torch.tensor([1, -100, -100, -100] * 200)
print(flush=True)
while True:
    model.zero_grad()
    nn.functional.cross_entropy(graph @ (dense @ model(rows)) / 600, labels).backward()
    optimizer.step()
    model[1].weight.data.add_(1e-4)
"""
MOVING_ON = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
import torch
class Waits(torch.nn.Module):
    def forward(self, rows):
        print(flush=True)
        signal.sigwait([signal.SIGUSR1])


model, rows = Waits(), torch.ones(7, 3)
print(flush=True)
while True:
    model(rows)
    with torch.no_grad():
        print(flush=True)
        signal.sigwait([signal.SIGUSR1])
"""


def test_zeros_ignored_labels_and_weights_that_stay_are_counted(tmp_path):
    (script := tmp_path / "training.py").write_text(TRAINING)
    still, zeros, times_us = {}, {}, itertools.count(0, 10**9)

    def missing(_):
        for module, is_still in reader.still_weights.news(next(times_us)):
            still[module.name] = is_still
        zeros.update({shape: count / read for shape, read, count in reader.zeros.seen})
        return still != {"0": True, "1": False, "2": False} or len(zeros) < 2 or not reader.labels

    with started(sys.executable, script=script) as job:
        job.until(reader := job.reader(), missing)
    assert zeros[800, 800] > 0.99 and zeros[800, 400] == 0
    assert reader.ignored == 0.75 * reader.labels


def test_a_call_that_is_over_gets_no_mode_of_later_code(tmp_path):
    (script := tmp_path / "moving_on.py").write_text(MOVING_ON)
    with started(sys.executable, script=script) as job:
        job.process.stdout.readline()
        frames, late, timely = (
            FrameReader(job.interpreter, lambda f: f.line),
            job.reader(),
            job.reader(),
        )
        [(tid, state)] = job.interpreter.threads()
        wait_until(lambda: frames.stack(state, tid, 0)[-2] == 8)
        copies = frames.copies
        assert wait_until(lambda: timely.read(state, copies, 0)).grad == 1
        job.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: frames.stack(state, tid, 0)[0] == 17)
        assert timely.read(state, copies, 1).grad == 1
        assert late.read(state, copies, 1).grad == UNREAD
