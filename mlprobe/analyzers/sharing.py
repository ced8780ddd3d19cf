"""Agents that share a host may have recorded the same process, which must count once."""

from mlprobe.analyzers.model import Node, Process


def count_processes_once(nodes: list[Node]) -> None:
    """Keep the longest record of each process, and point everything else at that."""
    seen = [(process, node) for node in nodes for process in node.processes]
    kept: dict[tuple[str, int], list[tuple[Process, Node]]] = {}
    instead: dict[Process, Process] = {}
    for process, node in sorted(seen, key=lambda one: one[0].start_s - one[0].end_s):
        namesakes = kept.setdefault((process.node, process.pid), [])
        for other, its_node in namesakes:
            overlap = process.start_s <= other.end_s and other.start_s <= process.end_s
            if its_node is not node and overlap and process.command == other.command:
                instead[process] = other
                break
        else:
            namesakes.append((process, node))
    if not instead:
        return

    for copy, process in instead.items():
        process.parent = process.parent or copy.parent
    for node in nodes:
        node.processes = [process for process in node.processes if process not in instead]
        for process in node.processes:
            process.children = []
        for column in ("owner", "user"):
            node.flows[column] = node.flows[column].map(lambda p: instead.get(p, p)).astype(object)
    for process in (process for node in nodes for process in node.processes):
        if process.parent:
            process.parent = instead.get(process.parent, process.parent)
            process.parent.children.append(process)
