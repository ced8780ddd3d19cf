"""Spark's stages and tasks, from the event log as it grows: ours, or the user's own."""

import contextlib
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from mlprobe.agents.sensors.holdings import Holdings
from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.tree import Tree
from mlprobe.agents.spark_setup import OUR_TRUE
from mlprobe.agents.wall_clock import WallClock
from mlprobe.importers.spark_events import Application
from mlprobe.importers.spark_stream import LogFile, rolled_files
from mlprobe.recording.writer import Writer

# PySpark's JVM outlives its script by a moment, and closes the log as it goes.
_JVM_EXIT_S = 5.0
_SPARKS_DEFAULT_FOLDER = Path("/tmp/spark-events")
_DRIVER = "org.apache.spark.deploy.SparkSubmit"


@dataclass
class _Log:
    path: Path
    application: Application
    file: LogFile | None = None


class SparkLog(Sensor):
    name = "spark_event_log"

    def __init__(
        self, writer: Writer, tree: Tree, holdings: Holdings, folder: Path | None, wall: WallClock
    ) -> None:
        super().__init__(writer)
        self._wall = wall
        self._tree = tree
        self._holdings = holdings
        self._folder = folder and folder.resolve()
        self._logs: dict[str, _Log] = {}
        self._saw_driver = False

    def survey(self, t_us: int) -> None:
        self._wall.origin_us()
        self._saw_driver |= self._driver_is_running()
        found = [Path(path) for held in self._holdings.held.values() for path in held.event_logs]
        if self._folder:
            found += self._folder.glob("[!.]*")
        for path in found:
            key = path.name.removesuffix(".inprogress")
            if key not in self._logs:
                application = Application(len(self._logs), self.writer.add, self._wall.recorded_us)
                self._logs[key] = _Log(path, application)
                self.delivered()
        for log in self._logs.values():
            with contextlib.suppress(FileNotFoundError):
                self._read(log)

    def finish(self, t_us: int) -> None:
        deadline = time.monotonic() + (0 if self._tree.scope.joins_late else _JVM_EXIT_S)
        while self._logs and self._driver_is_running() and time.monotonic() < deadline:
            time.sleep(0.05)
            self._tree.refresh(t_us)
        self.survey(t_us)
        if self._saw_driver and not self._logs:
            self.report(
                "off",
                "No event log was found on this node, so stages are missing. We add none where the"
                " job sets its own or may run in cluster mode. Point spark.eventLog.dir at a local"
                " folder, or give the log to `mlprobe report`.",
            )
        # What the job left running may yet start Spark, which crashes if the folder is missing.
        if (
            self._folder
            and not self._driver_is_running()
            and (self._logs or not self._tree.processes)
        ):
            self._hand_over(self._folder)
            shutil.rmtree(self._folder, ignore_errors=True)

    def _driver_is_running(self) -> bool:
        return any(_DRIVER in process.command for process in self._tree.processes.values())

    def _read(self, log: _Log) -> None:
        if not log.file and not log.path.is_dir():
            log.file = LogFile(log.path)
        # Listed first, so that a part with a successor is known to be whole when it is read.
        parts = rolled_files(log.path) if log.path.is_dir() else []
        later = (
            parts[parts.index(log.file.path) + 1 :]
            if log.file and log.file.path in parts
            else parts
        )
        for part in (None, *later):
            if part:
                self._drop_part(log)
                log.file = LogFile(part)
            for line in log.file.lines() if log.file else ():
                log.application.feed(line)

    def _drop_part(self, log: _Log) -> None:
        if log.file:
            log.file.close()
            if log.path.parent == self._folder and log.application.log_enabled == OUR_TRUE:
                log.file.path.unlink()  # a week of our own logs would fill the disk

    def _hand_over(self, folder: Path) -> None:
        """Code that turned logging on, and named no folder, expects its log in Spark's default."""
        theirs = [key for key, log in self._logs.items() if log.application.log_enabled != OUR_TRUE]
        for path in list(folder.iterdir()):
            if path.name.removesuffix(".inprogress") in theirs and _SPARKS_DEFAULT_FOLDER.is_dir():
                shutil.move(path, _SPARKS_DEFAULT_FOLDER)
