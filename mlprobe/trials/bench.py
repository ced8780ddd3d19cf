"""Makes the runs: first a recorded one, which sets the steps to time, and then each variant's.

The hook times the steps of the frameworks that it knows. Any other loop is timed from a recording
of each run. A job with no loop to count, and a Spark job that ends soon, is timed as a whole.
"""

import itertools
import math
import re
import shutil
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mlprobe.analyzers.inputs import analyze_cut_short, analyze_paths
from mlprobe.analyzers.platforms.trial import Way
from mlprobe.analyzers.summary import Analysis
from mlprobe.errors import MlprobeError
from mlprobe.recording.masking.labels import mask_message
from mlprobe.recording.schema import SUFFIX
from mlprobe.trials.events import Events, printed_losses
from mlprobe.trials.job import Job
from mlprobe.trials.sandbox.brief import Ending
from mlprobe.trials.search import OutOfTime
from mlprobe.trials.variant import BASELINE, Failure, Learning, Run, Variant
from mlprobe.trials.window import Window, choose_window
from mlprobe.units import duration, plural

WHOLE_RUN = Window("run", 0, 1)
_LOOK_S = 0.1
_CLOSING_S = 1.5  # kept back for the page
_RECORDER_S = 20.0  # for an agent to finish
_STRAGGLER_S = 2.0  # for the other ranks to reach the last step
_PROFILED_STEPS = 8
# A run that takes this many times the baseline's time, and this much more, is taken to hang.
_HANG_TIMES, _HANG_S = 4, 10.0
_NOT_FOUND = 127
_OUTPUT_BYTES = 8 << 20

# Is told what is running, again and again while it does.
Progress = Callable[[str], None]


@dataclass(frozen=True)
class _Watched:
    folder: Path
    events: Events
    ending: Ending
    began: float
    ran_s: float  # until the job ended or was stopped
    timed_out: bool

    @property
    def output(self) -> str:
        with (self.folder / "output.log").open("rb") as file:
            start = file.read(_OUTPUT_BYTES)
            file.seek(max(file.tell(), file.seek(0, 2) - _OUTPUT_BYTES))
            return (start + file.read()).decode(errors="replace")

    def analysis(self) -> Analysis:
        if self.ending.exit_code is None:
            return analyze_cut_short(self.folder)
        return analyze_paths([self.folder], with_traces=False)


