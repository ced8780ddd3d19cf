"""What a profiler trace adds to the closing summary."""

from rich.text import Text

from mlprobe.analyzers.summary import Collectives, Costliest, Summary
from mlprobe.errors import printable
from mlprobe.units import brief, percent, plural, size
from mlprobe.views.wording import trace_phrases


def trace_lists(summary: Summary) -> dict[str, list[Text]]:
    """Each is a title over one-line rows."""
    if not (trace := summary.trace):
        return {}
    gpus = sorted(summary.gpu_time, key=lambda gpu: gpu.rank != trace.late_rank)
    names = [trace_phrases.gpu_name(gpu, summary.gpu_time) for gpu in gpus]
    title = f"Time on {plural(len(gpus), 'GPU')}"
    width = max(map(len, [title, *names]))

    def columns(name: str, *cells: str) -> str:
        return name.ljust(width) + "".join(cell.rjust(12) for cell in cells)

    gpu_rows = [
        columns(
            name, *map(brief, (g.compute_s, g.communication_s, g.exposed_communication_s, g.idle_s))
        )
        for name, g in zip(names, gpus, strict=True)
    ]
    what, slowest = ("kernels", trace.kernels) if gpus else ("operators", trace.operators)
    return {
        "gpu_time": _titled(columns(title, "compute", "collectives", "exposed", "idle"), gpu_rows),
        "kernels": _titled(f"Slowest {what}", [*map(_slowest, slowest)]),
        "collectives": _titled(
            "Collectives, summed over ranks", [*map(_collective, trace.collectives)]
        ),
    }


def _titled(title: str, rows: list[str]) -> list[Text]:
    styled = [(title, "dim"), *((row, "") for row in rows)] if rows else []
    return [Text(printable(row), style, no_wrap=True, overflow="ellipsis") for row, style in styled]


def _slowest(row: Costliest) -> str:
    return f"{percent(row.share):>4} {row.count:>6,} × {trace_phrases.short_name(row.name)}"


def _collective(row: Collectives) -> str:
    text = f"{brief(row.total_s):>8}  {row.count:,} × {row.operation}"
    if row.transfer_s is None or row.wait_s is None:
        return text + (f" of {size(row.mean_bytes)}" if row.mean_bytes else "")
    text += f": {brief(row.transfer_s)} transfer, {brief(row.wait_s)} wait"
    return text if row.late_rank is None else f"{text}, most for rank {row.late_rank}"
