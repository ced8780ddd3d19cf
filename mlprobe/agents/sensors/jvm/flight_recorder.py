"""Runs Flight Recorder in one JVM, for as long as that is safe.

It records on a lease: each recording ends by itself unless we start the next. So if the agent is
killed, nothing goes on writing with nobody to watch the disk.
"""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from mlprobe.agents.kernel import headroom
from mlprobe.agents.sensors.jvm import jvm_headroom, scratch
from mlprobe.agents.sensors.jvm.hotspot import Jvm, Talk, pause
from mlprobe.agents.sensors.sensor import Unavailable

KIND = "jfr"
_SETTINGS = Path(__file__).with_name("samples.jfc")
# The time between samples is not in the agent's hands once a recording runs. So the first recording
# is dense and brief, and the later ones are sparse.
_SPARSE_SETTINGS = "sparse.jfc"
_DENSE_S, _DENSE_PERIOD, _SPARSE_PERIOD = 25, b">40 ms<", b">200 ms<"
# The default of 64 cuts off the shuffle that lies beneath deep serialization.
_STACK_DEPTH = 192
_LEASE_S, _RENEW_S = 120, 90
# Before this JDK, a chunk is named X.part and cannot be read until it ends. So there a recording is
# renewed after as long as we have recorded so far, within these bounds.
_FIRST_TO_STREAM = 14
_SHORTEST_S, _LONGEST_S = 4, 30
_LOOK_EVERY_S = 1.0
_HEAP_AGAIN_S = 5.0
_LOG_OUTPUT = re.compile(r"#\d+: (stdout|stderr) (\S+) (\S+)")
_ESCAPE = re.compile(r"\\(?:u(\w{4})|(.))")


