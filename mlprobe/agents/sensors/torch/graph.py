"""Autograd's nodes: their names, their edges and their gradients' shapes.

Any read may raise one of `TORN`.
"""

import contextlib
import re
import struct
from typing import NamedTuple

from mlprobe.agents.sensors.python.cpython.interpreter import TORN
from mlprobe.agents.sensors.python.cpython.values import Values
from mlprobe.agents.sensors.torch.tensors import (
    DEVICES,
    DTYPES,
    MOST_DIMENSIONS,
    Shape,
    Tensor,
    is_plausible,
)

ACCUMULATE = "AccumulateGrad"
_BASE, _IN_PYTHON = "N5torch8autograd4NodeE", "PyNode"
_LAST = (1 << 64) - 1  # the sequence number of every accumulator
_HIGHEST = 100_000
_MOST_BASES, _MOST_EDGES, _MOST_CLASSES = 5, 1024, 4096
_CLASS_NAME, _CLASS_BASE = 8, 16  # in a `type_info`
_LENGTH = re.compile(r"\d+")
# The fields that every node has, and the first of its own, lie within this many words.
NODE_WORDS = 80
# Of an `InputMetadata`: its device and dtype, and the address and number of its sizes.
_METADATA = struct.Struct("=BbH4xQI")


class Layout(NamedTuple):
    """In words."""

    sequence: int  # its topological number follows
    edges: int
    edge: int  # the size of one. The last word says which of the next node's inputs it feeds


_LAYOUTS = (Layout(2, 11, 2), Layout(3, 12, 3))


class Node(NamedTuple):
    address: int
    name: str
    sequence: int  # a thread numbers the nodes as it makes them
    height: int  # the longest path from it to a leaf
    edges: list[int]  # the next nodes, or 0 where an input needs no gradient
    inputs: list[int]
    content: bytes  # its first `NODE_WORDS`


