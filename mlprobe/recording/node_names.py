"""Tells apart the nodes of a run that have one host name, as two pods may."""

from collections import defaultdict
from collections.abc import Iterable

from mlprobe.recording.chunks import ChunkFile


def name_apart(files: Iterable[ChunkFile]) -> dict[str, str]:
    """Renames nodes in their headers, so that a name and a pid stand for one process.

    A pid means something only within one boot of a kernel and one pid namespace. The first of
    these to start keeps its host name, and the next are `name#2`, `name#3` and so on. Returns the
    new names, by those of their files.
    """
    numbers: defaultdict[str, dict[tuple[str, int], int]] = defaultdict(dict)
    renamed = {}
    for file in sorted(files, key=lambda file: file.header.started_at):
        header, known = file.header, numbers[file.header.node]
        number = known.setdefault((header.machine, header.pid_namespace), len(known) + 1)
        if number > 1:
            header.node = renamed[file.path.name] = f"{header.node}#{number}"
    return renamed
