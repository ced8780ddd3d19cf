"""Keeps one agent's lines in the Prometheus file current, until it is told how the job ended."""

import contextlib
import hashlib
import json
import math
import os
import select
import socket
import sys
import time
from pathlib import Path

from mlprobe.agents.kernel import headroom
from mlprobe.agents.launch import sidecar
from mlprobe.agents.recording_file import file_name
from mlprobe.analyzers.live.totals import Totals, read_header
from mlprobe.commands.prometheus.analyst import Analyst
from mlprobe.commands.prometheus.textfile import Textfile
from mlprobe.errors import cause_of, say
from mlprobe.recording import staging
from mlprobe.recording.header import Header
from mlprobe.recording.schema import SUFFIX
from mlprobe.views.exports import prometheus
from mlprobe.views.exports.prometheus import Sample

# Prometheus usually scrapes every 15 s. A person who tries the option looks sooner.
UPDATE_S, _EARLY_UPDATE_S, _EARLY_S = 5.0, 1.0, 30.0
# Analyses come at 2 s, then at twice the job's age, and then this far apart at least.
_FIRST_ANALYSIS_S, ANALYSIS_S = 2.0, 30.0
# An agent appends every second or two.
_SILENT_S = 30.0
# Near a limit on tasks we look this often, to give ours back in time.
_WATCH_S, _NEAR_TASKS = 0.2, 1024


class Writer:
    def __init__(
        self, path: Path, recording: Path, descriptor: int, node: str, pid: int, has_hosts: bool
    ) -> None:
        """The `recording` is read through its `descriptor`, wherever the job may move it."""
        self._path, self._recording, self._node, self._pid = path, recording, node, pid
        self._has_hosts = has_hosts
        self._file = Textfile(path)
        self._own = Totals(Path(f"/proc/{os.getpid()}/fd/{descriptor}"))
        self._followed = [self._own]  # and those of --hosts
        self._grown_at: dict[Totals, float] = {}
        self._met: set[str] = {recording.name}
        self._neighbours: list[Path] = []
        self._analyst = Analyst()
        self._claim: socket.socket | None = None
        self._began = self._analysed_at = time.monotonic()

    def follow(self) -> None:
        watch, wrapper_is_there, due = headroom.TaskWatch(), True, 0.0
        while (tasks := watch.look([os.getpid()])).spare_for_agent >= 0:
            self._analyst.look(tasks)
            if time.monotonic() >= due:
                self.update()
                if not wrapper_is_there and not self._is_current(self._own):
                    if self._own.closed:
                        self._end(None)
                    else:  # nobody is left to say whether the job runs
                        self.withdraw()
                    return
                self._analyse_if_due(tasks)
                early = time.monotonic() - self._began < _EARLY_S
                due = time.monotonic() + (_EARLY_UPDATE_S if early else UPDATE_S)
            longest_s = _WATCH_S if tasks.free < _NEAR_TASKS else math.inf
            wait_s = min(max(due - time.monotonic(), 0), longest_s)
            watched = [0] if wrapper_is_there else []
            if select.select(watched, [], [], wait_s)[0]:
                if message := sys.stdin.readline():
                    self._end(json.loads(message)["exit_code"])
                    return
                wrapper_is_there = False  # it was killed, and the job and the agent live on
        say(f"{tasks}, so the Prometheus file has no figures until the job ends.")
        self.withdraw()

    def update(self) -> None:
        self._poll()
        self._file.update(self._lines(running=True))

    def withdraw(self) -> None:
        self._analyst.dismiss()
        self._file.update([])

    def _end(self, exit_code: int | None) -> None:
        self._analyst.dismiss()
        self._poll()
        if self._has_hosts and self._own.header:
            self._meet(self._own.header)
            self._poll()
        self._file.update(self._lines(running=False, exit_code=exit_code))

    def _poll(self) -> None:
        for totals in self._followed:
            before_us = totals.end_us
            totals.poll()
            if totals.end_us != before_us:
                self._grown_at[totals] = time.monotonic()

    def _is_current(self, totals: Totals) -> bool:
        quiet_s = time.monotonic() - self._grown_at.get(totals, self._began)
        return not totals.closed and quiet_s < _SILENT_S

    def _analyse_if_due(self, tasks: headroom.Tasks) -> None:
        age_s = max(self._analysed_at - self._began, _FIRST_ANALYSIS_S)
        pause_s = min(age_s, max(ANALYSIS_S, self._analyst.rest_s))
        header = self._own.header
        if header and time.monotonic() >= self._analysed_at + pause_s and not self._analyst.is_busy:
            self._analysed_at = time.monotonic()
            if (leads := self._leads(header)) or self._has_hosts:
                self._meet(header)
            if leads and self._is_current(self._own):
                far = [totals.path for totals in self._followed]
                self._analyst.ask([*far, *self._neighbours], tasks)

    def _leads(self, header: Header) -> bool:
        """One of a run's agents on this node analyses for all, and another takes over from it."""
        if not self._claim:
            key = repr((self._path, self._recording.parent, header.job_id, header.node)).encode()
            # An abstract address is a lock that leaves no file. Nothing listens on it.
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0mlprobe-{hashlib.sha256(key).hexdigest()}")
                self._claim = claim
            except OSError:
                claim.close()
        return bool(self._claim)

    def _meet(self, own: Header) -> None:
        """Find the run's other agents on this node, and those that --hosts started."""
        start = "" if self._has_hosts else file_name(own.node)
        folder = self._recording.parent
        for path in [*staging.staged_in(folder), *folder.glob(f"*{SUFFIX}")]:
            if not path.name.startswith(start):
                continue
            if path.name in self._met or not (header := read_header(path)):
                continue
            self._met.add(path.name)
            with contextlib.suppress(OSError):
                if header.job_id != own.job_id or path.stat().st_mtime < own.started_at:
                    continue
                if header.reached_as and self._has_hosts:
                    self._followed.append(Totals(path))
                elif header.node == own.node:
                    self._neighbours.append(path)

    def _lines(self, running: bool, exit_code: int | None = None) -> list[str]:
        samples = {self._node: [] if exit_code is None else [Sample("exit_code", exit_code)]}
        for totals in self._followed:
            node = totals.header.node if totals.header else self._node
            # --hosts may name this host too, which gets no second set of lines.
            if totals.end_us and not totals.behind and (totals is self._own or node != self._node):
                current = running and self._is_current(totals)
                samples[node] = [*samples.get(node, []), *prometheus.of_totals(totals, current)]
        for sample in self._analyst.samples if self._is_current(self._own) else ():
            samples.get(sample.node or self._node, []).append(sample)
        state = [Sample("running", int(running)), Sample("updated_timestamp_seconds", time.time())]
        run = self._recording.parent.name
        return [
            prometheus.line(prometheus.labels(run=run, node=node, pid=self._pid), sample)
            for node, own in samples.items()
            for sample in (*state, *own)
        ]


def main() -> None:
    sidecar.settle()
    path, folder, name, descriptor, node, pid, hosts = sys.argv[1:]
    writer = Writer(Path(path), Path(folder, name), int(descriptor), node, int(pid), hosts == "1")
    try:
        writer.follow()
    except Exception as error:  # the job's output is no place for our traceback
        say(f"the Prometheus file has no figures until the job ends: {cause_of(error)}.")
        writer.withdraw()


if __name__ == "__main__":
    main()
