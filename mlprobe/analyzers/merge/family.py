"""Who started whom, with each process counted once, and the ranks that launchers gave them."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace

from mlprobe.analyzers.reduce.model import Node, Process, ProcessLifetime
from mlprobe.recording.ranks import MPI_RANK_VARIABLES, RANK_VARIABLES, SIZE_VARIABLES, rank_of


class Family:
    def __init__(self, nodes: list[Node]) -> None:
        self._parents = {child: parent for node in nodes for child, parent in node.parents.items()}
        self._children: defaultdict[ProcessLifetime | None, list[ProcessLifetime]] = defaultdict(
            list
        )
        for child, parent in self._parents.items():
            self._children[parent].append(child)

    def parent(self, life: ProcessLifetime) -> ProcessLifetime | None:
        return self._parents.get(life)

    def all_children(self, life: ProcessLifetime) -> list[ProcessLifetime]:
        return self._children.get(life, [])

    def children(self, life: ProcessLifetime | None) -> list[Process]:
        return [child for child in self._children.get(life, []) if isinstance(child, Process)]

    def descendants(self, life: ProcessLifetime) -> list[Process]:
        found = self._children.get(life, [])[:]
        for one in found:
            found += self._children.get(one, [])
        return [one for one in found if isinstance(one, Process)]

    def own_rank(self, life: ProcessLifetime) -> int | None:
        """One that it did not inherit."""
        inherited = parent.variables if (parent := self.parent(life)) else {}
        own = (rank for name, rank in _ranks(life).items() if inherited.get(name) != rank)
        return next(map(int, own), None)

    def rank(self, life: ProcessLifetime, workers: Container[ProcessLifetime]) -> int | None:
        """As the nearest launcher gave it. Workers that all inherit one rank have none."""
        given, parent = _ranks(life), self.parent(life)
        if not given or not parent or self.own_rank(life) is not None:
            return self.own_rank(life)
        name = next(iter(given))
        for sibling in self.children(parent):
            if sibling is not life and sibling in workers and life in workers:
                if sibling.variables.get(name) != given[name]:
                    return int(given[name])  # it only happens to be the parent's
                if overlap(life, sibling):
                    return None
        return self.rank(parent, workers)


def _ranks(life: ProcessLifetime) -> dict[str, str]:
    given = {name: life.variables.get(name, "") for name in RANK_VARIABLES}
    return {name: rank for name, rank in given.items() if rank.isdecimal()}


def is_mpi_rank(process: Process) -> bool:
    """Its peers may be reached through shared memory, and leave no other trace."""
    return "mpi" in process.holdings.libraries and bool(
        process.variables.keys() & MPI_RANK_VARIABLES
    )


def spans_nodes(nodes: list[Node]) -> bool:
    """Whether the job is on several nodes, recorded or not."""
    variables = [process.variables for node in nodes for process in node.processes]
    sizes = (given.get(name, "") for given in variables for name in SIZE_VARIABLES)
    size = max((int(size) for size in sizes if size.isdecimal()), default=0)
    ranks = {rank_of(given) for given in variables} - {None}
    return len({node.header.network for node in nodes}) > 1 or size > max(len(ranks), 1)


def overlap(one: ProcessLifetime, other: ProcessLifetime) -> bool:
    return one.start_s < other.end_s and other.start_s < one.end_s


def without_copies(nodes: list[Node]) -> list[Node]:
    """Agents that share a host may have recorded the same process. Its longest record is kept."""
    seen = [(life, node) for node in nodes for life in node.lives]
    kept: defaultdict[tuple[str, int], list[tuple[ProcessLifetime, Node]]] = defaultdict(list)
    instead: dict[ProcessLifetime, ProcessLifetime] = {}
    for life, node in sorted(seen, key=lambda one: one[0].start_s - one[0].end_s):
        for other, its_node in kept[life.node, life.pid]:
            if its_node is not node and overlap(life, other) and life.command == other.command:
                instead[life] = other
                break
        else:
            kept[life.node, life.pid].append((life, node))

    def original(life: ProcessLifetime) -> ProcessLifetime:
        return instead.get(life, life)

    return [
        replace(
            node,
            lives=[life for life in node.lives if life not in instead],
            parents={original(child): original(parent) for child, parent in node.parents.items()},
            flows=node.flows.assign(
                **{end: node.flows[end].map(original).astype(object) for end in ("owner", "user")}
            ),
        )
        if instead
        else node
        for node in nodes
    ]
