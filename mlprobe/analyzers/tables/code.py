"""Where in the code the time went."""

from collections import Counter, defaultdict
from functools import cache

import pandas as pd

from mlprobe.analyzers.costs.table import Costs, Spent
from mlprobe.analyzers.grid import FULL, ratio
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.model import ProcessLifetime
from mlprobe.analyzers.reduce.stacks import Frame, Stack
from mlprobe.analyzers.reduce.training_thread import StackTimes
from mlprobe.analyzers.summary import Line, rows_as
from mlprobe.analyzers.vocabulary import Activity, Role

MOST_LINES = 20
# A line of the user's that is under this much of the stacks has handed the whole loop over.
_WHOLE_LOOP = 0.98


def code_table(costs: Costs, beside: list[Spent], run: Run) -> pd.DataFrame:
    """Seconds of training under each stack and activity, for the workers and those they wait on."""
    workers = list({cost.own: None for cost in costs.rows})
    times: defaultdict[tuple[ProcessLifetime, Role], dict[tuple[int, Activity], float]]
    times = defaultdict(lambda: defaultdict(float))
    role_of = cache(run.role)
    stacks: dict[int, Stack] = {}
    for spent, is_workers in (*((s, True) for s in workers), *((s, False) for s in beside)):
        if not spent.stack.frames:
            continue
        # Stacks that differ only in their module or operator share their frames, and a row here.
        key = id(spent.stack.frames)
        stacks[key] = spent.stack
        for process, seconds in spent.seconds.items():
            # In Spark's local mode, what the executor does beside its tasks is the driver's work.
            role = Role.DRIVER if process in run.executors and not is_workers else role_of(process)
            times[process, role][key, spent.activity] += seconds
    # Processes share their stacks, so each is named once.
    name_of = cache(lambda frame: f"{frame.function} ({frame.place})")
    names = {
        key: (
            tuple(map(name_of, stack.frames)),
            tuple(frame.source for frame in stack.frames),
        )
        for key, stack in stacks.items()
    }

    @cache
    def described(key: int, hands_over: Frame | None) -> tuple[object, ...]:
        at = _telling_frame(stacks[key], hands_over)
        leaf = stacks[key].frames[-1]
        call = "" if at == leaf else leaf.function
        return at.file, at.line, at.function, at.source, call, *names[key]

    rows: list[tuple[object, ...]] = []
    for (process, role), its in times.items():
        hands_over = _handing_over([(stacks[key], seconds) for (key, _), seconds in its.items()])
        who = process.node, process.pid, role.value
        for (key, activity), time_s in its.items():
            rows.append((*who, str(activity), time_s, *described(key, hands_over)))
    columns = "node pid role activity seconds file line function source call frames sources"
    return pd.DataFrame(rows, columns=columns.split())


def _handing_over(times: StackTimes) -> Frame | None:
    """The user's line, such as `trainer.fit()`, beneath which a framework runs the whole loop."""
    total_s = sum(seconds for _, seconds in times)
    usual = max(times, key=lambda pair: pair[1])[0].frames if times else ()
    for line in (frame for frame in reversed(usual) if frame.users):
        if sum(seconds for stack, seconds in times if line in stack.frames) < _WHOLE_LOOP * total_s:
            continue
        # One call that merely takes all the time, as `loss.backward()` may, is not a loop.
        places: Counter[Frame] = Counter()
        for stack, seconds in times:
            places.update({_telling_frame(stack, line): seconds})
        return line if max(places.values()) < FULL * total_s else None
    return None


def _telling_frame(stack: Stack, hands_over: Frame | None) -> Frame:
    """The user's innermost line or, failing that, the innermost of the package that it calls."""
    if stack.site and stack.site[-1] != hands_over:
        return stack.site[-1]
    below = stack.frames[stack.frames.index(stack.site[-1]) + 1 :] if stack.site else stack.frames
    package = next((frame.package for frame in below if frame.package and not frame.users), None)
    theirs = (frame for frame in reversed(below) if frame.package == package)
    if stack.frames[-1].in_jvm:  # whose packages all call one another
        return stack.frames[-1]
    return next(theirs, (stack.site or stack.frames)[-1])


def line_table(code: pd.DataFrame, costs: Costs, run: Run) -> pd.DataFrame:
    """The slowest lines, each with its share of the time of the processes in that role."""
    time_s: Counter[str] = Counter()
    parts = run.window.parts(run.grid)
    for process, behaviour in run.behaviours.items():
        during = slice(max(run.window.bins.start, behaviour.ready), run.window.bins.stop)
        alive_s = (process.alive * parts)[during].sum() * run.window.stretch
        time_s[run.role(process)] += alive_s * run.slots(process)
    time_s[Role.WORKER] = costs.whole_s  # type: ignore[assignment]
    # A comprehension is a function of its own, on the same line as the one that holds it.
    line = [code.role, code.file, code.line, code.source, code.activity]
    lines = code.groupby([*line, code.function.where(code.source == "", "").rename("apart")])
    table = lines.agg(function=("function", "first"), seconds=("seconds", "sum"))
    table = table.reset_index().drop(columns="apart")
    # Samples stand for the time around them, and together may overshoot the window.
    sampled_s = table.groupby("role").seconds.transform("sum")
    table["share"] = ratio(table.seconds, sampled_s.clip(lower=table.role.map(dict(time_s))))
    # A server's or loader's wait for its next request tells nobody anything.
    waits = table.activity.isin([Activity.IDLE.value, Activity.PARAMETER_EXCHANGE.value])
    return table[(table.role == Role.WORKER) | ~waits].sort_values(
        "share", ascending=False, ignore_index=True
    )


def workers_lines(lines: pd.DataFrame) -> list[Line]:
    """Each line once, whatever it was doing."""
    own = lines[lines.role == Role.WORKER].groupby(["file", "line"], as_index=False)
    table = own.agg({"function": "first", "source": "first", "share": "sum"})
    return (
        rows_as(Line, table.nlargest(MOST_LINES, "share").round({"share": 4})) if len(table) else []
    )
