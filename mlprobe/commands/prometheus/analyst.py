"""Step time and waits for the Prometheus file: the live view's analysis, done seldom.

It has a process of its own, so that its memory can be given back, and it delays no update.
"""

import json
import math
import os
import select
import sys
import time
from pathlib import Path

from mlprobe import packages
from mlprobe.agents.kernel import headroom, memory_limits
from mlprobe.agents.launch import sidecar
from mlprobe.errors import cause_of, say
from mlprobe.views.exports.prometheus import Sample, of_summary

# It holds about 100 MB, and a job's memory can grow by a few times that between two looks.
_LEAST_FREE_BYTES = 512 << 20
# An analysis waits until this many times the cost of the last has passed.
REST = 400
_NICENESS = 10  # any nicer, and beside a job that fills the cores it would take minutes to load
_LOSS = "the Prometheus file has no step time or waits"


class Analyst:
    """The writer's end. It asks with the paths of the recordings, and never waits for an answer."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self.rest_s = 0.0
        self.is_busy = False
        self._cgroups = memory_limits.memory_cgroups(memory_limits.membership_of(os.getpid()))
        self._process: sidecar.Sidecar | None = None
        self._is_off = False

    def ask(self, paths: list[Path], tasks: headroom.Tasks) -> None:
        if self._is_off or self.is_busy:
            return
        if not self._process:
            why = "this install only records" if packages.only_records() else self._need(tasks, 1)
            if why:
                self._give_up(why)
                return
            self._process = sidecar.Sidecar("live analysis", _LOSS, __name__, piped=True)
        self._process.tell({"paths": list(map(str, paths))})
        self.is_busy = True

    def look(self, tasks: headroom.Tasks) -> None:
        """Take in its answer, if it has one, and end it if the job may need its room."""
        if not self._process or self._is_off:
            return
        assert self._process.output
        if why := self._need(tasks, 0):
            self._give_up(why)
        elif self._process.has_ended():
            self.dismiss()
        elif select.select([self._process.output], [], [], 0)[0]:
            answer = self._process.output.readline()
            if answer.endswith(b"\n"):  # or it has died, which the next look finds
                samples, cost_s = json.loads(answer)
                self.samples = [Sample(*sample) for sample in samples]
                self.rest_s, self.is_busy = REST * cost_s, False

    def dismiss(self) -> None:
        self._is_off, self.is_busy, self.samples = True, False, []
        if self._process:
            self._process.dismiss()

    def _give_up(self, why: str) -> None:
        say(f"{why}, so {_LOSS}. It has CPU, traffic and memory.")
        self.dismiss()

    def _need(self, tasks: headroom.Tasks, more: int) -> str | None:
        if tasks.spare < more:
            return str(tasks)
        limit = memory_limits.tightest(self._cgroups)
        if limit.limit_bytes - limit.used_bytes < _LEAST_FREE_BYTES:
            return f"the job has under {_LEAST_FREE_BYTES >> 20} MiB of memory to spare"
        return None


def main() -> None:
    os.nice(_NICENESS)
    from mlprobe.analyzers.live.rolling import KEEP_S, RollingAnalysis
    from mlprobe.recording.chunks import ChunkFile
    from mlprobe.recording.tail import Tail

    sidecar.settle()
    tails: dict[str, Tail] = {}
    has_complained = False
    for request in sys.stdin:
        samples, began_s = [], time.process_time()
        try:
            for path in json.loads(request)["paths"]:
                if path not in tails and os.path.exists(path):
                    tails[path] = Tail(ChunkFile(Path(path)), KEEP_S)
            for tail in tails.values():
                tail.poll()
            # Reading costs the same whenever it is done, so only the analysis earns a rest.
            rolling, began_s = RollingAnalysis(), time.process_time()
            if growing := [tail for tail in tails.values() if not tail.closed]:
                rolling.advance([*tails.values()], growing, math.inf)
            if rolling.latest:
                samples = list(of_summary(rolling.latest.analysis.summary))
        except Exception as error:  # the next minute may be a plainer one
            if not has_complained:
                say(f"for now, {_LOSS}: {cause_of(error)}.")
            has_complained = True
        answer = json.dumps([samples, time.process_time() - began_s], default=float)
        try:
            print(answer, flush=True)
        except BrokenPipeError:
            break
    os._exit(0)


if __name__ == "__main__":
    main()
