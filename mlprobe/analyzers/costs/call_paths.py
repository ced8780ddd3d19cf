"""Which call paths a process's time in each cell of its ledger was under.

The ledger knows how long each cell lasted, and how each label's time divided into cells. Stacks
with one label share its part in proportion to their samples.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache

from mlprobe.analyzers.attribute.attribution import Attribution
from mlprobe.analyzers.attribute.causes import Cause, Via
from mlprobe.analyzers.attribute.cells import Cell
from mlprobe.analyzers.costs import tree
from mlprobe.analyzers.merge.executors import drives_executors
from mlprobe.analyzers.platforms.jvm import Group
from mlprobe.analyzers.reduce.gpu_waits import transfer_in
from mlprobe.analyzers.reduce.model import Process
from mlprobe.analyzers.reduce.stacks import UNSEEN, Label, Stack
from mlprobe.analyzers.vocabulary import EXCHANGES, MODEL, ON_CPU, Activity, Resource, Role

# Seconds by the number of a stack. A deep stack is slow to hash, and a number is not.
Weights = Mapping[int, float]
UNSAMPLED = 0
# The join leaves a trace of every label in every cell. Under this part of a label, it is only that.
_TRACE_OF_LABEL = 0.001


class CallPaths:
    def __init__(self, attribution: Attribution) -> None:
        self._run, self._ledgers = attribution.run, attribution.ledgers
        self.stacks = [Stack(label=UNSEEN)]
        self._numbers: dict[Stack, int] = {}
        self._numbers_by_id: dict[int, int] = {}
        self._sampled = cache(self._sampled_seconds)
        self._by_label = cache(self._parts_by_label)
        self._path = cache(lambda number: tree.path_of(self.stacks[number]))
        self._tree_of_all = cache(self._workers_tree)

    def own(self, process: Process, cells: dict[Cell, float]) -> dict[Cell, Weights]:
        """Divides each cell's seconds among the process's stacks."""
        divided = {cell: divide(s, self._weights(process, cell)) for cell, s in cells.items()}
        return self._behind_gpu(divided) if process.holdings.gpu else divided

    def awaited(self, cause: Cause, seconds: float) -> list[tuple[Process | None, Weights]]:
        """Divides a wait among the processes and stacks that it ended in."""
        process, cell = cause.process, Cell(cause.activity, cause.resource, cause.enclosing)
        if not process or cause.via is Via.UNRECORDED:
            return [(process, {UNSAMPLED: seconds})]
        if cause.via is Via.SUPPLIER:
            return self._in_loaders(process, cause.resource, seconds)
        if cause.via is Via.PROVIDER:
            weights = self.as_provider(process, cell)
        else:
            weights = self._weights(process, cell)
        if cause.via is Via.SLOWER:
            weights = self._beyond_the_others(process, weights) or weights
        return [(process, divide(seconds, weights))]

    def as_provider(self, process: Process, cell: Cell) -> Weights:
        """In Spark's local mode one JVM is the executor, and on other threads the driver."""
        if process in self._run.executors:
            return self._in_jvm(process, cell, in_tasks=False)
        return self._weights(process, cell)

    def _number(self, stack: Stack) -> int:
        if id(stack) not in self._numbers_by_id:
            number = self._numbers.setdefault(stack, len(self.stacks))
            if number == len(self.stacks):
                self.stacks.append(stack)
            self._numbers_by_id[id(stack)] = number
        return self._numbers_by_id[id(stack)]

    def _sampled_seconds(self, process: Process) -> Weights:
        seconds: Counter[int] = Counter()
        for stack, time_s in self._run.stack_seconds(process):
            seconds[self._number(stack)] += time_s  # type: ignore[assignment]
        return seconds

    def _parts_by_label(self, process: Process) -> dict[Label, Weights]:
        labels: defaultdict[Label, dict[int, float]] = defaultdict(dict)
        for number, seconds in self._sampled(process).items():
            labels[self.stacks[number].label][number] = seconds
        return dict(labels)

    def _weights(self, process: Process, cell: Cell) -> Weights:
        if process in self._run.executors:
            return self._in_slots(process, cell)
        if process.jvm and drives_executors(process):
            return self._in_jvm(process, cell, in_tasks=False)
        weights: dict[int, float] = {}
        for label, cells in self._ledgers[process].label_cells.items():
            if cells[cell] <= _TRACE_OF_LABEL * cells.total():
                continue
            # A stack has one label, so only labels without stacks have seconds to add up.
            if sampled := self._by_label(process).get(label):
                weights.update(divide(cells[cell], sampled))
            else:
                weights[UNSAMPLED] = weights.get(UNSAMPLED, 0) + cells[cell]
        return weights

    def _in_slots(self, executor: Process, cell: Cell) -> Weights:
        """A slot's CPU time is that of its task thread and of its Python worker."""
        weights = Counter(self._in_jvm(executor, cell, in_tasks=True))
        for python in self._run.executors[executor].pythons:
            cells = {c for its in self._ledgers[python].label_cells.values() for c in its}
            for its_cell in cells:
                if its_cell.resource in ON_CPU and _is_work_of(cell, its_cell.activity):
                    weights.update(self._weights(python, its_cell))
        return weights

    def _in_jvm(self, process: Process, cell: Cell, in_tasks: bool) -> Weights:
        """Flight Recorder samples only the threads that run."""
        if not process.jvm:
            return {}
        serials = process.code.stacks.keys() & process.jvm[Group.TASK].stacks
        of_tasks = {self._number(process.code.stacks[serial]) for serial in serials}
        return {
            number: seconds
            for number, seconds in self._sampled(process).items()
            if (number in of_tasks) == in_tasks
            and _is_work_of(cell, self.stacks[number].label.activity)
        }

    def _in_loaders(
        self, worker: Process, resource: Resource, seconds: float
    ) -> list[tuple[Process | None, Weights]]:
        family = self._run.family
        relatives = [*family.descendants(worker), *family.children(family.parent(worker))]
        found: dict[Process, Counter[int]] = {}
        for loader in (p for p in relatives if self._run.role(p) is Role.LOADER):
            found[loader] = Counter()
            for cell in self._ledgers[loader].cells:
                if cell.resource is resource:
                    found[loader].update(self._weights(loader, cell))
        if not (total_s := sum(weights.total() for weights in found.values())):
            return [(worker, {UNSAMPLED: seconds})]
        return [
            (loader, divide(seconds * weights.total() / total_s, weights))
            for loader, weights in found.items()
            if weights
        ]

    def _tree(self, process: Process) -> Counter[tree.Path]:
        paths: Counter[tree.Path] = Counter()
        for number, seconds in self._sampled(process).items():
            paths.update({self._path(number): seconds})
        return paths

    def _workers_tree(self) -> Counter[tree.Path]:
        paths: Counter[tree.Path] = Counter()
        for worker in self._run.counted:
            paths.update(self._tree(worker))
        return paths

    def _beyond_the_others(self, slow: Process, weights: Weights) -> Weights:
        """Workers wait for what the slowest does more of than they do, not for all that it does."""
        own, others = self._tree(slow), max(len(self._run.counted) - 1, 1)
        more = tree.excess(own, self._tree_of_all() - own, 1 / others)
        return {
            number: seconds * more[path] / own[path]
            for number, seconds in weights.items()
            if more[path := self._path(number)] > 0
        }

    def _behind_gpu(self, divided: dict[Cell, Weights]) -> dict[Cell, Weights]:
        """Deals the computing out again. The ledger knows how long the GPU worked, but not under
        which stacks: it is first those that wait for it, and then those that give it its work."""
        cells = [
            cell
            for cell in divided
            if cell.activity is Activity.COMPUTE and cell.resource in (Resource.GPU, *ON_CPU)
        ]
        left: Counter[int] = Counter()
        for cell in cells:
            left.update(divided[cell])
        groups = (
            [n for n in left if transfer_in(self.stacks[n])],
            [n for n in left if self.stacks[n].section in MODEL],
            list(left),
        )
        dealt = dict(divided)
        for cell in sorted(cells, key=lambda cell: cell.resource is not Resource.GPU):
            wanted_s = sum(divided[cell].values())
            taken: Counter[int] = Counter()
            for group in groups if cell.resource is Resource.GPU else groups[-1:]:
                theirs = {n: left[n] for n in group if left[n] > 0}
                if part_s := min(wanted_s - taken.total(), sum(theirs.values())):
                    part = divide(part_s, theirs)
                    taken.update(part)
                    left.subtract(part)
            dealt[cell] = taken
        return dealt


def divide(seconds: float, weights: Weights) -> Weights:
    total = sum(weights.values())
    if total <= 0:
        return {UNSAMPLED: seconds}
    return {number: seconds * weight / total for number, weight in weights.items()}


def _is_work_of(cell: Cell, activity: Activity) -> bool:
    """A shuffle that only adds up gradients is an exchange, though its stacks are a shuffle's."""
    same = cell.activity is activity or (cell.activity in EXCHANGES and activity in EXCHANGES)
    return same and cell.resource in ON_CPU
