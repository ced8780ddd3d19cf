"""A line for each run that ends and, on a terminal, a bar beneath them."""

from rich import progress
from rich.console import Console
from rich.text import Text

from mlprobe.errors import printable
from mlprobe.study.journal import Run
from mlprobe.views.palette import name_of


class Progress:
    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._console = Console(stderr=True, highlight=False)
        self._bar = progress.Progress(
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=1,  # it shares its cores with what is being measured
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> "Progress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def begin(self, run: Run) -> None:
        self._bar.update(self._task, description=run.name, refresh=True)

    def end(self, run: Run) -> None:
        self._done += 1
        self._bar.advance(self._task)
        line = Text(f"{self._done:>{len(str(self._total))}}/{self._total} {run.name:<40} ")
        if figures := run.figures:
            bottleneck = name_of(figures.summary.verdict.bottleneck)
            line.append(f"{figures.samples_per_s:>8,.0f} samples/s  {bottleneck}")
            line.append(", disturbed" * figures.disturbed, "yellow")
        else:
            line.append(printable("failed: " + (run.error or "").partition("\n")[0]), "red")
        self._console.print(line, soft_wrap=True)
