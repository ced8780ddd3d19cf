"""Spares the search for a node's module where a graph repeats from step to step."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from mlprobe.agents.sensors.torch.graph import Node
from mlprobe.agents.sensors.torch.modules import Module

_CHECK_EVERY, _MOST_PLACES = 16, 4096


def is_due(count: int, longest_gap: int) -> bool:
    """True for 1, 2, 4 and so on, until the gaps have reached the longest."""
    return count.bit_count() == 1 or count % longest_gap == 0


@dataclass(slots=True)
class _Answer:
    module: Module
    samples: int = 1


class Repeats:
    """Answers are checked ever more seldom, and once one has changed, none is used again.

    That happens where a graph varies, or where two models are alike.
    """

    def __init__(self, search: Callable[[Node], Module | None]) -> None:
        self._search = search
        self._answers: dict[Hashable, _Answer] = {}
        self._varies = False

    def module_of(self, node: Node, place: Hashable) -> Module | None:
        """`place` is all that tells this node from the others of its graph."""
        if self._varies:
            return self._search(node)
        if answer := self._answers.get(place):
            answer.samples += 1
            if not is_due(answer.samples, _CHECK_EVERY):
                return answer.module
        module = self._search(node)
        if module and answer:
            self._varies = module.address != answer.module.address
            answer.module = module  # a later walk may have renamed it
        elif module and len(self._answers) < _MOST_PLACES:
            self._answers[place] = _Answer(module)
        return module
