"""The zip in which Spark's history server and EMR hand out a log. Nothing is unpacked to disk."""

import zipfile
import zlib
from pathlib import Path, PurePath, PurePosixPath

from mlprobe.errors import MlprobeError
from mlprobe.importers import spark_parts
from mlprobe.importers.spark_events import kind_of
from mlprobe.importers.spark_stream import Expansion, LogFile

# A part is 128 MB by default, so this is over a terabyte of events.
MAX_MEMBERS = 10_000
# The others can swell without bound in one read.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED = 1
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError)


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


class ZippedLog:
    def __init__(self, path: Path, expansion: Expansion) -> None:
        self._path = path
        self._expansion = expansion
        try:
            self._zip = zipfile.ZipFile(path)
        except _DAMAGE:
            raise self._refusal("is a zip, damaged or cut short. Download it again") from None
        self._members = {
            PurePosixPath(member.filename.replace("\\", "/")): member
            for member in self._zip.infolist()
            if member.file_size and not member.is_dir()
        }

    def close(self) -> None:
        self._zip.close()

    def choose(self) -> tuple[list[PurePosixPath], list[str]]:
        """The parts of its log, and what the user should know of that choice."""
        self._check_sizes()
        logs = spark_parts.logs_among(self._members)
        if len(logs) > 1:
            logs = {name: parts for name, parts in logs.items() if self._has_events(parts[0])}
        if not logs:
            raise self._refusal("is a zip that holds no Spark event log")
        if len(logs) == 1:
            return next(iter(logs.values())), []
        if not (last := spark_parts.last_attempt(logs)):
            names = spark_parts.some(sorted(logs))
            raise self._refusal(f"holds {len(logs)} logs ({names}). Unpack it, and give one")
        which = f"This report is of the last, {last.name}. Unpack it for the others."
        return logs[last], [f"{self._path.name} holds {len(logs)} attempts. {which}"]

    def open(self, name: PurePath) -> LogFile:
        member = self._members[PurePosixPath(name)]
        if member.flag_bits & _ENCRYPTED or member.compress_type not in _METHODS:
            raise self._refusal("is encrypted, or packed with other than deflate. Unpack it first")
        try:
            stream = self._zip.open(member)
        except _DAMAGE:
            raise self._refusal(f"is damaged at {name}. Download it again") from None
        shrunk = member.compress_size / member.file_size
        return LogFile(Path(f"{self._path}/{name}"), stream, self._expansion, shrunk)

    def _check_sizes(self) -> None:
        if len(self._members) > MAX_MEMBERS:
            raise self._refusal(f"has over {MAX_MEMBERS:,} files, the limit")
        size = self._path.stat().st_size
        if sum(member.compress_size for member in self._members.values()) > size:
            raise self._refusal("is a zip whose files overlap, which no real one's do")
        Expansion().add(self._path, size, sum(m.file_size for m in self._members.values()))

    def _has_events(self, name: PurePath) -> bool:
        file = self.open(name)
        try:
            return kind_of(next(file.lines(), b"")) is not None
        finally:
            file.close()

    def _refusal(self, what: str) -> MlprobeError:
        return MlprobeError(f"{self._path} {what}.")
