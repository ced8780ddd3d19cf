"""The report at the end of a run.

It is made in a process of its own, under a time cap, so that it never holds a cluster.
"""

import os
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from mlprobe import interpreter, packages
from mlprobe.agents.kernel import headroom, oom_group
from mlprobe.agents.launch import relay, sidecar
from mlprobe.errors import cause_of, say

if TYPE_CHECKING:
    from mlprobe.recording.chunks import ChunkFile

_CAP_S = 60
_LOOK_S = 0.02
# A live agent appends about once a second, and every four at the least. A silent one has died.
_SILENCE_S = 5.0


def report_on(folder: Path, recording: Path | None = None) -> None:
    """Call with `relay.AWAITED` blocked. A signal to end gives up on the report."""
    later = f"the recording is saved. For its report: mlprobe report {shlex.quote(str(folder))}"
    try:
        if packages.only_records():
            say(
                f"recorded in {folder}. This install only records, so there is no report yet.",
                f"On a machine with the full install: mlprobe report {shlex.quote(str(folder))}",
            )
            return
        if relay.must_hurry():
            say(f"the job was told to end, so its status is returned at once, and {later}")
            return
        if (memory := oom_group.OomGroup()).spare_bytes() < 0:
            say(f"{oom_group.SHORTAGE}, so {later}")
            return
        # Other ranks, or what the job left running, may be as short of tasks as it was.
        if (tasks := headroom.tasks(os.getpid())).spare_for_agent < 1:
            say(f"{tasks}, so {later}")
            return
        paths = [os.path.join(".", path) for path in (folder, recording) if path]
        analyst = sidecar.Sidecar("analysis", "there is no report", __name__, paths)
    except OSError as error:
        say(f"cannot start the analysis ({error.strerror}), but {later}")
        return
    deadline = time.monotonic() + _CAP_S
    while not analyst.has_ended():
        if relay.arrives(relay.ENDING, _LOOK_S) or time.monotonic() > deadline:
            analyst.dismiss()
        elif memory.spare_bytes() < 0:
            analyst.dismiss()
            say(f"{oom_group.SHORTAGE}, so the analysis was stopped.")
    if analyst.exit_code != 0:
        say(later)


def _run_of(own: Path, runs: "list[list[ChunkFile]]") -> "list[ChunkFile]":
    return next((run for run in runs if any(file.path.name == own.name for file in run)), [])


def _another_finishes_later(run: "list[ChunkFile]", own: Path) -> bool:
    """By the file system's one clock, so that ranks which end together agree on who reports."""
    from mlprobe.recording.chunks import ChunkFile

    # An agent of --hosts has nobody beside it who would write the report.
    others = [file for file in run if file.path.name != own.name and not file.header.reached_as]
    own_ns = own.stat().st_mtime_ns
    deadline = time.monotonic() + _SILENCE_S
    while others and time.monotonic() < deadline:
        for other in others[:]:
            file = ChunkFile(other.path)
            written_ns = file.path.stat().st_mtime_ns
            if written_ns > own_ns:
                return True
            if file.closed and written_ns == own_ns and file.path.name > own.name:
                return True
            if file.closed:
                others.remove(other)
        if others:
            time.sleep(0.1)
    return False


def _has_grown(run: "list[ChunkFile]", folder: Path, own: Path) -> bool:
    """Whether a node that will write the report has joined the run since it was read."""
    from mlprobe.recording.folders import runs_in
    from mlprobe.recording.staging import recordings_in

    known = {file.path.name for file in run}
    if all(path.name in known for path in recordings_in(folder)):
        return False
    now = _run_of(own, runs_in(folder, lambda problem: None))
    return any(file.path.name not in known and not file.header.reached_as for file in now)


def main(folder: Path, recording: Path | None = None) -> None:
    from mlprobe.recording.folders import runs_in

    runs = runs_in(folder, lambda problem: None)
    run = _run_of(recording, runs) if recording else []
    if recording and _another_finishes_later(run, recording):
        sidecar.settle()
        say(f"recorded in {folder}. The last node to finish writes the report.")
        return

    from rich.console import Console

    from mlprobe.analyzers.inputs import analyze_paths
    from mlprobe.commands.report import local_engine
    from mlprobe.views import files
    from mlprobe.views.terminal import verdict_panel

    overtaken = bool(run) and run is not runs[-1]
    paths = [file.path for file in run] if overtaken else [folder]
    # Traces that the job left there may take minutes to read.
    analysis = analyze_paths(paths, local_engine(), with_traces=False)
    sidecar.settle()
    if overtaken:
        say(f"a later run has begun in {folder}, and the report there is left to it.")
        verdict_panel.print_summary(analysis, None, Console(stderr=True))
        return
    # A node whose recording was staged out of our sight may have finished meanwhile.
    if recording and _has_grown(run, folder, recording):
        say(f"recorded in {folder}. The last node to finish writes the report.")
        return
    report = None
    try:
        report = files.write_report(analysis, folder)
    finally:
        verdict_panel.print_summary(analysis, report, Console(stderr=True), offers_trial=True)


if __name__ == "__main__":
    interpreter.collect_seldom()
    try:
        main(*map(Path, sys.argv[1:]))
    except Exception as error:  # the job's output is no place for our traceback
        sidecar.settle()
        say(f"no report was written: {cause_of(error)}.")
        os._exit(sidecar.GAVE_UP)
