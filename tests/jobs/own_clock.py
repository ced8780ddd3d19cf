"""A job's own account of its training loop, which the corpus keeps beside the recording."""

import json
import os
import re
import socket
import sys
import time
from pathlib import Path


def note(started_at, *, lines=None, script=None, **facts):
    """Call as the loop ends, with the Unix time at which it began.

    `lines` maps a name to the seconds spent on the script's lines that end in `# timed: NAME`.
    The corpus also reads `role`, `steps`, and `sections`, which maps a section to its seconds.
    """
    ended_at = time.time()
    if "OWN_CLOCK" not in os.environ:
        return
    entry = {"node": socket.gethostname(), "pid": os.getpid()}
    entry |= {"started_at": started_at, "ended_at": ended_at, **facts}
    if lines:
        path = Path(script or sys._getframe(1).f_code.co_filename)
        marks = [re.search(r"# timed: (\w+)$", text) for text in path.read_text().splitlines()]
        entry["file"] = path.name
        entry["lines"] = {
            name: {
                "numbers": [n for n, mark in enumerate(marks, 1) if mark and mark[1] == name],
                "seconds": seconds,
            }
            for name, seconds in lines.items()
        }
    with open(os.environ["OWN_CLOCK"], "a") as file:
        file.write(json.dumps(entry) + "\n")
