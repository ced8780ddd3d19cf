"""A JVM's threads, in groups, with what Flight Recorder's samples say of their CPU time."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mlprobe.analyzers import platforms
from mlprobe.analyzers.clock import Clock
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.model import Process, State, ThreadGroup, Wait
from mlprobe.analyzers.platforms.rules import Kind
from mlprobe.analyzers.stacks import UNSEEN, Label, Stack

# Each period, Flight Recorder samples up to five threads in Java code and one in native code.
_JAVA_THREADS_PER_PERIOD = 5
_UNSAMPLED_WEIGHT = 0.02
_AT_WORK = [State.RUNNING, State.QUEUED, State.POOL, State.WIRE_AND_POOL, State.INBOUND_AND_POOL]


def reduce_jvm(
    process: Process,
    threads: pd.DataFrame,
    kernel: pd.DataFrame,
    samples: pd.DataFrame,
    stacks: list[Stack],
    clock: Clock,
) -> None:
    """`kernel` and `samples` are this process's rows of thread_samples and jvm_samples."""
    grid = clock.grid
    group_of = threads.name.map(platforms.jvm_thread_group)
    samples = _weighted(samples.assign(start_s=clock.seconds(samples.t_us)))
    codes, serials = pd.factorize(samples["stack"])
    process.stacks = [stacks[serial] for serial in serials]
    samples = samples.assign(stack=codes, group=group_of[samples.thread].to_numpy(), span_s=0.0)
    sampled = grid.zeros() > 0
    if len(samples):
        sampled[grid.bin_of(samples.start_s.min()) : grid.bin_of(samples.start_s.max()) + 1] = True
    working = np.array([stack.label.kind is not Kind.WAIT for stack in process.stacks], bool)
    samples = samples[working[codes]].reset_index(drop=True)

    for name in platforms.JVM_THREAD_GROUPS:
        rows = kernel[group_of[kernel.thread].to_numpy() == name]
        on_disk = rows[rows.meaning == Wait.DISK]
        group = process.jvm[name] = ThreadGroup(
            run=clock.spent(rows, "run_us"),
            queue=clock.spent(rows, "queue_us"),
            disk=grid.count(clock.ticks_s[on_disk.tick], clock.tick_spans_s[on_disk.tick]),
        )
        own = samples[samples.group == name]
        group.mix = _mix(
            own, process.stacks, sampled, lambda rows: grid.count(rows.start_s, rows.weight)
        )
        if name in ("task", "application"):
            busy_s = (group.run + group.queue)[sampled].sum()
            samples.loc[own.index, "span_s"] = ratio(own.weight * busy_s, own.weight.sum())
    process.samples = samples.loc[samples.span_s > 0, ["start_s", "span_s", "stack"]]

    # Outside Spark a JVM is one worker, whose work divides as its threads' CPU time does.
    application, collecting = process.jvm["application"], process.jvm["gc"].run
    at_work = process.states[:, _AT_WORK].sum(axis=1)
    gc_part = ratio(collecting, collecting + application.run)
    process.labels = {
        label: part * at_work * (1 - gc_part) for label, part in application.mix.items()
    }
    process.labels[Label("gc", "", Kind.WORK)] = at_work * gc_part
    process.labels[UNSEEN] = process.labels[UNSEEN] + (process.alive - at_work).clip(0)


def _weighted(samples: pd.DataFrame) -> pd.DataFrame:
    """A sample stands for more time, the more threads were taking turns at being sampled."""
    rivals = samples.groupby([samples.start_s // 1, samples.native]).thread.transform("nunique")
    return samples.assign(
        weight=np.where(samples.native, rivals, np.maximum(rivals / _JAVA_THREADS_PER_PERIOD, 1))
    )


def _mix(
    samples: pd.DataFrame,
    stacks: list[Stack],
    sampled: np.ndarray,
    count: Callable[[pd.DataFrame], Series],
) -> dict[Label, Series]:
    """The part of the group's CPU time under each label, in each bin."""
    labels = {label: code for code, label in enumerate(dict.fromkeys(s.label for s in stacks))}
    code_of = np.array([labels[stack.label] for stack in stacks], int)[samples["stack"]]
    weights = {label: count(samples[code_of == code]) for label, code in labels.items()}
    weights = {
        label: (weight + _UNSAMPLED_WEIGHT * weight.mean()) * sampled
        for label, weight in weights.items()
        if weight.any()
    }
    total = sum(weights.values(), np.zeros(len(sampled)))
    return {label: ratio(weight, total) for label, weight in weights.items()} | {
        UNSEEN: (total == 0) * 1.0
    }
