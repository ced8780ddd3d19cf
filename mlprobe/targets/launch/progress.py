"""A progress bar on standard error, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mlprobe.targets.work import Work


@contextmanager
def progress_bar(work: Work, wanted: bool) -> Iterator[Callable[[int], None]]:
    """Yields the function to call with the number of steps done."""
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield lambda steps: None
        return

    from rich import console, progress  # a tenth of a second that piped runs need not spend

    label = f"{work.platform} {work.task}"
    with progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        auto_refresh=False,  # no thread: the launcher forks while the bar is up
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(f"{label}: starting", total=work.steps)
        yield lambda steps: bar.update(task, description=label, completed=steps, refresh=True)