class Bench:
    def __init__(self, job: Job, folder: Path, time_s: float, progress: Progress) -> None:
        self._job, self._folder, self._time_s, self._progress = job, folder, time_s, progress
        self._deadline = time.monotonic() + time_s - _CLOSING_S
        self._numbers = itertools.count(1)
        self._is_recorded = False
        self.window = WHOLE_RUN
        self.reseeded = Learning()
        self.usual_wall_s = 0.0
        self.total_steps: int | None = None
        self.sought_network = False

    def left_s(self) -> float:
        return self._deadline - time.monotonic()

    def profile(self) -> Analysis:
        """Records the job until it has made enough steady steps."""
        # Where the hook sees no steps, only the recording can tell whether start-up was over.
        run, analysis = self._profile(self._time_s / 8)
        if not analysis and run.ran_s < self._time_s / 4:
            shutil.rmtree(run.folder)
            run, analysis = self._profile(self._time_s / 3)
        if not analysis:
            problem = f"made no step that could be counted in {duration(run.ran_s)}"
            advice = "Give it more --time, or call mlprobe.step() in its loop."
            raise self._cannot_run(run, problem, advice)
        return analysis

    def _profile(self, unseen_s: float) -> tuple[_Watched, Analysis | None]:
        """Sets the window. There is no analysis if it found nothing to time."""
        length_s = min(max(self._time_s / 120, 1), 30)

        def is_enough(events: Events, ran_s: float) -> bool:
            if not events.unit:
                return ran_s > (self._time_s / 2 if events.said("expects_steps") else unseen_s)
            ends = events.ends(events.unit)[1:]
            if len(ends) < _PROFILED_STEPS:
                return len(ends) > 2 and ran_s > self._time_s / 5
            return ends[-1] - ends[0] > 2 * length_s

        run = self._watch(BASELINE, "profile", None, self.left_s() * 0.7, is_enough)
        if run.ending.exit_code:
            raise self._cannot_run(run, _crash(run))
        self.sought_network = run.ending.found_no_route
        self._progress("reading the profile")
        analysis = run.analysis()
        _tidy(run.folder, "output.log", SUFFIX)
        has_ended = run.ending.exit_code == 0
        unit = run.events.unit
        ends = [end - run.began for end in run.events.ends(unit)] if unit else []
        if len(ends) < 2 and analysis.summary.steps and not (has_ended and analysis.summary.stages):
            unit, ends = analysis.summary.steps.unit, _recorded_ends(analysis)
            self._is_recorded = len(ends) > 1
        self.reseeded = Learning(printed_losses(run.output))
        self.usual_wall_s = run.ran_s
        if unit and len(ends) > 1:
            self.total_steps = len(ends) if has_ended else None
            # A job that ends by its clock or its loss may make fewer steps next time.
            usable = ends[: len(ends) - len(ends) // 10] if has_ended else ends
            self.window = choose_window(unit, usable, max(length_s, ends[0] / 2))
            self.usual_wall_s = ends[self.window.last - 1]
            if self._is_recorded:  # its clock began with the job, and not with the sandbox
                self.usual_wall_s += max(run.ran_s - (analysis.summary.wall_s or 0), 0)
            else:
                self.reseeded = self._learning(run)
        elif not has_ended:
            return run, None
        return run, analysis

    def measure(self, variant: Variant, within_s: float) -> Run:
        began = time.monotonic()
        hang_s = _HANG_TIMES * self.usual_wall_s + _HANG_S
        if variant.command:  # it may be one that compiles
            hang_s = max(hang_s, self._time_s / 4)
        if variant.starts_slowly or variant == BASELINE:
            hang_s = math.inf
        # A recording's steps are known only afterwards. So such a run is stopped when it should
        # have made them, and repeated for longer if it had not.
        stops_s = [1.4 * self.usual_wall_s, _HANG_TIMES * self.usual_wall_s]
        for stop_s in stops_s if self._is_recorded else [math.inf]:
            left_s = within_s - (time.monotonic() - began)
            if left_s <= 0:
                raise OutOfTime
            words = re.sub(r"[^a-z_]+", "-", variant.name)[:100]
            name = f"runs/{next(self._numbers):02}-{words}"
            is_enough = self._enough_test(stop_s)
            watched = self._watch(variant, name, self.window, min(hang_s, left_s), is_enough)
            run = _with_changes(self._timed(watched), variant, watched.events)
            _tidy(watched.folder, "output.log")
            if watched.timed_out and left_s < hang_s:
                raise OutOfTime
            if run.failure is not Failure.HUNG:
                break
        if run.failure and variant == BASELINE:
            raise self._cannot_run(watched, f"failed in a later run. {run.reason}".rstrip("."))
        if variant == BASELINE and not self._is_recorded:
            self.usual_wall_s = max(self.usual_wall_s, watched.ran_s)
        return replace(run, wall_s=time.monotonic() - began)

    def _enough_test(self, stop_s: float) -> Callable[[Events, float], bool]:
        def is_enough(events: Events, ran_s: float) -> bool:
            nonlocal stop_s
            if any(what in ("already", "failed") for _, what, _ in events.said("changes")):
                return True
            if done := len(events.said("done")):
                stop_s = min(stop_s, ran_s + _STRAGGLER_S)
            return ran_s > stop_s or 0 < len(events.ranks(self.window.unit)) <= done

        return is_enough

    def _watch(
        self,
        variant: Variant,
        name: str,
        window: Window | None,
        limit_s: float,
        is_enough: Callable[[Events, float], bool],
    ) -> _Watched:
        folder, is_profile = self._folder / name, window is None
        recorded = is_profile or self._is_recorded
        events, began = Events(folder), time.monotonic()
        timed_out = False
        with self._job.start(
            variant, folder, window, limit_s + _RECORDER_S, recorded, reseeded=is_profile
        ) as sandbox:
            while not sandbox.has_ended(_LOOK_S):
                self._progress("profiling" if is_profile else f"running {variant.name}")
                events.refresh()
                if is_enough(events, time.monotonic() - began):
                    break
                if timed_out := time.monotonic() - began > limit_s:
                    break
            ran_s = time.monotonic() - began
            if recorded:
                sandbox.stop_job()
                sandbox.has_ended(min(_RECORDER_S, self.left_s() + _CLOSING_S / 2))
        events.refresh()
        return _Watched(folder, events, sandbox.ending(), began, ran_s, timed_out)

    def _timed(self, run: _Watched) -> Run:
        unit, first, last = self.window
        learning = Learning(printed_losses(run.output))
        if self.window == WHOLE_RUN:
            if run.ending.exit_code == 0:
                return Run(run.ran_s, run.ending.ran_s, None, learning)
            return _failed(run, "It had not ended")
        if self._is_recorded:
            if run.timed_out:  # it may not even have a recording
                return _failed(run, "It had not made its steps")
            analysis = run.analysis()
            steps = analysis.summary.steps
            ends = _recorded_ends(analysis) if steps and steps.unit == unit else []
        else:
            ends = [end - run.began for end in run.events.ends(unit)]
        if len(ends) < last or run.ending.exit_code:
            return _failed(run, f"It had made {len(ends):,} of {plural(last, 'step')}")
        if not self._is_recorded:
            learning = self._learning(run)
        step_s = (ends[last - 1] - ends[first - 1]) / (last - first)
        return Run(run.ran_s, step_s, ends[first - 1], learning)

    def _learning(self, run: _Watched) -> Learning:
        learning = run.events.learning(self.window)
        return learning if learning.losses else replace(learning, losses=printed_losses(run.output))

    def _cannot_run(self, run: _Watched, problem: str, *advice: str) -> MlprobeError:
        lines = [f"the job {problem}. Its output is in {run.folder / 'output.log'}", *advice]
        if run.ending.found_no_route or run.ending.found_no_listener:
            lines.append(
                "It tried to reach something, and a trial has no network. If it needs that, and may"
                " send what it likes, add --allow-network."
            )
        if run.ending.hidden:
            lines.append(f"These take no overlay, and look empty: {', '.join(run.ending.hidden)}.")
        if self._job.isolation.files and not advice and run.ending.exit_code != _NOT_FOUND:
            lines.append(
                "If it runs outside a trial, it may need a socket, a device or a file that trials"
                " keep from it. --no-isolation lets it write your files and use the network."
            )
        return MlprobeError("\n".join(lines))


def _tidy(folder: Path, *kept: str) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif not path.name.endswith(kept):
            path.unlink()


def _recorded_ends(analysis: Analysis) -> list[float]:
    """Of the first worker's steps. A row of the table may stand for several."""
    table = analysis.tables["steps"]
    rows = table[(table.node == table.node.iloc[0]) & (table.pid == table.pid.iloc[0])]
    counts = [0, *rows["count"].cumsum()]
    times = [rows.start_s.iloc[0], *rows.end_s]
    return list(np.interp(np.arange(1, int(counts[-1]) + 1), counts, times).tolist())


def _crash(run: _Watched) -> str:
    code = run.ending.exit_code or 0
    how = f"ended with status {code}" if code > 0 else f"was killed ({signal.strsignal(-code)})"
    lines = [line.strip() for line in run.output.splitlines() if re.search(r"[^\W_]", line)]
    # A launcher's own error follows its rank's.
    errors = [
        line for line in lines if re.match(r"(\[rank\d+\]: )?[\w.]*(Error|Exception): ", line)
    ]
    said = [line for line in errors if "ChildFailedError" not in line] or lines
    return f"{how}: {mask_message(said[-1][:300]).rstrip('.')}" if said else how


def _failed(run: _Watched, progress: str) -> Run:
    if run.ending.exit_code:
        return Run(run.ran_s, failure=Failure.CRASHED, reason=f"It {_crash(run)}.")
    if run.ending.exit_code == 0:
        return Run(run.ran_s, failure=Failure.ENDED_EARLY, reason=f"{progress} when it ended.")
    reason = f"{progress} after {duration(run.ran_s)}, so it hangs or is far slower."
    return Run(run.ran_s, failure=Failure.HUNG, reason=reason)


def _with_changes(run: Run, variant: Variant, events: Events) -> Run:
    """Adds where each change took hold, or fails the run if one did not."""
    for number, change in enumerate(variant.changes):
        said: dict[str, list[str]] = {}
        for which, what, detail in events.said("changes"):
            if which == number:
                said.setdefault(what, []).append(detail)
        is_in_python = any(piece.way not in (Way.SHELL, Way.SPARK) for piece in change.pieces)
        why = next(iter(said.get("failed", ())), "")
        if "already" in said:
            return Run(run.wall_s, failure=Failure.NOT_NEEDED)
        if not why and "applied" not in said and is_in_python and not run.failure:
            why = next(iter(said.get("refused", ())), "the job's own code has no place for it")
        if why:
            reason = f"It did not take hold: {mask_message(why)}."
            return Run(run.wall_s, failure=Failure.NOT_APPLIED, reason=reason)
        for kept, what in ((run.places, "applied"), (run.overruled, "overruled")):
            kept[change] = sorted(set(filter(None, said.get(what, ()))))
        if "parsed" in said:
            run.parsed.add(change)
    return run
