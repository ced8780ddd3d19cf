"""The far end of a `--hosts` connection. It keeps an agent while the collector is heard."""

import contextlib
import json
import os
import select
import socket
import sys
import threading
import time
from queue import SimpleQueue
from typing import IO, Any

from mlprobe.agents.hosts.connection import END, GREETING, SILENCE_S
from mlprobe.agents.kernel import headroom, linux
from mlprobe.agents.launch import wrapper
from mlprobe.errors import cause_of

# The brief took a moment to come, and birth times are rounded down.
_BIRTH_SLACK_S = 0.5
_SENDING_S = 5.0
_TASKS = 3  # the agent, and the two threads that forward its recording


def _heard() -> bytes:
    """What the collector says next, or nothing if it has gone."""
    return os.read(0, 1 << 16) if select.select([0], [], [], SILENCE_S)[0] else b""


def _localized(brief: dict[str, Any]) -> dict[str, Any]:
    return brief | {
        "node": socket.gethostname(),
        "origin": time.monotonic(),
        # `started_at` stays the collector's reading of this instant, which lines the hosts up.
        "job_born_s": linux.since_boot_s() - brief["job_age_s"] - _BIRTH_SLACK_S,
    }


def _forward(recording: IO[bytes]) -> threading.Thread:
    """Through a queue, so that a stalled connection never blocks the agent."""
    backlog: SimpleQueue[bytes] = SimpleQueue()

    def take() -> None:
        while piece := recording.read(1 << 16):
            backlog.put(piece)
        backlog.put(b"")

    def send() -> None:
        with contextlib.suppress(OSError), open(1, "wb", closefd=False) as connection:
            while piece := backlog.get():
                connection.write(piece)
                connection.flush()

    threading.Thread(target=take, daemon=True).start()
    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    return sender


def _serve() -> None:
    headroom.prove_tasks(_TASKS)
    agent = wrapper.start_agent(None, {})
    assert agent.output
    # On a line of its own, whatever the login scripts have printed.
    os.write(1, b"\n" + GREETING + linux.identity("uts", "net", "pid").encode() + b"\n")
    said = b""
    while b"\n" not in said and (more := _heard()):
        said += more
    line, whole, said = said.partition(b"\n")
    sender = _forward(agent.output)
    if whole:
        agent.tell(_localized(json.loads(line)))
        while not said.strip() and not agent.has_ended():
            said = _heard() or END
    agent.finish()
    sender.join(_SENDING_S)
    os._exit(0)  # the sender may be stuck on a connection that is cut


if __name__ == "__main__":
    try:
        _serve()
    except Exception as error:
        sys.exit(cause_of(error))  # the collector shows the last line
