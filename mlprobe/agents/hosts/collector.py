"""Starts an agent on each host of `--hosts`, and writes its recording as it comes back.

It is a process of its own, briefed by the wrapper, and it winds up when its standard input closes.
"""

import asyncio
import contextlib
import errno
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, BinaryIO

from mlprobe.agents.hosts.connection import (
    BEAT,
    BEAT_S,
    END,
    GREETING,
    SILENCE_S,
    Hosts,
    opening_line,
)
from mlprobe.agents.kernel import headroom, linux
from mlprobe.agents.launch import sidecar
from mlprobe.agents.recording_file import RecordingFile
from mlprobe.errors import cause_of, printable, say
from mlprobe.recording import staging
from mlprobe.recording.framing import CURRENT
from mlprobe.recording.header import Header
from mlprobe.recording.masking.commands import mask_command
from mlprobe.recording.masking.echoes import mask_echo
from mlprobe.recording.masking.labels import mask_credentials, mask_message
from mlprobe.recording.schema import MAGIC
from mlprobe.recording.writer import Writer, chunk_of

SENSOR = "remote_agent"
_CONNECTING_S = 60.0
# Once the job is over nobody waits long: for a host that has yet to answer, for one that has gone
# quiet, or in all.
_LAST_CONNECTING_S, _LAST_SILENCE_S, _WINDING_UP_S = 1.0, 6.0, 8.0
_HANGING_UP_S = 0.5
_LOOK_S = 0.1


class _OtherFormat(Exception):
    """A host answered with a recording that we could not add to."""


