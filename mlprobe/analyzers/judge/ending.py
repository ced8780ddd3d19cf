"""A job that failed or was restarted says so first. One that never trained has no speed."""

import signal

from msgspec.structs import replace

from mlprobe.analyzers import platforms
from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.platforms.rules import Period
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.summary import Verdict
from mlprobe.analyzers.vocabulary import Section
from mlprobe.units import duration, plural

# A shell reports a signal as this plus its number.
_SIGNALLED = 128
# These come from the user or a scheduler, and say nothing against the job. So does the status
# with which `timeout` ends.
_STOPS = {_SIGNALLED + number for number in (signal.SIGINT, signal.SIGTERM)} | {124}
# Where no step was counted, less time than this in a framework's steps is the one that failed.
_SOME_STEPS_S = 1.0
_NO_TRAINING = (
    "No training step was seen before the job failed, so there is no speed to judge. Fix the error"
    " in the job's own output, and run it again."
)


def failed_before_training(attribution: Attribution) -> bool:
    """A hang is left to be explained, even one that ends in an error."""
    run = attribution.run
    if not _failed(run) or attribution.hung.any() or len(run.all_tasks):
        return False
    if run.steps and any(series.confirmed for series in run.steps.series.values()):
        return False
    if any(_stepping_s(process) >= _SOME_STEPS_S for process in run.processes):
        return False
    stacks = [stack for process in run.processes for stack in process.code.stacks.values()]
    if not any(process.code.stacks for process in run.ranks):
        return False  # its steps could not have been seen
    # A framework's steps would have been seen, so any other loop only prepared for them.
    if any(frame.package in platforms.WITH_KNOWN_STEPS for s in stacks for frame in s.frames):
        return True
    reads_loops = run.sensor_is("steps", "ok") or not run.window.length_s
    return reads_loops and not any(node.steps for node in run.nodes)


def with_ending(verdict: Verdict, run: Run) -> Verdict:
    if _failed(run) and not run.window.length_s:
        headline = f"{_how_it_ended(run)} before any training was seen."
        return replace(verdict, headline=headline, reason=_NO_TRAINING, evidence=[_NO_TRAINING])
    if not run.exit_code and not run.restarts:
        return verdict
    evidence = verdict.evidence
    if lost_s := run.window.paused_s:
        lost = f"Restarting took {duration(lost_s)}, which is not counted as training."
        evidence = [lost, *evidence]
    headline = f"{_how_it_ended(run)}. {verdict.headline}"
    return replace(verdict, headline=headline, evidence=evidence)


def _stepping_s(process: Process) -> float:
    return sum(
        seconds
        for stack, seconds in process.code.stack_seconds()
        if stack.period is Period.STEP and stack.section is not Section.COMPILATION
    )


def _failed(run: Run) -> bool:
    return bool(run.exit_code) and run.exit_code not in _STOPS


def _how_it_ended(run: Run) -> str:
    if not run.exit_code:
        return f"Crashed and was restarted {_times(run.restarts)}"
    how = f"{'Failed' if _failed(run) else 'Stopped'} with exit code {run.exit_code}"
    return f"{how} after {plural(run.restarts, 'restart')}" if run.restarts else how


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
