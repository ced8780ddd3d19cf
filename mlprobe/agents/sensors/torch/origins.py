"""Finds the module whose forward pass made a node of autograd's graph.

A node does not say. But a thread numbers its nodes as it makes them, so a node has the same place
in every step: so many after the latest one before it that uses a parameter. Samples of the forward
pass show which module makes the node at each place. Until one has, only a node that uses a
parameter has a module, which is that parameter's.

In a frozen model no parameter may be near. A node's place is then told from its inputs' heights.
"""

import heapq
from collections import Counter

from mlprobe.agents.sensors.python.cpython.values import Values
from mlprobe.agents.sensors.torch.graph import ACCUMULATE, Graph, Node
from mlprobe.agents.sensors.torch.modules import Module, Modules
from mlprobe.agents.sensors.torch.repeats import is_due

# The nodes that are read in search of a parameter, and the operands that one is sought from.
_MOST_HOPS, _MOST_OPERANDS = 32, 3
_END_EDGES = 8
# A call may reshape or cast its input this often before the node that does its work.
_MOST_VIEWS = 4
# A parameter may be cast and transposed before it is used.
_MOST_PREPARATIONS = 2
_PREPARATIONS = ("TBackward0", "ToCopyBackward0")
_MOST_PLACES = 50_000
# While an operator shows nothing new, ever fewer of its samples are studied, down to this gap.
_RELEARN_EVERY = 32
# One call of a recurrent module makes nodes for every time step, all at the same few places.
_RECURRENT = frozenset({"RNNBase", "RNNCellBase"})
_CELL_NODES = (*("Add", "Cat", "Mul", "Sigmoid", "Stack", "Sub", "Tanh", "Unbind", "UnsafeSplit"),)
# These make so many nodes, of which the last is too quick for a sample to catch it being made.
_NODES_OF = {"cross_entropy_loss": 2}
_OUTSIDE = 0


