"""A JVM's threads, in groups, with what Flight Recorder's samples say of their CPU time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mlprobe.analyzers import platforms
from mlprobe.analyzers.grid import Grid, Series, ratio
from mlprobe.analyzers.platforms.jvm import Group
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce.clock import Clock
from mlprobe.analyzers.reduce.model import Code, Kernel, State, ThreadGroup
from mlprobe.analyzers.reduce.stacks import UNSEEN, Label, Stack
from mlprobe.analyzers.reduce.wait_channels import Wait
from mlprobe.analyzers.vocabulary import Activity

# Each period, Flight Recorder samples up to five threads in Java code and one in native code.
_JAVA_THREADS_PER_PERIOD = 5
# A label that was not sampled in a bin may still have been there.
_UNSAMPLED_WEIGHT = 0.02
_AT_WORK = [State.RUNNING, State.QUEUED, State.POOL, State.WIRE_AND_POOL, State.INBOUND_AND_POOL]


def reduce_jvm(
    kernel: Kernel,
    code: Code,
    threads: pd.DataFrame,
    states: pd.DataFrame,
    samples: pd.DataFrame,
    stacks: list[Stack],
    clock: Clock,
) -> tuple[Code, dict[Group, ThreadGroup]]:
    """`states` and `samples` are this process's rows of thread_samples and jvm_samples."""
    grid = clock.grid
    group_of = threads.name.map(lambda n: next(g for g in Group if platforms.matches(g.value, n)))
    samples = samples.assign(start_s=clock.seconds(samples.t_us), span_s=0.0)
    sampled = grid.zeros() > 0
    if len(samples):
        sampled[grid.bin_of(samples.start_s.min()) : grid.bin_of(samples.start_s.max()) + 1] = True
    # A sample stands for more time, the more threads were taking turns at being sampled.
    rivals = samples.groupby([samples.start_s // 1, samples.native]).thread.transform("nunique")
    weight = np.where(samples.native, rivals, np.maximum(rivals / _JAVA_THREADS_PER_PERIOD, 1))
    used = {serial: stacks[serial] for serial in samples["stack"].unique().tolist()}
    working = [serial for serial, stack in used.items() if stack.label.kind is not FrameKind.WAIT]
    samples = samples.assign(weight=weight)[samples["stack"].isin(working)]

    groups = {}
    for group in Group:
        members = threads.index[group_of == group]
        rows, own = states[states.thread.isin(members)], samples[samples.thread.isin(members)]
        on_disk = rows.tick[rows.meaning == Wait.DISK]
        run, queue = clock.spent(rows, "run_us"), clock.spent(rows, "queue_us")
        mix: dict[Label, Series] = {
            label: part * kernel.alive for label, part in _mix(own, used, sampled, grid).items()
        }
        disk = grid.count(clock.ticks_s[on_disk], clock.tick_spans_s[on_disk])
        groups[group] = ThreadGroup(run, queue, disk, mix, own["stack"].unique().tolist())
        if group in (Group.TASK, Group.APPLICATION):
            busy_s = (run + queue)[sampled].sum()
            samples.loc[own.index, "span_s"] = ratio(own.weight * busy_s, own.weight.sum())

    # Outside Spark a JVM is one worker, whose work divides as its threads' CPU time does.
    application, collecting = groups[Group.APPLICATION], groups[Group.GC].run
    at_work = kernel.states[:, _AT_WORK].sum(axis=1)
    gc_s = at_work * ratio(collecting, collecting + application.run)
    labels = {k: ratio(s, kernel.alive) * (at_work - gc_s) for k, s in application.mix.items()}
    labels[Label(Activity.GC, None, FrameKind.WORK)] = gc_s
    labels[UNSEEN] += (kernel.alive - at_work).clip(0)
    samples = samples.loc[samples.span_s > 0, ["start_s", "span_s", "stack"]]
    return replace(code, labels=labels, samples=samples, stacks=used), groups


def _mix(
    samples: pd.DataFrame, stacks: dict[int, Stack], sampled: np.ndarray, grid: Grid
) -> dict[Label, Series]:
    """The part of a group's CPU time under each label, in each bin."""
    weights = {}
    for label in dict.fromkeys(stack.label for stack in stacks.values()):
        rows = samples[samples["stack"].isin([n for n, s in stacks.items() if s.label == label])]
        if (weight := grid.count(rows.start_s, rows.weight)).any():
            weights[label] = (weight + _UNSAMPLED_WEIGHT * weight.mean()) * sampled
    total = sum(weights.values(), grid.zeros())
    return {label: ratio(w, total) for label, w in weights.items()} | {UNSEEN: (total == 0) * 1.0}
