"""Finds the module whose forward pass made a node of autograd's graph.

A node does not say. But a thread numbers its nodes as it makes them, so a node has the same place
in every step: so many after the latest one before it that uses a parameter. Samples of the forward
pass show which module makes the node at each place. Until one has, only a node that uses a
parameter has a module, which is that parameter's.
"""

import heapq
from collections import Counter

from mlprobe.agents.sensors.python.cpython.values import Values
from mlprobe.agents.sensors.torch.graph import ACCUMULATE, NODE_WORDS, Graph, Node
from mlprobe.agents.sensors.torch.modules import Module, Modules

# The nodes that are read in search of a parameter, and the operands that one is sought from.
_MOST_HOPS, _MOST_OPERANDS = 32, 3
# A parameter may be cast and transposed before it is used.
_MOST_PREPARATIONS = 2
_PREPARATIONS = ("TBackward0", "ToCopyBackward0")
_MOST_PLACES = 50_000
# One call of a recurrent module makes nodes for every time step, all at the same few places.
_RECURRENT = frozenset({"RNNBase", "RNNCellBase"})
_CELL_NODES = (*("Add", "Cat", "Mul", "Sigmoid", "Stack", "Sub", "Tanh", "Unbind", "UnsafeSplit"),)
_OUTSIDE = 0


class Origins:
    def __init__(self, values: Values, graph: Graph, modules: Modules) -> None:
        self._values, self._graph, self._modules = values, graph, modules
        # By a parameter, then by the distance from its node: the modules that were seen there.
        self._seen: dict[int, dict[int, Counter[int]]] = {}
        self._places = 0
        self._parameter_at = 0

    def learn(self, module: Module | None, makers: list[int], made: int) -> None:
        """An operator runs in this module, on the outputs of `makers`. `made` counts the nodes."""
        nodes = [self._graph.node(maker) for maker in makers[:_MOST_OPERANDS]]
        newest = max(node.sequence for node in nodes)
        # An operator makes its node before it computes, unless it is built of several others.
        sequence = max(made - 1, newest + 1)
        if self._places >= _MOST_PLACES:
            self._seen, self._places = {}, 0
        for anchor in {self._anchor([node]) for node in nodes}:
            if anchor and newest < made:
                places = self._seen.setdefault(anchor[0], {})
                if (distance := sequence - anchor[1]) not in places:
                    places[distance] = Counter()
                    self._places += 1
                places[distance][module.address if module else _OUTSIDE] += 1

    def module_of(self, node: Node, following: list[Node]) -> Module | None:
        """`following` has the nodes that its edges lead to."""
        modules = self._modules
        if node.name == ACCUMULATE:
            return modules.owners.get(self._parameter(node))
        own = self._own_parameter(following)
        if own and _RECURRENT & modules.owners[own].kind.bases:
            return modules.owners[own]
        # Its own parameters were prepared by the same call, so they say nothing of its place.
        anchor = self._anchor([n for n in following if not self._prepared_parameter(n)])
        places = self._seen.get(anchor[0], {}) if anchor else {}
        distance = node.sequence - anchor[1] if anchor else 0
        if distance in places:
            return modules.known.get(_commonest(places[distance]))
        if own:
            return modules.owners[own]
        before = max((place for place in places if place < distance), default=None)
        after = min((place for place in places if place > distance), default=None)
        if before and after and _commonest(places[before]) == _commonest(places[after]):
            return modules.known.get(_commonest(places[before]))
        owner = modules.owners.get(anchor[0]) if anchor else None
        if owner and _RECURRENT & owner.kind.bases and node.name.startswith(_CELL_NODES):
            return owner
        return None

    def _anchor(self, starts: list[Node]) -> tuple[int, int] | None:
        """The latest node, from these down, that has an edge to a parameter: both their numbers."""
        pending = [(-node.sequence, node) for node in starts if node.name != ACCUMULATE]
        heapq.heapify(pending)
        visited: set[int] = set()
        while pending and len(visited) < _MOST_HOPS:
            _, node = heapq.heappop(pending)
            for edge in reversed(node.edges):  # a layer's weight and bias come after its input
                if not edge or edge in visited:
                    continue
                visited.add(edge)
                following = self._graph.node(edge)
                if following.name != ACCUMULATE:
                    heapq.heappush(pending, (-following.sequence, following))
                elif parameter := self._parameter(following):
                    return parameter, node.sequence
        return None

    def _own_parameter(self, following: list[Node]) -> int:
        return next(filter(None, map(self._prepared_parameter, following)), 0)

    def _prepared_parameter(self, node: Node) -> int:
        """The parameter that this node accumulates for, or only casts or transposes. Else 0."""
        if node.height > _MOST_PREPARATIONS:
            return 0
        for _ in range(node.height):
            if node.name not in _PREPARATIONS:
                return 0
            node = self._graph.node(node.edges[0])
        return self._parameter(node) if node.name == ACCUMULATE else 0

    def _parameter(self, accumulator: Node) -> int:
        """The `TensorImpl` that it accumulates for, if that is a module's parameter. Else 0."""
        owners, values = self._modules.owners, self._values
        if self._parameter_at:
            impl = values.interpreter.word(accumulator.address + self._parameter_at)
            return impl if impl in owners else 0
        for place, word in enumerate(values.words(accumulator.address, NODE_WORDS)):
            if word in owners and self._is_accumulated_by(word, accumulator.address):
                self._parameter_at = 8 * place
                return word
        return 0

    def _is_accumulated_by(self, impl: int, accumulator: int) -> bool:
        layout = self._modules.tensors.layout
        meta = self._values.interpreter.word(impl + layout.meta) if layout else 0
        return bool(meta) and accumulator in self._values.words(meta, 10)


def _commonest(seen: Counter[int]) -> int:
    return max(seen, key=seen.__getitem__)