class Origins:
    def __init__(self, values: Values, graph: Graph, modules: Modules) -> None:
        self._values, self._graph, self._modules = values, graph, modules
        # By a parameter, then by the distance from its node: the modules that were seen there.
        self._seen: dict[int, dict[int, Counter[int]]] = {}
        # The same by an input's height and name, and the distance from it.
        self._seen_by_height: dict[tuple[int, str, int], set[int]] = {}
        self._places = 0
        self._callers: set[int] = set()  # the modules that were seen to run an operator
        self._repeats: Counter[tuple[int, str]] = Counter()  # samples that showed no new place
        self._parameter_at = 0

    def learn(self, module: Module | None, operator: str, tensors: list[int], made: int) -> None:
        """An operator runs in this module, on these tensors. `made` counts the thread's nodes."""
        caller = module.address if module else _OUTSIDE
        if self._places >= _MOST_PLACES or len(self._repeats) >= _MOST_PLACES:
            self._seen, self._places = {}, 0
            self._seen_by_height.clear()
            self._repeats.clear()
            self._callers.clear()
        self._callers.add(caller)
        self._repeats[caller, operator] += 1
        if not is_due(self._repeats[caller, operator], _RELEARN_EVERY):
            return
        metas = filter(None, map(self._modules.tensors.autograd_meta, tensors[:_MOST_OPERANDS]))
        nodes = [self._graph.node(maker) for maker in map(self._graph.made_by, metas) if maker]
        newest = max((node.sequence for node in nodes), default=made)
        if newest >= made:  # it has no such input, or another thread made that
            return
        # An operator makes its node before it computes, unless it is built of several others.
        sequence = max(made - 1, newest + 1)
        last = max(sequence, newest + _NODES_OF.get(operator, 1))
        anchors = set(filter(None, (self._anchor([node]) for node in nodes)))
        known_places = self._places
        for number in range(sequence, last + 1):
            self._note(caller, number, nodes, anchors)
        if self._places > known_places:
            self._repeats[caller, operator] = 0

    def _note(
        self, caller: int, sequence: int, inputs: list[Node], anchors: set[tuple[int, int]]
    ) -> None:
        for node in inputs:
            place = (node.height, node.name, sequence - node.sequence)
            self._places += place not in self._seen_by_height
            self._seen_by_height.setdefault(place, set()).add(caller)
        for parameter, anchor in anchors:
            places = self._seen.setdefault(parameter, {})
            self._places += sequence - anchor not in places
            places.setdefault(sequence - anchor, Counter())[caller] += 1

    def module_of(self, node: Node) -> Module | None:
        modules = self._modules
        if node.name == ACCUMULATE:
            return modules.owners.get(self._parameter(node))
        # A compiled graph may have hundreds, and its first and last span its modules.
        edges = node.edges[:_END_EDGES] + node.edges[_END_EDGES:][-_END_EDGES:]
        following = [self._graph.node(edge) for edge in edges if edge]
        parameters = list(filter(None, map(self._prepared_parameter, following)))
        owners = {modules.owners[parameter] for parameter in parameters}
        if len(owners) > 1 and modules.shared.isdisjoint(parameters):  # as in a compiled graph
            return modules.around(owners)
        own = parameters[-1] if parameters else 0
        # Where modules share a parameter, or use a child's without calling it, only samples tell.
        if own and own not in modules.shared and modules.owners[own].address in self._callers:
            return modules.owners[own]
        # Its own parameters were prepared by the same call, so they say nothing of its place.
        anchor = self._anchor([n for n in following if not self._prepared_parameter(n)])
        if not anchor:
            return self._by_height(node, following) or modules.owners.get(own)
        places, distance = self._seen.get(anchor[0], {}), node.sequence - anchor[1]
        if distance in places:
            return modules.known.get(_commonest(places[distance]))
        if own:
            return modules.owners[own]
        # A node between two of one module's is that module's too. The anchor is its owner's.
        owner = modules.owners[anchor[0]]
        before = max((place for place in places if place < distance), default=None)
        after = min((place for place in places if place > distance), default=None)
        earlier = _commonest(places[before]) if before else owner.address
        if after and earlier == _commonest(places[after]):
            return modules.known.get(earlier)
        if _RECURRENT & owner.kind.bases and node.name.startswith(_CELL_NODES):
            return owner
        return None

    def _by_height(self, node: Node, following: list[Node]) -> Module | None:
        """Heights shift in a graph that varies, so a place counts only if its samples all agree."""
        inputs = following
        for _ in range(_MOST_VIEWS):
            for other in inputs:
                place = (other.height, other.name, node.sequence - other.sequence)
                if callers := self._seen_by_height.get(place):
                    return self._modules.known.get(min(callers)) if len(callers) == 1 else None
            edges = [edge for other in inputs for edge in other.edges if edge]
            inputs = [self._graph.node(edge) for edge in edges[:_MOST_OPERANDS]]
        return None

    def _anchor(self, starts: list[Node]) -> tuple[int, int] | None:
        """The latest node, from these down, that has an edge to a parameter: both their numbers."""
        pending = [(-node.sequence, node) for node in starts if node.name != ACCUMULATE]
        heapq.heapify(pending)
        visited: set[int] = set()
        while pending and len(visited) < _MOST_HOPS:
            _, node = heapq.heappop(pending)
            for edge in reversed(node.edges[:_MOST_HOPS]):  # a weight and bias follow the input
                if not edge or edge in visited:
                    continue
                visited.add(edge)
                following = self._graph.node(edge)
                if following.name != ACCUMULATE:
                    heapq.heappush(pending, (-following.sequence, following))
                elif parameter := self._parameter(following):
                    return parameter, node.sequence
        return None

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
        owners = self._modules.owners
        if self._parameter_at:
            impl = int.from_bytes(accumulator.content[self._parameter_at :][:8], "little")
            return impl if impl in owners else 0
        for place, word in enumerate(memoryview(accumulator.content).cast("Q")):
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
