"""The nodes, in as much detail as the room allows: by process, by node, or as a grid."""

import math

from rich.cells import cell_len
from rich.text import Text

from mlprobe.analyzers.live.monitor import Load, NodeLoad, Snapshot
from mlprobe.analyzers.live.rates import HISTORY
from mlprobe.errors import printable
from mlprobe.units import bit_rate
from mlprobe.views.live.glyphs import Glyphs
from mlprobe.views.palette import RESOURCE_COLOURS, name_of

ALARM = "bold red"
_FIGURES_WIDTH = 22
_LONGEST_NAME, _LONGEST_GRID_NAME = 26, 8
_SHORTEST_GRID_BAR = 6
_WORTH_A_KEY = 0.02


def rows_wanted(snapshot: Snapshot) -> int:
    return len(_rows(snapshot, by_process=True)) + 2


def node_block(snapshot: Snapshot, glyphs: Glyphs, width: int, height: int) -> list[Text]:
    for by_process in (True, False):
        rows = _rows(snapshot, by_process)
        if len(rows) + 2 <= height:
            return [*_table(rows, snapshot, glyphs, width), _legend(snapshot, glyphs)]
    return [*_grid(snapshot.nodes, glyphs, width, max(height - 1, 1)), _legend(snapshot, glyphs)]


def _rows(snapshot: Snapshot, by_process: bool) -> list[tuple[str, Load, NodeLoad]]:
    rows: list[tuple[str, Load, NodeLoad]] = []
    short = _without_domain(snapshot.nodes)
    for node in snapshot.nodes:
        name = short[node.name]
        alone = len(node.processes) == 1
        rows.append((f"{name} {node.processes[0].name}" if alone else name, node, node))
        if by_process and not alone and node.silent_s is None:
            rows += ((f"  {process.name}", process, node) for process in node.processes)
    return rows


def _without_domain(nodes: list[NodeLoad]) -> dict[str, str]:
    hosts = {node.name: node.name.partition(".")[0] for node in nodes}
    return hosts if len(set(hosts.values())) == len(hosts) else {name: name for name in hosts}


def _name(name: str, load: Load, width: int) -> Text:
    """The end of a name, which is where numbered hosts differ. A star marks the culprit."""
    name = printable(name) + "*" * load.culprit
    if cell_len(name) > width:
        while cell_len(name) >= width and name:
            name = name[1:]
        name = f"…{name}"
    return Text(name + " " * (width - cell_len(name)), "bold" if load.culprit else "")


def _table(
    rows: list[tuple[str, Load, NodeLoad]], snapshot: Snapshot, glyphs: Glyphs, width: int
) -> list[Text]:
    longest = max(cell_len(printable(name)) + load.culprit for name, load, _ in rows)
    names = max(min(longest, _LONGEST_NAME, width // 3), len("Node"))
    room = width - names - _FIGURES_WIDTH
    spark = min(max(room // 4, 1), HISTORY)
    bar = max(room - 2 * spark, 1)
    titles = f"{'Node':{names}}  {'Activity':{bar}}  {'CPU cores':{spark + 7}}Network, in+out"
    lines = [Text(titles, "dim")]
    for name, load, node in rows:
        line = _name(name, load, names) + Text("  ")
        if node.silent_s is not None:
            lines.append(line + Text(f"silent for {node.silent_s:.0f} s", ALARM))
            continue
        line += glyphs.bar(load.activities, bar) + Text("  ")
        if node.ended:
            line += Text("ended", "dim")
        elif load.cores:
            cpu, network = RESOURCE_COLOURS["cpu"], RESOURCE_COLOURS["network"]
            line += glyphs.sparkline(load.cores, snapshot.peak_cores, spark, cpu)
            line += Text(f" {load.cores[-1]:4.{int(load.cores[-1] < 99)}f}  ")
            line += glyphs.sparkline(load.bytes_per_s, snapshot.peak_bytes_per_s, spark, network)
            line += Text(f" {bit_rate(load.bytes_per_s[-1]):>10}")
        lines.append(line)
    return lines


def _grid(nodes: list[NodeLoad], glyphs: Glyphs, width: int, height: int) -> list[Text]:
    short = _without_domain(nodes)
    longest = max(cell_len(printable(short[node.name])) + node.culprit for node in nodes)
    names = min(longest, _LONGEST_GRID_NAME)
    most_columns = max((width + 1) // (names + _SHORTEST_GRID_BAR + 2), 1)
    columns = min(math.ceil(len(nodes) / height), most_columns)
    bar = max((width + 1) // columns - names - 2, 1)
    shown = nodes
    if len(nodes) > columns * height:
        urgent_first = sorted(nodes, key=lambda node: (node.silent_s is None, not node.culprit))
        shown = urgent_first[: columns * height - 1]
    cells = [
        _name(short[node.name], node, names) + Text(" ") + _cell(node, glyphs, bar)
        for node in shown
    ]
    if len(shown) < len(nodes):
        cells.append(Text(f"and {len(nodes) - len(shown)} more", "dim"))
    rows = math.ceil(len(cells) / columns)
    return [Text(" ").join(cells[row::rows]) for row in range(rows)]


def _cell(node: NodeLoad, glyphs: Glyphs, width: int) -> Text:
    if node.silent_s is not None:
        return Text("silent".ljust(width), ALARM)
    return Text("ended".ljust(width), "dim") if node.ended else glyphs.bar(node.activities, width)


def _legend(snapshot: Snapshot, glyphs: Glyphs) -> Text:
    loads = [load for node in snapshot.nodes for load in (node, *node.processes)]
    seen = {
        key for load in loads for key, share in load.activities.items() if share >= _WORTH_A_KEY
    }
    shares = snapshot.judged.analysis.summary.activities if snapshot.judged else {}
    keys = [
        glyphs.block(key) + Text(f" {name_of(key)}" + f" {shares[key]:.0%}" * (shares[key] >= 0.01))
        for key in sorted(seen, key=lambda key: (-shares[key], key))
    ]
    if any(node.culprit for node in snapshot.nodes):
        keys.append(Text("* culprit", "bold"))
    return Text("  ").join(keys)
