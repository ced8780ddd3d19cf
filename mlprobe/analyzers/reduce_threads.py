"""One process's threads: which of them leads, and what the kernel and its stacks showed of it."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mlprobe.analyzers import platforms
from mlprobe.analyzers.clock import Clock
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.model import Process, State, Wait
from mlprobe.analyzers.platforms.rules import Kind
from mlprobe.analyzers.reduce_flows import Wire
from mlprobe.analyzers.reduce_jvm import reduce_jvm
from mlprobe.analyzers.stacks import UNSEEN, Label, Stack
from mlprobe.analyzers.stalls import STILL_CORES, add_lulls
from mlprobe.recording.reader import Recording

# Matched against a thread's state and kernel wait channel. The first match wins.
_WAITS = {
    Wait.GONE: r"[XZ] ",
    Wait.RUNNING: r"R ",
    Wait.STOPPED: r"[Tt] ",
    Wait.REMOTE_FILE: (
        r". .*(rpc_wait|nfs|ptlrpc|cl_sync_io|osc_|ceph|cifs|p9_|request_wait_answer)"
    ),
    Wait.DISK: (
        r"D .*(folio|page|io_sched|blk|bio|jbd2|ext4|xfs|xlog|btrfs|dirty|buffer|dio|rq_qos)"
    ),
    Wait.TIMER: r". .*(nanosleep|pause|sigsuspend)",
    Wait.PIPE: r". .*(pipe_|unix_stream|n_tty)",
    Wait.LOCK: r". .*futex|D ",
    Wait.OTHER: r"",
}
# A first thread that spends this part of its time waiting for others is not the one that trains.
_BYSTANDER_SHARE = 0.9
_BYSTANDER_KINDS = {Kind.JOIN, Kind.WAIT, Kind.SLEEP}
_WORKING_KINDS = {Kind.WORK, Kind.CODEC, Kind.CODEC_AND_EXCHANGE, Kind.MAY_EXCHANGE}
# Without stacks, the same goes for one with less than this part of the busiest thread's CPU.
_BYSTANDER_CPU = 0.1
# A thread that runs for less of its life than this is housekeeping.
_HOUSEKEEPING_CPU = 0.01
_OPENMP = {"gomp", "iomp", "omp"}
# How much a process's usual waits count in a bin, against those seen in that bin.
_USUAL_WAITS_WEIGHT = 0.02


class ThreadReducer:
    def __init__(self, recording: Recording, clock: Clock, stacks: list[Stack]) -> None:
        self._clock = clock
        self._stacks = stacks
        waits = recording["waits"]
        meanings = np.array(
            [_meaning(f"{s} {c}") for s, c in zip(waits.state, waits.channel, strict=True)], int
        )
        threads = recording["threads"].drop_duplicates("thread", keep="last").set_index("thread")
        samples = recording["thread_samples"]
        samples = samples.assign(
            tick=clock.tick_of(samples.t_us), meaning=meanings[samples.wait.to_numpy()]
        )
        by_thread = samples.groupby("thread")
        samples["until_tick"] = by_thread.tick.shift(-1, fill_value=len(clock.ticks_s))
        ended_us = samples[samples.meaning == Wait.GONE].groupby("thread").t_us.min()
        self._threads = threads.assign(
            run_us=by_thread.run_us.sum(),
            life_us=ended_us.reindex(threads.index).fillna(recording.end_us) - by_thread.t_us.min(),
        ).dropna()
        self._samples = _Rows(samples, by_thread.indices)
        stack_samples = recording["stack_samples"]
        self._stack_samples = _Rows(stack_samples, stack_samples.groupby("thread").indices)
        jvm_samples = recording["jvm_samples"]
        self._jvm_samples = _Rows(jvm_samples, jvm_samples.groupby("thread").indices)
        holdings = recording["holdings"]
        self._remote_files = set(holdings.process[holdings.network_files > 0])

    def reduce(self, serial: int, process: Process, wire: Wire | None) -> None:
        wire = wire or Wire(*np.zeros((2, len(self._clock.ticks_s)), dtype=bool))
        threads = self._threads[self._threads.process == serial]
        stack_times = {thread: self._stack_times(thread) for thread in threads.index}
        leaders = self._leaders(process, threads, stack_times)

        # At each tick, the first of the leaders that is alive leads.
        leader_at = np.full(len(self._clock.ticks_s), -1)
        meaning_at = np.full(len(leader_at), Wait.GONE)
        for thread in reversed(leaders):
            meanings = self._meanings_at_ticks(thread)
            alive = meanings != Wait.GONE
            leader_at[alive], meaning_at[alive] = thread, meanings[alive]

        samples = self._samples.of(threads.index)
        leading = samples.thread.to_numpy() == leader_at[samples.tick]
        others = samples[~leading]
        transport = others.thread.isin(
            threads.index[_named(threads, platforms.is_transport_thread)]
        )
        python = [thread for thread, times in stack_times.items() if times]
        helpers = [*python, *threads.index[_named(threads, platforms.is_helper_thread)]]
        helping = others.thread.isin(helpers) & ~transport
        state_at = self._states(
            meaning_at,
            wire,
            transport=self._any_running(others[transport]),
            helped=self._any_running(others[helping]),
            # OpenMP's team spins once its leader has left. The leader waits for it on a futex.
            pool=self._any_running(others[~transport & ~helping])
            & ((meaning_at == Wait.LOCK) | (not process.libraries & _OPENMP) | bool(python)),
            remote_files=serial in self._remote_files,
        )
        process.states = self._binned(process, samples[leading], state_at, meaning_at)
        process.series |= {
            "cpu": self._clock.spent(samples, "run_us"),
            "queue": self._clock.spent(samples, "queue_us"),
            "others_cpu": self._clock.spent(others, "run_us"),
            "pool_cpu": self._clock.spent(others[~transport], "run_us"),
            "others_queue": self._clock.spent(others, "queue_us"),
            "wire": self._clock.time_where(wire.outbound),
            "arriving": self._clock.time_where(wire.inbound),
            "inbound": self._clock.time_where(wire.inbound & ~wire.outbound),
        }
        self._add_stacks(process, leaders, leader_at, stack_times, threads)
        if "jvm" in process.libraries and not python:
            jvm_samples = self._jvm_samples.of(threads.index)
            reduce_jvm(process, threads, samples, jvm_samples, self._stacks, self._clock)
        run_s = np.bincount(samples.tick, samples.run_us / 1e6, len(leader_at))
        still = (run_s < STILL_CORES * self._clock.tick_spans_s) & ~wire.outbound & ~wire.inbound
        add_lulls(process, still, meaning_at != Wait.GONE, self._clock)

    def _stack_times(self, thread: int) -> Counter[int]:
        if thread not in self._stack_samples.indices:
            return Counter()
        rows = self._stack_samples.of([thread])
        codes, serials = pd.factorize(rows["stack"].to_numpy())
        times_us = np.bincount(codes, rows.span_us).astype(int)
        return Counter(dict(zip(serials.tolist(), times_us.tolist(), strict=True)))

    def _share(self, times: Counter[int], kinds: set[Kind]) -> float:
        """The part of a thread's time, imports aside, that its stacks were of these kinds."""
        counted = [
            (stack.label.kind in kinds, time_us)
            for serial, time_us in times.items()
            if (stack := self._stacks[serial]).phase != "startup" or stack.label.kind is Kind.JOIN
        ]
        return float(ratio(sum(us for hit, us in counted if hit), sum(us for _, us in counted)))

    def _leaders(
        self, process: Process, threads: pd.DataFrame, stack_times: dict[int, Counter[int]]
    ) -> list[int]:
        """The threads that may lead, best first. Usually the process's first thread is alone."""
        first = threads.index[threads.tid == process.pid].tolist()
        if len(first) == len(threads):
            return first
        candidates = threads[~_named(threads, platforms.is_transport_thread)]
        candidates = candidates[candidates.tid != process.pid].sort_values(
            "run_us", ascending=False
        )
        busy = candidates.run_us > _HOUSEKEEPING_CPU * candidates.life_us
        if first and stack_times[first[0]]:
            bystander = self._share(stack_times[first[0]], _BYSTANDER_KINDS) >= _BYSTANDER_SHARE
            exchanging = {Kind.EXCHANGE, Kind.COLLECTIVE, Kind.MAY_EXCHANGE}
            others = [
                thread
                for thread in candidates.index
                if stack_times[thread]
                and (busy[thread] or self._share(stack_times[thread], exchanging) > 0.5)
            ]
        else:
            bystander = threads.run_us[first].sum() < _BYSTANDER_CPU * candidates.run_us.max()
            others = candidates.index[busy].tolist()
        return [*others, *first] if bystander else [*first, *others[:1]]

    def _meanings_at_ticks(self, thread: int) -> NDArray[np.int64]:
        rows = self._samples.of([thread])
        latest = np.searchsorted(rows.tick, np.arange(len(self._clock.ticks_s)), side="right")
        return np.concatenate([[Wait.GONE], rows.meaning.to_numpy()])[latest]

    def _any_running(self, samples: pd.DataFrame) -> NDArray[np.bool_]:
        running, size = samples.meaning.to_numpy() == Wait.RUNNING, len(self._clock.ticks_s) + 1
        changes = np.bincount(samples.tick, running, size) - np.bincount(
            samples.until_tick, running, size
        )
        return np.cumsum(changes)[:-1] > 0

    @staticmethod
    def _states(
        meaning: NDArray[np.int64],
        wire: Wire,
        transport: NDArray[np.bool_],
        helped: NDArray[np.bool_],
        pool: NDArray[np.bool_],
        remote_files: bool,
    ) -> NDArray[np.int64]:
        """The state at each tick at which the leader was blocked, and -1 at the others."""
        outbound, inbound = wire
        # A thread on a timer or a pipe is not waiting for the network, whatever is on the wire.
        awaits = (meaning == Wait.LOCK) | (meaning == Wait.OTHER)
        choices = [
            ((meaning == Wait.RUNNING) | (meaning == Wait.GONE), -1),
            (meaning == Wait.STOPPED, State.ASLEEP),
            (meaning == Wait.REMOTE_FILE, State.REMOTE_FILE),
            (meaning == Wait.DISK, State.REMOTE_FILE if remote_files else State.DISK),
            (awaits & outbound & pool, State.WIRE_AND_POOL),
            (awaits & outbound, State.WIRE),
            (awaits & inbound & pool, State.INBOUND_AND_POOL),
            (awaits & inbound, State.INBOUND),
            (helped, State.HELPED),
            (awaits & transport, State.TRANSPORT),
            (pool, State.POOL),
            (meaning == Wait.TIMER, State.ASLEEP),
            (meaning == Wait.PIPE, State.PIPE),
        ]
        return np.select([c for c, _ in choices], [int(s) for _, s in choices], int(State.WAITING))

    def _binned(
        self,
        process: Process,
        samples: pd.DataFrame,
        state_at: NDArray[np.int64],
        meaning_at: NDArray[np.int64],
    ) -> NDArray[np.float64]:
        """The kernel's totals give the time spent blocked. The ticks only say what for.

        Ticks alone would be biased: an agent on a full machine runs when the job lets go of a core.
        """
        alive = process.series["alive"] = self._clock.time_where(meaning_at != Wait.GONE)
        run = self._clock.spent(samples, "run_us")
        busy = _fit_backwards(run + self._clock.spent(samples, "queue_us"), alive)
        seen = np.column_stack([self._clock.time_where(state_at == state) for state in State])
        # Time lost while the thread never slept was taken by a hypervisor or by interrupts.
        usual = seen.sum(axis=0) + np.eye(len(State))[State.QUEUED] * 0.01 * alive.sum()
        seen += _USUAL_WAITS_WEIGHT * self._clock.grid.step_s * ratio(usual, usual.sum())
        states = ratio(seen, seen.sum(axis=1, keepdims=True)) * (alive - busy).clip(0)[:, None]
        states[:, State.RUNNING] = np.minimum(run, busy)
        states[:, State.QUEUED] += (busy - run).clip(0)
        return states

    def _add_stacks(
        self,
        process: Process,
        leaders: list[int],
        leader_at: NDArray[np.int64],
        stack_times: dict[int, Counter[int]],
        threads: pd.DataFrame,
    ) -> None:
        rows = self._stack_samples.of(leaders)
        middles = self._clock.tick_of(rows.t_us + rows.span_us // 2)
        rows = rows[rows.thread.to_numpy() == leader_at[middles]]
        codes, serials = pd.factorize(rows["stack"])
        process.stacks = [self._stacks[serial] for serial in serials]
        start_s, span_s = self._clock.seconds(rows.t_us), rows.span_us.to_numpy() / 1e6
        process.samples = pd.DataFrame({"start_s": start_s, "span_s": span_s, "stack": codes})

        def time_in(wanted: ArrayLike) -> Series:
            chosen = np.flatnonzero(np.asarray(wanted, bool)[codes])
            return self._clock.grid.spread(start_s[chosen], start_s[chosen] + span_s[chosen])

        numbers: dict[Label, int] = {}
        label_of = np.array([numbers.setdefault(s.label, len(numbers)) for s in process.stacks])
        labels = {label: time_in(label_of == number) for label, number in numbers.items()}
        covered = sum(labels.values(), self._clock.grid.zeros())
        scale = ratio(process.alive, covered).clip(max=1)
        process.labels = {label: seconds * scale for label, seconds in labels.items()}
        process.labels[UNSEEN] = (process.alive - covered).clip(0)
        for phase in ("startup", "step"):
            process.phases[phase] = time_in([stack.phase == phase for stack in process.stacks])

        serializing_us = helping_us = 0.0
        for thread, times in stack_times.items():
            for serial, time_us in times.items():
                if (stack := self._stacks[serial]).role or stack.tags:
                    process.hints.update({h: time_us / 1e6 for h in (stack.role, *stack.tags) if h})
            if times and thread not in leaders[:1]:
                part = ratio(self._share(times, {Kind.CODEC}), self._share(times, _WORKING_KINDS))
                serializing_us += float(part) * threads.run_us[thread]
                helping_us += threads.run_us[thread]
                if threads.run_us[thread] > helping_us / 2:
                    usual = self._stacks[times.most_common(1)[0][0]]
                    process.busiest_helper = " > ".join(frame.function for frame in usual.site)
        process.helper_serialization = float(ratio(serializing_us, helping_us))


class _Rows:
    """A table with its rows indexed by thread."""

    def __init__(self, table: pd.DataFrame, indices: dict[Any, Any]) -> None:
        self._table = table
        self.indices = indices

    def of(self, threads: Iterable[int]) -> pd.DataFrame:
        found = [self.indices[thread] for thread in threads if thread in self.indices]
        return self._table.take(np.concatenate([np.zeros(0, dtype=int), *found]))


def _meaning(wait: str) -> Wait:
    return next(name for name, pattern in _WAITS.items() if re.match(pattern, wait))


def _named(threads: pd.DataFrame, matches: Any) -> NDArray[np.bool_]:
    return np.fromiter(map(matches, threads.name), bool)


def _fit_backwards(busy: Series, room: Series) -> Series:
    """Move what overflows a bin into the bins before it.

    The kernel adds a wait for a core to its total only when the wait is over.
    """
    excess = np.cumsum((busy - room)[::-1])
    carried = (excess - np.minimum.accumulate(excess.clip(max=0)))[::-1]
    return np.clip(busy + np.append(carried[1:], 0) - carried, 0, room)