class Graph:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._word = values.interpreter.word
        self._names: dict[int, str] = {}  # by vtable. Empty for a class that is no node
        self.layout: Layout | None = None
        self.misfits = 0  # the nodes that fitted no layout
        self._metadata_at = 0
        self._read = values.interpreter.read
        self._nodes: dict[int, Node] = {}
        self._gradients: dict[bytes, Tensor | None] = {}  # by the bytes that describe them

    def forget(self) -> None:
        """Call before each sample: other nodes may have the addresses of the last one's."""
        self._nodes.clear()

    def is_node(self, address: int) -> bool:
        with contextlib.suppress(*TORN):
            if self.layout:
                return bool(self.node(address))
        try:
            return bool(self._class_name(self._word(address)))
        except TORN:
            return False

    def name(self, address: int) -> str:
        """Autograd's name for it, or empty if this is no node."""
        node = self._nodes.get(address)
        name = node.name if node else self._class_name(self._word(address))
        if name != _IN_PYTHON:
            return name
        # Releases differ in where it keeps the Python object, which points back at it.
        for word in self._values.words(address, NODE_WORDS)[1:]:
            try:
                kind = self._values.class_of(word) if word >> 16 else None
            except TORN:
                continue
            if kind and "torch._C._FunctionBase" in kind.bases and self._points_at(word, address):
                return kind.name
        return ""

    def node(self, address: int) -> Node:
        if not (node := self._nodes.get(address)):
            node = self._nodes[address] = self._node(address, self.layout or self._fit(address))
        return node

    def gradient(self, address: int, number: int = 0) -> Tensor | None:
        """What the node takes in, which is like the output of its forward operator."""
        if number or not (place := self._metadata_at or self._find_metadata(address)):
            return None
        content = self.node(address).content
        first = int.from_bytes(content[place : place + 8], "little")
        described = self._part(address, content, first, _METADATA.size)
        _, _, _, sizes, count = _METADATA.unpack(described)
        if count > MOST_DIMENSIONS:
            return None
        key = described[:4] + self._part(address, content, sizes, 8 * count)
        if key not in self._gradients:
            if len(self._gradients) >= _MOST_CLASSES:
                self._gradients.clear()
            device, index, dtype, _, _ = _METADATA.unpack(described)
            shape = tuple(memoryview(key[4:]).cast("Q"))
            self._gradients[key] = _tensor(shape, dtype, device, index)
        return self._gradients[key]

    def made_by(self, autograd_meta: int) -> int:
        """The node that made a tensor, or 0."""
        words = self._values.words(autograd_meta, 7)
        # An empty name comes first. In the newer C++ ABI it is longer, and points into itself.
        return words[6] if words[1] == autograd_meta + 24 else words[3]

    def _part(self, node: int, content: bytes, address: int, size: int) -> bytes:
        """A short vector's items lie within the node, and so have been read already."""
        start = address - node
        if 0 <= start <= len(content) - size:
            return content[start : start + size]
        return self._read(address, size)

    def _points_at(self, function: int, node: int) -> bool:
        return node in self._values.words(function, NODE_WORDS // 2)

    def _node(self, address: int, layout: Layout) -> Node:
        content = self._read(address, 8 * NODE_WORDS)
        words = memoryview(content).cast("Q")
        if not (name := self._names.get(words[0]) or self._class_name(words[0])):
            raise ValueError("not a node")
        first, step = words[layout.edges], layout.edge
        size = words[layout.edges + 1] - first
        if size % (8 * step) or not 0 <= size <= 8 * step * _MOST_EDGES:
            raise ValueError("not a node")
        edges = memoryview(self._read(first, size) if size else b"")
        following = edges.cast("Q")[::step].tolist()
        inputs = edges.cast("I")[2 * step - 2 :: 2 * step].tolist()
        sequence, height = words[layout.sequence], words[layout.sequence + 1]
        return Node(address, name, sequence, height, following, inputs, content)

    def _fit(self, address: int) -> Layout:
        for layout in _LAYOUTS:
            with contextlib.suppress(*TORN):
                if self._leads_to_a_leaf(self._node(address, layout), layout):
                    self.layout = layout
                    return layout
        self.misfits += self.name(address) not in ("", ACCUMULATE)
        raise ValueError("a node of no known layout")

    def _leads_to_a_leaf(self, node: Node, layout: Layout) -> bool:
        """Whether its highest path goes down by ones, to an accumulator at height 0."""
        if not 0 < node.height < _HIGHEST:
            return False
        for height in reversed(range(node.height)):
            following = [self._node(edge, layout) for edge in node.edges if edge]
            node = max(following, key=lambda other: other.height)
            if node.height != height:
                return False
        return (node.name, node.sequence) == (ACCUMULATE, _LAST)

    def _find_metadata(self, address: int) -> int:
        """It is a short vector that begins with a short vector, and each points into itself."""
        words = self._values.words(address, NODE_WORDS)
        for place in range(NODE_WORDS - 3):
            at = address + 8 * place
            if (words[place], words[place + 3]) == (at + 16, at + 40):
                self._metadata_at = 8 * place
                break
        return self._metadata_at

    def _class_name(self, vtable: int) -> str:
        if (name := self._names.get(vtable)) is None:
            name = self._read_class_name(vtable)
            if len(self._names) >= _MOST_CLASSES:
                self._names.clear()
            self._names[vtable] = name
        return name

    def _read_class_name(self, vtable: int) -> str:
        """C++ describes each class by its name and its base. Only `Node`'s heirs are believed."""
        description = self._word(vtable - 8)
        names: list[str] = []
        while len(names) < _MOST_BASES:
            name = self._values.name_at(description + _CLASS_NAME).lstrip("*")
            if name == _BASE:
                return _last_identifier(names[0]) if names else ""
            names.append(name)
            description = self._word(description + _CLASS_BASE)
        return ""


def _tensor(shape: Shape, dtype: int, device: int, index: int) -> Tensor | None:
    # A symbolic size is not plausible.
    if dtype not in DTYPES or device not in DEVICES or not is_plausible(shape):
        return None
    name = DEVICES[device] if index < 0 else f"{DEVICES[device]}:{index}"
    return Tensor(shape, DTYPES[dtype], name)


def _last_identifier(mangled: str) -> str:
    """A mangled name gives each of its identifiers after its length."""
    identifier, place = "", 0
    while length := _LENGTH.search(mangled, place):
        place = length.end() + int(length[0])
        identifier = mangled[length.end() : place]
    return identifier if identifier.isidentifier() and place < len(mangled) else ""