class FlightRecorder:
    def __init__(self, pid: int, on_chunk: Callable[[Path], None], stays_dense: bool) -> None:
        """`on_chunk` is given each file of samples once, as it begins."""
        self.jvm = Jvm(pid)
        self._pid = pid
        self._on_chunk = on_chunk
        self._stays_dense = stays_dense
        self._name = f"mlprobe-{os.getpid()}"
        self._place: scratch.SeenBy | None = None
        self._folder = Path()  # as we reach it
        self._its_folder = ""  # as the JVM does
        self._streams = True
        self._chunks: dict[tuple[str, int], Path] = {}
        self._undo: list[str] = []
        self._folder_in_use = False
        self._stopping = False

    def run(self) -> Talk[None]:
        """Record until `stop` is called, then put back what was changed."""
        if shortage := jvm_headroom.to_start(self._pid):
            raise Unavailable(shortage)
        yield from self._unless_stopping(self.jvm.open_socket())
        yield from self._unless_stopping(self._wait_for_heap())
        if self._stopping:
            return
        try:
            yield from self._prepare()
            yield from self._record()
        except Unavailable:
            yield from self._restore()
            raise
        yield from self._restore()

    def stop(self) -> None:
        self._stopping = True

    def close(self, ended: bool) -> None:
        """A folder that may still be written to is left for `scratch.sweep`."""
        if self._place:
            if ended or not self._folder_in_use:
                shutil.rmtree(self._folder, ignore_errors=True)
            self._place.close()
        self.jvm.close(ended)

    def _unless_stopping(self, talk: Talk[None]) -> Talk[None]:
        """Give up a wait for an obstacle to pass, but see out what is under way."""
        with contextlib.closing(talk):
            for why in () if self._stopping else talk:
                yield why
                if why and self._stopping:
                    return

    def _wait_for_heap(self) -> Talk[None]:
        flags = yield from self.jvm.command("VM.flags")
        while shortage := jvm_headroom.in_heap(
            flags, (yield from self.jvm.command("GC.heap_info"))
        ):
            yield from pause(_HEAP_AGAIN_S, shortage)

    def _prepare(self) -> Talk[None]:
        ask = self.jvm.command
        # Asking starts Flight Recorder's machinery, after which its settings are fixed.
        if "JFR Recorder Th" in self.jvm.thread_names() and (yield from self._recordings()):
            raise Unavailable("Flight Recorder was already running in it, and was left as it was.")
        properties = yield from ask("VM.system_properties")
        version = _property(properties, "java.specification.version").removeprefix("1.")
        self._streams = not version.isdigit() or int(version) >= _FIRST_TO_STREAM
        temporary = _property(properties, "java.io.tmpdir")
        self._make_folder(temporary)

        # Flight Recorder complains on the job's own output, as when its folder is removed. Its
        # other tags stay on: with jfr+dcmd off, JDK 17 prints each command that it is given.
        for output, what, decorators in _LOG_OUTPUT.findall((yield from ask("VM.log list"))):
            if what == "all=off":
                continue
            log = f"VM.log output={output} decorators={decorators}"
            self._undo.append(f'{log} what="{what}"')
            yield from ask(f'{log} what="jfr=off"')
        said = yield from ask("JFR.configure")
        its_own = re.search(r"Repository path: (/.*)/", said)
        self._undo.append(f'JFR.configure repositorypath="{its_own[1] if its_own else temporary}"')
        self._folder_in_use = True
        said = yield from ask(
            f"JFR.configure repositorypath={self._its_folder} stackdepth={_STACK_DEPTH}"
        )
        if self._its_folder not in said:
            raise _did_not_start(said)

    def _make_folder(self, temporary: str) -> None:
        """Anywhere but in the folders that the job takes for its own."""
        its_own = (temporary, psutil.Process(self._pid).environ().get("TMPDIR", ""))
        name = f"{scratch.prefix(KIND, os.getpid())}{scratch.mark(self._pid)}"
        for place in scratch.PLACES:
            if headroom.disk_bytes(self._pid, place) < scratch.FREE_BYTES or any(
                self._is_same(place, folder) for folder in filter(None, its_own)
            ):
                continue
            with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
                seen = scratch.SeenBy(self._pid, place)
                on_failure.callback(seen.close)
                (seen.path / name).mkdir(0o700)
                on_failure.pop_all()
                self._place, self._folder = seen, seen.path / name
                self._its_folder = f"{place}/{name}"
                break
        else:
            raise Unavailable(
                f"Flight Recorder needs {scratch.FREE_BYTES >> 30} GiB free in its"
                f" {' or '.join(scratch.PLACES)}, other than its own temporary folder."
            )
        dense = _SETTINGS.read_bytes()
        sparse = dense.replace(_DENSE_PERIOD, _SPARSE_PERIOD)
        for file_name, settings in ((_SETTINGS.name, dense), (_SPARSE_SETTINGS, sparse)):
            with (self._folder / file_name).open("xb") as file:
                file.write(settings)

    def _is_same(self, *folders: str) -> bool:
        paths = (f"/proc/{self._pid}/{'root' if f[0] == '/' else 'cwd'}/{f}" for f in folders)
        try:
            return os.path.samefile(*paths)
        except OSError:
            return False

    def _record(self) -> Talk[None]:
        began = time.monotonic()
        while not self._stopping:
            if shortage := self._shortage():
                raise Unavailable(f"Flight Recorder was stopped. {shortage}")
            is_sparse = not self._stays_dense and time.monotonic() - began >= _DENSE_S
            settings = _SPARSE_SETTINGS if is_sparse else _SETTINGS.name
            # With a duration and no file name, it would be saved in the job's working folder.
            said = yield from self.jvm.command(
                f"JFR.start name={self._name} settings={self._its_folder}/{settings}"
                f" duration={_LEASE_S}s filename=/dev/null dumponexit=false"
            )
            if "Started recording" not in said:
                raise _did_not_start(said)
            now = time.monotonic()
            lasts_s = _RENEW_S if self._streams else min(max(now - began, _SHORTEST_S), _LONGEST_S)
            if not (is_sparse or self._stays_dense):
                lasts_s = min(lasts_s, began + _DENSE_S - now)
            shortage = yield from self._watch(until=now + lasts_s)
            if self._was_removed():
                self._replace_removed_chunks()
            yield from self.jvm.command(f"JFR.stop name={self._name}")
            if shortage:
                raise Unavailable(f"Flight Recorder was stopped. {shortage}")

    def _watch(self, until: float) -> Talk[str | None]:
        look = 0.0
        while True:
            if (now := time.monotonic()) >= look:
                look = now + _LOOK_EVERY_S
                self._find_chunks()
                if shortage := self._shortage():
                    return shortage
            if self._stopping or now >= until:
                return None
            yield ""

    def _shortage(self) -> str | None:
        if self._was_removed():
            return f"Its folder in {os.path.dirname(self._its_folder)} was removed."
        if headroom.disk_bytes(self._pid, self._its_folder) < scratch.FREE_BYTES / 2:
            return f"{os.path.dirname(self._its_folder)} is nearly full. Free some space there."
        return jvm_headroom.to_write(self._pid)

    def _was_removed(self) -> bool:
        return not (self._folder / _SETTINGS.name).exists()

    def _find_chunks(self) -> None:
        with contextlib.suppress(OSError):  # the JVM is exiting
            paths = sorted(self._folder.glob("*/*.jfr" if self._streams else "*/*.part"))
            found = {(path.name, path.stat().st_ino): path for path in paths}
            for key, path in found.items():
                if key not in self._chunks:
                    scratch.reserve(path)
                    self._on_chunk(path)
                    self._chunks[key] = path
            self._chunks = found or self._chunks

    def _replace_removed_chunks(self) -> None:
        """JDK 8 and 11 cannot stop a recording whose files are gone. Empty ones will do."""
        with contextlib.suppress(OSError):
            for path in self._chunks.values():
                if not (self._streams or path.exists()):
                    self._folder.mkdir(0o700, exist_ok=True)
                    path.parent.mkdir(exist_ok=True)
                    path.touch()
                    path.with_suffix(".jfr").touch()

    def _restore(self) -> Talk[None]:
        running = (yield from self._recordings()) if self._chunks else []
        if self._name in running:
            return
        while self._undo:
            yield from self.jvm.command(self._undo.pop())
        # A recording that somebody has started since ours has files in our folder too.
        self._folder_in_use = bool(running)

    def _recordings(self) -> Talk[list[str]]:
        return re.findall(r'name="?([^\s"]*)', (yield from self.jvm.command("JFR.check")))


def _property(properties: str, name: str) -> str:
    found = re.search(rf"^{re.escape(name)}=(.*)", properties, re.MULTILINE)
    return _ESCAPE.sub(lambda m: m[2] or chr(int(m[1], 16)), found[1]) if found else ""


def _did_not_start(said: str) -> Unavailable:
    reason = said.strip().partition("\n")[0]
    if "Unknown diagnostic command" in reason:
        return Unavailable("It has no Flight Recorder. OpenJDK 8u272 and later have.")
    if "jdk.jfr" in reason:
        return Unavailable("Its runtime lacks the module jdk.jfr. A full JDK has it.")
    return Unavailable(f"Flight Recorder did not start ({reason or 'it gave no reason'}).")
