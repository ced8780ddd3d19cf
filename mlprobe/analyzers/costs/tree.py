"""Time by the user's own call path, and the difference between two such trees."""

from collections import Counter
from collections.abc import Iterable

from mlprobe.analyzers.reduce.stacks import Frame, Stack

Path = tuple[Frame, ...]  # the user's frames, outermost first


def path_of(stack: Stack) -> Path:
    return tuple(frame for frame in stack.frames if frame.users)


def tree_of(times: Iterable[tuple[Stack, float]]) -> Counter[Path]:
    """The seconds at the end of each path, without those of what it calls."""
    tree: Counter[Path] = Counter()
    for stack, seconds in times:
        tree.update({path_of(stack): seconds})
    return tree


def excess(tree: Counter[Path], usual: Counter[Path], scale: float = 1) -> Counter[Path]:
    """The time that one tree has beyond `scale` times another, wherever it has more."""
    more = {path: seconds - scale * usual[path] for path, seconds in tree.items()}
    return +Counter(more)


def main_path(tree: Counter[Path]) -> Path:
    """The longest path that has most of the tree's time beneath it."""
    beneath: Counter[Path] = Counter()
    for path, seconds in tree.items():
        beneath.update({path[:depth]: seconds for depth in range(len(path) + 1)})
    most = (path for path, seconds in beneath.items() if 2 * seconds > beneath[()])
    return max(most, key=len, default=())
