"""The whole of `mlprobe try`: profile, choose, measure, and say what is known."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from mlprobe.analyzers.summary import Analysis
from mlprobe.analyzers.vocabulary import Effect
from mlprobe.errors import MlprobeError
from mlprobe.recording.masking.commands import mask_command
from mlprobe.trials.bench import Bench, Progress
from mlprobe.trials.job import Job
from mlprobe.trials.outcome import Outcome, baseline_of, trial_of
from mlprobe.trials.search import MOST_ROUNDS, OutOfTime, Search
from mlprobe.trials.variant import BASELINE, Failure, Variant


@dataclass(frozen=True)
class Request:
    time_s: float
    rounds: int = MOST_ROUNDS
    against: str | None = None
    only: tuple[str, ...] = ()
    allows_changes: bool = False


def experiment(job: Job, request: Request, folder: Path, progress: Progress) -> Outcome:
    began = time.monotonic()
    bench = Bench(job, folder, request.time_s, progress)
    search, headline = Search(bench, [], request.rounds), None
    notes: list[str] = []
    interrupted = False
    job.cache.mkdir(parents=True)
    try:
        analysis = bench.profile()
        headline = analysis.summary.verdict.headline
        search = Search(bench, _variants(analysis, request, notes), request.rounds)
        search.run()
        if not search.variants:
            search.runs[BASELINE].append(bench.measure(BASELINE, bench.left_s()))
    except OutOfTime:
        pass
    except KeyboardInterrupt:
        interrupted = True
    except MlprobeError as error:
        if not search.runs[BASELINE]:
            raise
        notes.append(f"The trials ended early: {str(error).splitlines()[0]}")
    finally:
        shutil.rmtree(job.cache, ignore_errors=True)

    trials = {one: trial_of(search, one) for one in search.variants if search.runs[one]}
    if untried := [one.name for one in search.variants if one not in trials]:
        more = "" if interrupted else " Give more --time."
        notes.append(f"There was no time to measure {', '.join(dict.fromkeys(untried))}.{more}")
    if bench.sought_network:
        notes.append(
            "The job looked up a name or sought another machine. If it uses the network while it"
            " trains, that time is missing here. --allow-network lets it through."
        )
    best = search.best()
    return Outcome(
        command=mask_command(job.command),
        baseline=baseline_of(search, bench.window),
        trials=[trial for trial in trials.values() if trial.failure is not Failure.NOT_NEEDED],
        best=trials[best] if best else None,
        bottleneck=headline,
        interrupted=interrupted,
        wall_s=round(time.monotonic() - began, 1),
        notes=notes,
    )


def _variants(analysis: Analysis, request: Request, notes: list[str]) -> list[Variant]:
    if request.against:
        return [Variant(command=request.against)]
    candidates = analysis.to_try
    if request.only:
        candidates = [one for one in candidates if one.remedy in request.only]
        if unfit := sorted(set(request.only) - {one.remedy for one in candidates}):
            notes.append(f"The profile shows no room for {', '.join(unfit)}, or the job has it.")
    elif not request.allows_changes:
        risky = sorted({one.remedy for one in candidates if one.effect is Effect.CHANGES})
        if risky:
            notes.append(
                f"Not tried, since it can change what is learnt: {', '.join(risky)}."
                " --allow-changes tries it."
            )
        candidates = [one for one in candidates if one.effect is not Effect.CHANGES]
    verdict = analysis.summary.verdict
    is_triable = verdict.remedy in {one.remedy for one in analysis.to_try}
    if verdict.remedy and not is_triable and not request.only:
        notes.append(f"A trial cannot apply the profile's first advice: {verdict.advice}")
    return [Variant((candidate,)) for candidate in candidates]
