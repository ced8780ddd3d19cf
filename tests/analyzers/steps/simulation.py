"""Records imagined training loops as an agent would, so that the true steps are known exactly.

A job is a function that drives a `Worker`, and no time passes while it runs.
"""

import contextlib
import random
from functools import partial

import mlprobe
from mlprobe.agents.sensors.python.cpython.loops import MOST_LOOPS
from mlprobe.agents.sensors.steps.thinning import Thinner
from mlprobe.recording.header import Header
from mlprobe.recording.writer import Writer

LIBRARY_FRAMES = {
    "forward": ("_call_impl", "torch.nn.modules.module"),
    "backward": ("backward", "torch.autograd"),
    "optimizer": ("step", "torch.optim.sgd"),
    "data": ("__next__", "torch.utils.data.dataloader"),
    "exchange": ("all_reduce", "torch.distributed.distributed_c10d"),
    "checkpoint": ("save", "torch.serialization"),
    "import": ("_find_and_load", "importlib._bootstrap"),
    "progress": ("refresh", "tqdm.std"),
}
NO_LOOP = (-1, 0, -1, -1)


class Recorder:
    def __init__(self, folder, hz=50, since_s=0.0, seed=0):
        """With `since_s`, it attaches at that time."""
        header = Header(node="host", started_at=1.8e9, command=["python", "train.py"], cores=8)
        self.folder, self.hz, self.since_us = folder, hz, int(since_s * 1e6)
        self.writer = Writer(folder / "0.mlprobe", header)
        self.writer.add("waits", 0, "R", "")
        self.writer.add("waits", 1, "X", "")
        self.random = random.Random(seed)
        self.workers, self.numbers = [], {"frames": {}, "stacks": {}, "loops": {}}

    def number(self, table, *row):
        known = self.numbers[table]
        if row not in known:
            self.writer.add(table, known.setdefault(row, len(known)), *row)
        return known[row]

    def stack(self, line, part=None):
        frame = self.number("frames", "<module>", "/job/train.py", "train", line)
        stack = self.number("stacks", -1, frame)
        if part:
            function, module = LIBRARY_FRAMES[part]
            file = f"/lib/site-packages/{module.replace('.', '/')}.py"
            stack = self.number("stacks", stack, self.number("frames", function, file, module, 1))
        return stack

    def worker(self, rank=None, start_s=0.0, frames=True, restarts=None):
        self.workers.append(Worker(self, len(self.workers), rank, start_s, frames, restarts))
        return self.workers[-1]

    def load(self, exit_code=0):
        end_us = max(worker.close() for worker in self.workers)
        self.writer.add("ticks", *range(0, end_us + 1, 100_000))
        self.writer.add("outcome", end_us, exit_code)
        self.writer.close(end_us)
        return mlprobe.load(self.folder)


class Worker:
    def __init__(self, recorder, serial, rank, start_s, frames, restarts):
        self.now_s, self.passes, self.marks = start_s, 0, 0
        self._recorder, self._serial, self._add = recorder, serial, recorder.writer.add
        self._sees_frames = frames
        self._open, self._laps = [], {}
        self._look_s = max(start_s, recorder.since_us / 1e6)
        self._looked_us = self._ran_us = self._us(self._look_s)
        self._loops = Thinner(self._write_loops)
        self._counts = [Thinner(partial(self._write_count, marked)) for marked in (0, 1)]
        # The optimizers that the agent has found, by number, and what a model is called on.
        self.optimizers, self.batch_size = {}, None
        self._updates = {}
        variables = {} if rank is None else {"RANK": str(rank)}
        if restarts is not None:
            variables["TORCHELASTIC_RESTART_COUNT"] = str(restarts)
        self._add("processes", self._looked_us, serial, -1, 100 + serial, ["python"], "", variables)
        self._add("threads", self._looked_us, serial, serial, 100 + serial, "python")
        if not recorder.since_us:
            self._add("loop_samples", self._looked_us, serial, -1, *NO_LOOP)

    def loop(self, name, turns, lines, stated=True, readable=True, start=0):
        """`stated` is the length that its iterator gives, if not the turns that it makes."""
        number = self._recorder.number("loops", self._recorder.stack(lines[0]), lines[1], name)
        length = start + turns if stated is True else stated or -1
        self._open.append(None)
        with contextlib.suppress(GeneratorExit):
            for turn in range(turns):
                self._open[-1] = (
                    (number, start + turn + 1, length) if readable else (number, -1, -1)
                )
                yield turn
        self._open.pop()

    def spend(self, seconds, line, part=None):
        self.passes += part == "backward"
        self.now_s += seconds
        while self._look_s < self.now_s:
            self._look(self._us(self._look_s), self._recorder.stack(line, part))
            self._look_s += self._recorder.random.uniform(0.5, 1.5) / self._recorder.hz

    def hand_over(self):
        """The thread whose loops were watched blocks for good, and another makes the steps."""
        self._loops.close()
        self._loops = Thinner(lambda *_: None)

    def close(self):
        self.spend(0.3, 99)
        for thinner in (self._loops, *self._counts, *self._updates.values()):
            thinner.close()
        self._add("usage", self._looked_us, self._serial, self._looked_us, 0, 1, 0, 0)
        self._add("thread_samples", self._ran_us + 100_000, self._serial, 100_000, 0, 0, 1)
        self._add("exits", self._looked_us, self._serial)
        return self._looked_us

    def _us(self, time_s):
        return int(time_s * 1e6) - self._recorder.since_us

    def _look(self, t_us, stack):
        self._add("stack_samples", self._looked_us, self._serial, t_us - self._looked_us, stack)
        self._looked_us = t_us
        if (span_us := t_us // 100_000 * 100_000 - self._ran_us) > 0:
            self._ran_us += span_us
            self._add("thread_samples", self._ran_us, self._serial, span_us, span_us, 0, 0)
        rows = []
        for number, position, length in self._open * self._sees_frames:
            lap, before = self._laps.get(number, (0, position))
            self._laps[number] = lap + (position < before), position
            rows.append((number, *self._laps[number], length))
        values = [value for row in rows for value in (row[:2], row[:3])]
        self._loops.add(t_us, (*values, *[None] * (2 * MOST_LOOPS - len(values))), rows)
        for thinner, count in zip(self._counts, (self.passes, self.marks), strict=True):
            thinner.add(t_us, (count,), count)
        self._look_at_optimizers(t_us)

    def _look_at_optimizers(self, t_us):
        for number, (count, own) in self.optimizers.items():
            if number not in self._updates:
                self._updates[number] = Thinner(
                    lambda t_us, row: self._add("updates", t_us, self._serial, *row)
                )
            self._updates[number].add(t_us, (count,), (number, count, own, self.passes))
        if self.batch_size:
            self._add("batches", t_us, self._serial, self.batch_size)

    def _write_loops(self, t_us, rows):
        for row in rows or [NO_LOOP]:
            self._add("loop_samples", t_us, self._serial, self._serial, *row)

    def _write_count(self, marked, t_us, count):
        self._add("step_counts", t_us, self._serial, marked, count, 32 * count * marked)
