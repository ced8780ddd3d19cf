"""Spark's stages and tasks, from the event log as it grows: ours, or the user's own."""

import contextlib
import os
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from mlprobe.agents.launch import spark_setup
from mlprobe.agents.sensors.jvm import scratch
from mlprobe.agents.sensors.sensor import Sensor
from mlprobe.agents.sensors.system.holdings import Holdings
from mlprobe.agents.sensors.system.tree import Process, Tree
from mlprobe.agents.wall_clock import WallClock
from mlprobe.errors import MlprobeError
from mlprobe.importers.spark_events import Application
from mlprobe.importers.spark_parts import gaps_in, rolled_files
from mlprobe.importers.spark_stream import LogFile
from mlprobe.recording.writer import Writer

# PySpark's JVM outlives its script by a moment, and closes the log as it goes.
_JVM_EXIT_S = 5.0
_DRIVER = "org.apache.spark.deploy.SparkSubmit"
_LAUNCHER = "org.apache.spark.launcher.Main"
_FOLDER_OPTION = "-Dmlprobe.events="
_ADVICE = "Point spark.eventLog.dir at a local folder, or give the log to `mlprobe report`."


@dataclass
class _Log:
    path: Path
    application: Application
    is_ours: bool
    file: LogFile | None = None
    given_up: bool = False


@dataclass
class _Writer:
    """A process that writes event logs, or a driver that ought to."""

    why_no_log: str = ""
    our_folder: Path | None = None
    logs: dict[str, _Log] = field(default_factory=dict)
    folders: dict[str, scratch.SeenBy] = field(default_factory=dict)

    def reach(self, pid: int, its_path: str) -> Path:
        folder, name = os.path.split(its_path)
        if folder not in self.folders:
            self.folders[folder] = scratch.SeenBy(pid, folder)
        return self.folders[folder].path / name


class SparkLog(Sensor):
    name = "spark_event_log"

    def __init__(self, writer: Writer, tree: Tree, holdings: Holdings, wall: WallClock) -> None:
        super().__init__(writer)
        self._wall = wall
        self._tree = tree
        self._holdings = holdings
        self._writers: dict[Process, _Writer] = {}
        self._applications = 0
        self._losses: dict[str, None] = {}

    def survey(self, t_us: int) -> None:
        self._wall.origin_us()
        for process in self._tree.processes.values():
            # It may be ending, or be another user's.
            with contextlib.suppress(OSError, psutil.Error):
                self._look_at(process)
        for process, writer in list(self._writers.items()):
            if writer.our_folder:
                for path in writer.our_folder.glob("[!.]*"):
                    self._follow(writer, path, is_ours=True)
            for log in writer.logs.values():
                self._read(log)
            if not process.alive:
                self._let_go(process)

    def finish(self, t_us: int) -> None:
        deadline = time.monotonic() + (0 if self._tree.scope.joins_late else _JVM_EXIT_S)
        while time.monotonic() < deadline and any(
            process.alive and writer.logs for process, writer in self._writers.items()
        ):
            time.sleep(0.05)
            self._tree.refresh(t_us)
        self.survey(t_us)
        for process in list(self._writers):
            self._let_go(process)
        scratch.sweep(spark_setup.KIND)

    def shortfall(self) -> str | None:
        return " ".join([*self._losses, _ADVICE]) if self._losses else None

    def _look_at(self, process: Process) -> None:
        if process not in self._writers and _is_driver(process):
            self._meet_driver(process)
        held = self._holdings.held.get(process)
        for its_path in held.event_logs if held else ():
            writer = self._writers.setdefault(process, _Writer())
            path = writer.reach(process.pid, its_path)
            if not (writer.our_folder and path.parent.name == writer.our_folder.name):
                self._follow(writer, path, is_ours=False)

    def _meet_driver(self, process: Process) -> None:
        source, environment = psutil.Process(process.pid), {}
        with contextlib.suppress(psutil.AccessDenied):
            environment = source.environ()
        why = spark_setup.why_no_log(environment, source.uids().effective)
        writer = self._writers[process] = _Writer(f"We added none, because {why}.")
        ours = scratch.prefix(spark_setup.KIND, os.getpid())
        for word in process.command:
            if word.startswith(_FOLDER_OPTION) and ours in word:
                writer.why_no_log = "Spark did not start our listener."
                writer.our_folder = writer.reach(process.pid, word.removeprefix(_FOLDER_OPTION))

    def _follow(self, writer: _Writer, path: Path, is_ours: bool) -> None:
        if (key := path.name.removesuffix(".inprogress")) not in writer.logs:
            application = Application(self._applications, self._add, self._wall.recorded_us)
            writer.logs[key] = _Log(path, application, is_ours)
            self._applications += 1

    def _add(self, table: str, *row: object) -> None:
        self.writer.add(table, *row)
        self.delivered()

    def _read(self, log: _Log) -> None:
        if log.given_up:
            return
        try:
            self._read_parts(log)
        except FileNotFoundError:  # Spark renames a log as it ends
            pass
        except (OSError, MlprobeError) as error:
            log.given_up = True
            cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            self._losses[f"An event log could not be read ({cause})."] = None

    def _read_parts(self, log: _Log) -> None:
        if not log.file and not log.path.is_dir():
            finished = log.path.with_name(log.path.name.removesuffix(".inprogress"))
            log.file = LogFile(log.path if log.path.exists() else finished)
        # Listed first, so that a part with a successor is known to be whole when it is read.
        parts = rolled_files(log.path) if log.path.is_dir() else []
        if not log.file:
            self._losses |= dict.fromkeys(gaps_in(parts))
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
        if log.file and log.is_ours and not log.application.ended:
            scratch.reserve(log.file.path, log.file.read_bytes)

    def _drop_part(self, log: _Log) -> None:
        if log.file:
            log.file.close()

    def _let_go(self, process: Process) -> None:
        writer = self._writers.pop(process)
        if writer.why_no_log and not writer.logs:
            missing = "A Spark driver has no event log on this node, so its stages are missing."
            self._losses[f"{missing} {writer.why_no_log}"] = None
        for log in writer.logs.values():
            log.application.close()
            if log.file:
                log.file.close()
            if log.application.bad_lines or (log.file and log.file.damaged):
                self._losses["An event log is damaged, so some tasks are missing."] = None
            elif not log.given_up and not log.application.events:
                self._losses["An event log stayed empty, so its stages are missing."] = None
            elif log.is_ours and not log.application.began:
                self._losses["Our listener could not log this Spark's events."] = None
        if writer.our_folder and not process.alive:
            shutil.rmtree(writer.our_folder, ignore_errors=True)
        for folder in writer.folders.values():
            folder.close()


def _is_driver(process: Process) -> bool:
    """spark-class and its launcher have the driver's class among their arguments too."""
    return (
        _DRIVER in process.command
        and _LAUNCHER not in process.command
        and os.path.basename(process.command[0]) == "java"
    )
