"""What the kernel and the stacks showed of each process, in one piece of a recording."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mlprobe.analyzers import platforms
from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.platforms.jvm import Group
from mlprobe.analyzers.platforms.rules import WORKING, FrameKind, Tag
from mlprobe.analyzers.reduce.clock import Clock
from mlprobe.analyzers.reduce.evaluation import with_evaluation, without_passes
from mlprobe.analyzers.reduce.flows import Wire
from mlprobe.analyzers.reduce.jvm import reduce_jvm
from mlprobe.analyzers.reduce.model import Code, Holdings, Kernel, Pause, State, ThreadGroup
from mlprobe.analyzers.reduce.pieces import Seen
from mlprobe.analyzers.reduce.stack_table import StackTable
from mlprobe.analyzers.reduce.stacks import UNSEEN
from mlprobe.analyzers.reduce.training_thread import StackTimes, candidates, share
from mlprobe.analyzers.reduce.wait_channels import Wait, wait_of
from mlprobe.analyzers.vocabulary import Role
from mlprobe.recording.reader import Recording

# Heartbeats and timers stay under this much of a core.
STILL_CORES = 0.05
# Shorter pauses are part of any step.
_SHORTEST_PAUSE_S = 0.5
# Half of the time that a sampler takes to come to a new process, on a machine that is not full.
LONGEST_GUESS_S = 0.2
_OPENMP = {"gomp", "iomp", "omp"}
# How much a process's usual waits count in a bin, against those seen in that bin.
_USUAL_WAITS_WEIGHT = 0.02
Flags = NDArray[np.bool_]
Numbers = NDArray[np.int64]


class _Rows:
    """A table with its rows indexed by a column."""

    def __init__(self, table: pd.DataFrame, column: str = "thread") -> None:
        self._table = table
        self.indices = table.groupby(column).indices

    def of(self, keys: Iterable[int]) -> pd.DataFrame:
        found = [np.asarray(self.indices[key]) for key in keys if key in self.indices]
        return self._table.take(np.concatenate([np.zeros(0, dtype=int), *found]))

    def column(self, key: int, name: str) -> Numbers:
        """The same as `of([key])[name]`, without a copy of the other columns."""
        rows = np.asarray(self.indices.get(key, []), int)
        return np.take(self._table[name].to_numpy(), rows)


class ThreadReducer:
    def __init__(self, piece: Recording, clock: Clock, table: StackTable) -> None:
        self._clock, self._table = clock, table
        meanings = np.array([*map(wait_of, piece["waits"].state, piece["waits"].channel)], int)
        threads = piece["threads"].drop_duplicates("thread", keep="last").set_index("thread")
        samples = piece["thread_samples"]
        samples = samples.assign(
            tick=clock.tick_of(samples.t_us), meaning=meanings[samples.wait.to_numpy()]
        )
        by_thread = samples.groupby("thread")
        samples["until_tick"] = by_thread.tick.shift(-1, fill_value=len(clock.ticks_s))
        ended_us = samples[samples.meaning == Wait.GONE].groupby("thread").t_us.min()
        self._ended_us = ended_us
        on_sockets = (samples.meaning == Wait.EVENTS) * 1 - (samples.meaning == Wait.LOCK)
        awaits_sockets = on_sockets.groupby(samples.thread).sum() > 0
        self._threads = threads.assign(
            awaits_sockets=awaits_sockets.reindex(threads.index, fill_value=False),
            run_us=by_thread.run_us.sum(),
            life_us=ended_us.reindex(threads.index).fillna(piece.end_us) - by_thread.t_us.min(),
            transport=threads.name.map(platforms.is_transport_thread).astype(bool),
            helper=threads.name.map(platforms.is_helper_thread).astype(bool),
        ).dropna()
        self._samples, self._stack_samples = _Rows(samples), _Rows(piece["stack_samples"])
        self._jvm_samples = _Rows(piece["jvm_samples"])
        self._collections = _Rows(piece["gc_samples"], "process")
        counts = piece["step_counts"]
        self._passes = _Rows(counts[counts.marked == 0], "process")
        self._windows = _Rows(piece["stack_windows"], "process")
        self._remote_files = set(piece["holdings"].query("network_files > 0").process)

    def reduce(self, serial: int, pid: int, holdings: Holdings, wire: Wire | None) -> Seen:
        clock, ticks = self._clock, len(self._clock.ticks_s)
        wire = wire or Wire(*np.zeros((2, ticks), dtype=bool))
        threads = self._threads[self._threads.process == serial]
        times = {t: self._stack_times(t) for t in threads.index if t in self._stack_samples.indices}
        leads = candidates(threads, pid, times)
        lead_at, meaning_at = np.full(ticks, -1), np.full(ticks, Wait.GONE)
        for thread in reversed(leads):
            latest = np.bincount(self._samples.column(thread, "tick"), None, ticks).cumsum()
            meanings = np.append(Wait.GONE, self._samples.column(thread, "meaning"))[latest]
            living = meanings != Wait.GONE
            lead_at[living], meaning_at[living] = thread, meanings[living]

        samples = self._samples.of(threads.index)
        leading = samples.thread.to_numpy() == lead_at[samples.tick]
        others = samples[~leading]
        # A pool sleeps on a lock. A native thread that sleeps on sockets is a runtime's network
        # loop, whatever its name, and what it runs between its sleeps is traffic or spinning.
        event_loops = threads.awaits_sockets & ~threads.index.isin(list(times)) & bool(times)
        transport = others.thread.isin(threads.index[threads.transport | event_loops])
        helping = others.thread.isin([*times, *threads.index[threads.helper]]) & ~transport
        state_at = _states(
            meaning_at,
            wire,
            transport=self._any_running(others[transport]),
            helped=self._any_running(others[helping]),
            # OpenMP's team spins once its leader has left. The leader waits for it on a futex.
            pool=self._any_running(others[~transport & ~helping])
            & ((meaning_at == Wait.LOCK) | (not holdings.libraries & _OPENMP) | bool(times)),
            remote_files=serial in self._remote_files,
        )
        alive = clock.time_where(meaning_at != Wait.GONE)
        collected = clock.tick_of(self._collections.of([serial]).t_us)
        kernel = Kernel(
            alive=alive,
            states=self._binned(alive, samples[leading], state_at, meaning_at),
            cpu=clock.spent(samples, "run_us"),
            queue=clock.spent(samples, "queue_us"),
            others_cpu=clock.spent(others, "run_us"),
            others_queue=clock.spent(others, "queue_us"),
            pool_cpu=clock.spent(others[~transport], "run_us"),
            outbound=clock.time_where(wire.outbound),
            arriving=clock.time_where(wire.inbound),
            only_arriving=clock.time_where(wire.inbound & ~wire.outbound),
            collecting=clock.time_where(np.bincount(collected, None, ticks) > 0),
            stopped=clock.time_where(meaning_at == Wait.STOPPED),
        )
        code = self._code(serial, alive, leads, lead_at, state_at)
        groups: dict[Group, ThreadGroup] = {}
        if "jvm" in holdings.libraries and not times:
            its_samples = self._jvm_samples.of(threads.index)
            code, groups = reduce_jvm(
                kernel, code, threads, samples, its_samples, self._table.listed, clock
            )
        run_s = np.bincount(samples.tick, samples.run_us / 1e6, ticks)
        still = (run_s < STILL_CORES * clock.tick_spans_s) & ~wire.outbound & ~wire.inbound
        spans = list(self._pauses(still, meaning_at != Wait.GONE))
        stacks = code.stacks_at([(start_s + end_s) / 2 for start_s, end_s in spans])
        # Flight Recorder samples only threads that run, so it cannot say where a pause was.
        pauses = [
            Pause(start_s, end_s, None if groups else stack)
            for (start_s, end_s), stack in zip(spans, stacks, strict=True)
        ]
        code = _with_other_threads(code, times, leads, threads.run_us / 1e6)
        return Seen(kernel, replace(code, pauses=pauses), groups)

    def _stack_times(self, thread: int) -> StackTimes:
        codes, serials = pd.factorize(self._stack_samples.column(thread, "stack"))
        spans_us = self._stack_samples.column(thread, "span_us")
        stacks = self._table.stacks[serials].tolist()
        return list(zip(stacks, (np.bincount(codes, spans_us) / 1e6).tolist(), strict=True))

    def _any_running(self, samples: pd.DataFrame) -> Flags:
        running, size = samples.meaning.to_numpy() == Wait.RUNNING, len(self._clock.ticks_s) + 1
        began, ended = (np.bincount(samples[at], running, size) for at in ("tick", "until_tick"))
        return np.cumsum(began - ended)[:-1] > 0

    def _binned(
        self, alive: Series, samples: pd.DataFrame, state_at: Numbers, meaning_at: Numbers
    ) -> NDArray[np.float64]:
        """The kernel's totals give the time spent blocked. The ticks only say what for.

        Ticks alone would be biased: an agent on a full machine runs when the job lets go of a core.
        """
        run = self._clock.spent(samples, "run_us")
        busy = _fit_backwards(run + self._clock.spent(samples, "queue_us"), alive)
        blocked = (meaning_at != Wait.GONE) & (state_at != State.RUNNING)
        seen = np.column_stack([self._clock.time_where(blocked & (state_at == s)) for s in State])
        # Time lost while the thread never slept was taken by a hypervisor or by interrupts.
        usual = seen.sum(axis=0) + np.eye(len(State))[State.QUEUED] * 0.01 * alive.sum()
        seen += _USUAL_WAITS_WEIGHT * self._clock.grid.step_s * ratio(usual, usual.sum())
        states = ratio(seen, seen.sum(axis=1, keepdims=True)) * (alive - busy).clip(0)[:, None]
        states[:, State.RUNNING] = np.minimum(run, busy)
        states[:, State.QUEUED] += (busy - run).clip(0)
        return states

    def _code(
        self, serial: int, alive: Series, leads: list[int], lead_at: Numbers, state_at: Numbers
    ) -> Code:
        clock, rows = self._clock, self._stack_samples.of(leads)
        rows = rows[rows.thread.to_numpy() == lead_at[clock.tick_of(rows.t_us + rows.span_us // 2)]]
        rows = self._reaching_back(rows, lead_at)
        codes, serials = pd.factorize(rows["stack"].to_numpy())
        stacks = dict(zip(serials.tolist(), self._table.stacks[serials].tolist(), strict=True))
        start_s, span_s = clock.seconds(rows.t_us), rows.span_us.to_numpy() / 1e6
        # py-spy holds a thread's last stack until its window ends, though the thread is gone.
        ended_s = clock.seconds(rows.thread.map(self._ended_us).fillna(np.inf))
        span_s = np.minimum(span_s, ended_s - start_s).clip(0)
        if self._table.may_evaluate:
            in_order = np.argsort(start_s)
            looks_us, passes = (self._passes.column(serial, name) for name in ("t_us", "count"))
            middles_us = (rows.t_us + rows.span_us // 2).to_numpy()[in_order]
            stalled = without_passes(looks_us, passes, middles_us)
            stacks = with_evaluation(stacks, codes[in_order], span_s[in_order], stalled)

        def time_in(wanted: ArrayLike) -> Series:
            chosen = np.flatnonzero(np.asarray(wanted, bool)[codes])
            return clock.grid.spread(start_s[chosen], start_s[chosen] + span_s[chosen])

        label_of, numbers = pd.factorize(self._table.label_numbers[serials])
        labels = {
            self._table.labels[number]: time_in(label_of == place)
            for place, number in enumerate(numbers)
        }
        section_of, sections = pd.factorize(np.array([s.section for s in stacks.values()], object))
        covered = sum(labels.values(), clock.grid.zeros())
        scale = ratio(alive, covered).clip(max=1)

        windows = self._windows.of([serial])
        opens_s, lengths_s = clock.seconds(windows.t_us), windows.span_us.to_numpy() / 1e6
        lost_s = lengths_s * ratio(windows.lost, windows.taken)
        # The direct reader takes a stack in the same instant as the thread's state.
        sample_at, read_directly = clock.covering(rows), windows[windows.direct > 0]
        both = (sample_at >= 0) & (clock.covering(read_directly) >= 0)
        paired = np.zeros((len(numbers), len(State)))
        np.add.at(paired, (label_of[codes[sample_at[both]]], state_at[both]), 1)
        return Code(
            labels={label: seconds * scale for label, seconds in labels.items()}
            | {UNSEEN: (alive - covered).clip(0)},
            sections={
                section: time_in(section_of == place) * scale
                for place, section in enumerate(sections)
            },
            starting=time_in(self._table.starting[serials]),
            stepping=time_in(self._table.stepping[serials]),
            lost=np.minimum(clock.grid.spread(opens_s, opens_s + lengths_s, lost_s), alive),
            samples=pd.DataFrame({"start_s": start_s, "span_s": span_s, "stack": serials[codes]}),
            rounds=clock.grid.spread(opens_s, opens_s + lengths_s, windows.taken),
            stacks=stacks,
            paired=dict(zip(labels, paired, strict=True)),
        )

    def _reaching_back(self, rows: pd.DataFrame, lead_at: Numbers) -> pd.DataFrame:
        """If a process is past its imports when the sampler comes, they ended some time before.

        The middle is the best guess, and the first samples stand for the time since then too.
        """
        if rows.empty:
            return rows
        first_us = rows.t_us.min()
        found = np.argmax(lead_at >= 0)
        alive_since_s = self._clock.ticks_s[found] - self._clock.tick_spans_s[found]
        unseen_s = self._clock.seconds(first_us) - alive_since_s
        back_us = int(min(unseen_s / 2, LONGEST_GUESS_S) * 1e6)
        first = rows[rows.t_us < first_us + back_us]
        if first.empty or self._table.starting[first["stack"]].any():
            return rows
        spans_us = np.minimum(first.span_us, first_us + back_us - first.t_us)
        return pd.concat([first.assign(t_us=first.t_us - back_us, span_us=spans_us), rows])

    def _pauses(self, still: Flags, alive: Flags) -> Iterable[tuple[float, float]]:
        """A pause that the process did not outlive is not one."""
        edges = np.flatnonzero(np.diff(still & alive, prepend=False, append=False)).reshape(-1, 2)
        starts_s = (self._clock.ticks_s - self._clock.tick_spans_s)[edges[:, 0]]
        ends_s = self._clock.ticks_s[edges[:, 1] - 1]
        long = np.append(alive, False)[edges[:, 1]] & (ends_s - starts_s >= _SHORTEST_PAUSE_S)
        return zip(starts_s[long].tolist(), ends_s[long].tolist(), strict=True)


def _states(
    meaning: Numbers, wire: Wire, transport: Flags, helped: Flags, pool: Flags, remote_files: bool
) -> Numbers:
    """The state at each tick."""
    outbound, inbound = wire
    # A thread on a timer or a pipe is not waiting for the network, whatever is on the wire.
    awaits = np.isin(meaning, (Wait.LOCK, Wait.EVENTS, Wait.OTHER))
    choices = [
        (meaning == Wait.RUNNING, State.RUNNING),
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


def _with_other_threads(
    code: Code, times: dict[int, StackTimes], leads: list[int], run_s: "pd.Series[float]"
) -> Code:
    hints: Counter[Role | Tag] = Counter()
    helpers_s: Counter[str] = Counter()
    serializing_s = 0.0
    for thread, its_times in times.items():
        for stack, seconds in its_times:
            if stack.role or stack.tags:
                hints.update({hint: seconds for hint in (stack.role, *stack.tags) if hint})
        if thread not in leads[:1]:
            usual = max(its_times, key=lambda pair: pair[1])[0]
            helpers_s.update({" > ".join(frame.function for frame in usual.site): run_s[thread]})
            serializing = share(its_times, lambda stack: stack.label.kind is FrameKind.CODEC)
            working = share(its_times, lambda stack: stack.label.kind in WORKING)
            serializing_s += float(ratio(serializing, working)) * run_s[thread]
    return replace(code, hints=hints, helpers_s=helpers_s, helpers_serializing_s=serializing_s)


def _fit_backwards(busy: Series, room: Series) -> Series:
    """Move what overflows a bin into the bins before it.

    The kernel adds a wait for a core to its total only when the wait is over.
    """
    excess = np.cumsum((busy - room)[::-1])
    carried = (excess - np.minimum.accumulate(excess.clip(max=0)))[::-1]
    return np.clip(busy + np.append(carried[1:], 0) - carried, 0, room)