class _Link:
    def __init__(
        self, host: str, brief: dict[str, Any], reached: set[bytes], ended: asyncio.Event
    ) -> None:
        self._host, self._brief, self._reached, self._ended = host, brief, reached, ended
        self._folder = Path(brief["folder"])
        self._place: RecordingFile | None = None
        self._crowded = ""
        # A pipe could be held open by ssh's children.
        self._complaints = linux.memory_file("ssh")
        self._ssh: asyncio.subprocess.Process | None = None
        self._file: BinaryIO | None = None
        self._greeted = False
        self._heard_at = self._beat_at = time.monotonic()
        self._recorded_us = 0
        self.task = asyncio.create_task(self._carry())

    def tend(self, ended_at: float | None) -> None:
        now = time.monotonic()
        deadline = self._heard_at + (SILENCE_S if self._greeted else _CONNECTING_S)
        if ended_at and self._greeted:
            deadline = min(self._heard_at + _LAST_SILENCE_S, ended_at + _WINDING_UP_S)
        elif ended_at:
            deadline = min(deadline, ended_at + _LAST_CONNECTING_S)
        if now > deadline and not self.task.cancelling():
            self.task.cancel()
        elif self._greeted and (ended_at or now - self._beat_at >= BEAT_S):
            self._beat_at = now
            self._send(END if ended_at else BEAT)

    def give_way(self, why: str) -> None:
        if not self.task.cancelling():
            self._crowded = why
            self.task.cancel()

    def keep(self) -> None:
        if self._place:
            self._place.keep()

    def _open(self) -> BinaryIO:
        self._place = RecordingFile.create(self._folder, mask_credentials(self._host))
        return open(os.dup(self._place.descriptor), "wb")

    def _send(self, words: bytes) -> None:
        if self._ssh and self._ssh.stdin and not self._ssh.stdin.is_closing():
            self._ssh.stdin.write(words)

    async def _carry(self) -> None:
        command = Hosts(**self._brief["hosts"]).command(self._host)
        try:
            self._ssh = await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=self._complaints,
                process_group=0,
            )
            assert self._ssh.stdout
            if await self._greet(self._ssh.stdout):
                await self._copy(self._ssh.stdout)
        except asyncio.CancelledError:
            late = "before the job ended" if self._ended.is_set() else "in time"
            silent = "it stopped answering" if self._greeted else f"it did not answer {late}"
            self._give_up(self._crowded or silent)
        except EOFError:
            await asyncio.sleep(_LOOK_S)  # ssh says why as it exits
            said = os.pread(self._complaints, 1 << 16, 0).decode(errors="replace").strip()
            last = mask_echo(said.rpartition("\n")[2], self._brief["hosts"]["ssh"], [self._host])
            self._give_up(last[:300] or "the connection closed")
        except _OtherFormat:
            self._give_up("its mlprobe records in another format. Install this version there")
        except (ValueError, asyncio.LimitOverrunError):
            self._give_up("what came back is no recording. The connection must not be a terminal")
        except OSError as error:
            what = f"write to {self._folder}" if self._ssh else f"run {command[0]}"
            self._give_up(f"cannot {what}: {error.strerror}")
        finally:
            await self._hang_up()

    async def _greet(self, stream: asyncio.StreamReader) -> bool:
        """Return whether this host is a new one, rather than another name for one that is known."""
        self._send(os.fsencode(opening_line()))
        while not (line := await stream.readuntil()).startswith(GREETING):
            pass  # a login script's chatter
        if line in self._reached:
            return False
        if self._ended.is_set():  # its recording would be a run of its own
            raise asyncio.CancelledError
        self._reached.add(line)
        brief = self._brief
        order = {key: brief[key] for key in ("job_id", "wrapper", "settings")} | {
            "command": mask_command(brief["command"]),
            "host": self._host,
            "match": brief["hosts"]["match"],
            "pid_space": linux.identity("pid"),
            "job_age_s": time.monotonic() - brief["origin"],
            "started_at": time.time(),
        }
        self._send(json.dumps(order).encode() + b"\n")
        self._greeted, self._heard_at = True, time.monotonic()
        return True

    async def _copy(self, stream: asyncio.StreamReader) -> None:
        """Whole chunks only, so that the file can be read at any moment, and added to."""
        if (pending := await stream.readuntil()) != CURRENT.first_line:
            raise _OtherFormat if pending.startswith(MAGIC) else ValueError
        size = -1
        while size:
            head = await stream.readexactly(CURRENT.head_bytes)
            size, t_us = CURRENT.unpack(head)
            pending += head + await stream.readexactly(size)
            self._file = self._file or self._open()
            if self._place and self._place.crowds_the_disk():
                raise OSError(errno.ENOSPC, "its disk is nearly full")
            self._file.write(pending)
            self._file.flush()
            pending, self._recorded_us, self._heard_at = b"", t_us, time.monotonic()

    def _give_up(self, cause: str) -> None:
        """Say so now, and leave word in the run's folder for its report."""
        how = f"lost after {self._recorded_us / 1e6:.0f} s" if self._file else "not recorded"
        host = mask_credentials(self._host)
        reason = printable(f"{host} was {how}: {cause.strip().rstrip('.')}.")
        say(reason, "The job and the other hosts are not affected.")
        with contextlib.suppress(OSError):
            if self._file:
                row = [self._recorded_us, SENSOR, "partial", mask_message(reason)]
                self._file.write(chunk_of({"sensors": row}, self._recorded_us))
                self._file.flush()
            else:
                self._record_absence(reason)

    def _record_absence(self, reason: str) -> None:
        header = Header(
            node=self._host.rpartition("@")[2],
            started_at=self._brief["started_at"],
            command=self._brief["command"],
            job_id=self._brief["job_id"],
            reached_as=self._host,
        )
        writer = Writer(self._open(), header)
        writer.add("ticks", 0)
        writer.add("sensors", 0, SENSOR, "off", reason)
        writer.close(0)

    async def _hang_up(self) -> None:
        if self._ssh and self._ssh.stdin:
            self._ssh.stdin.close()
            with contextlib.suppress(TimeoutError, asyncio.CancelledError):
                await asyncio.wait_for(self._ssh.wait(), _HANGING_UP_S)
            if self._ssh.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._ssh.pid, signal.SIGKILL)


async def _serve(brief: dict[str, Any]) -> None:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    reached: set[bytes] = set()
    links = [_Link(host, brief, reached, ended) for host in brief["hosts"]["names"]]
    loop.add_reader(0, ended.set)  # the wrapper says nothing more, so this is the end of input
    ended_at, watch = None, headroom.TaskWatch()
    while going := [link for link in links if not link.task.done()]:
        if ended_at:
            await asyncio.sleep(_LOOK_S)
        else:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), BEAT_S)
                loop.remove_reader(0)
                ended_at = time.monotonic()
        tasks = watch.look([os.getpid()])
        for link in going:
            link.tend(ended_at)
            if tasks.spare < 0:
                link.give_way(f"{tasks} here, and the job may need the rest")
    if staging.root_of(Path(brief["folder"])):
        await ended.wait()  # nothing may appear in the run's folder before that
    for link in links:
        link.keep()
    os._exit(0)  # without waiting for pipes that a killed ssh's children may hold


def main() -> None:
    sidecar.settle()
    try:
        if (line := sys.stdin.buffer.readline()).endswith(b"\n"):
            asyncio.run(_serve(json.loads(line)))
    except Exception as error:
        say(f"the other hosts go unrecorded from here: {cause_of(error)}.")
        os._exit(sidecar.GAVE_UP)


if __name__ == "__main__":
    main()
