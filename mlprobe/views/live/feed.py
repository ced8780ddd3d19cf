"""Takes snapshots in a thread, so that the screen answers keys and resizes during an analysis."""

import threading
import time

from mlprobe.analyzers.live.monitor import Monitor, Snapshot

# Agents append about this often.
_PERIOD_S = 1.0


class Feed:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._snapshot = Snapshot()
        self._failure: Exception | None = None
        threading.Thread(target=self._take_snapshots, daemon=True).start()

    def latest(self) -> Snapshot:
        """The same object is returned until there is a new one."""
        if self._failure:
            raise self._failure
        return self._snapshot

    def _take_snapshots(self) -> None:
        try:
            while True:
                began = time.monotonic()
                self._snapshot = self._monitor.refresh()
                time.sleep(max(_PERIOD_S - (time.monotonic() - began), _PERIOD_S / 4))
        except Exception as error:
            self._failure = error
