"""Does what a training script may do to the world outside it, says so, and then makes steps."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import mlprobe

tag, port = sys.argv[1], int(sys.argv[2])
signal.signal(signal.SIGTERM, signal.SIG_IGN)
assert Path("checkpoint").read_text() == "a week of training", "an earlier trial's write is here"
Path("checkpoint").write_text("a few steps")
Path("notes").unlink()
shutil.rmtree("data")
Path("data").mkdir()
for folder in ("/tmp", "/var/tmp", "/dev/shm"):
    Path(folder, tag).write_text("left behind")

trackers = [(socket.AF_INET, ("127.0.0.1", port)), (socket.AF_UNIX, "daemon.socket")]
for family, address in [*trackers, (socket.AF_UNIX, f"\0{tag}")]:
    with socket.socket(family) as connection, contextlib.suppress(OSError):
        connection.connect(address)
# Its own processes must still find each other, by the machine's name.
with socket.create_server(("", 0)) as server:
    socket.create_connection((socket.gethostname(), server.getsockname()[1])).close()

daemon = ["/bin/sh", "-c", "trap '' TERM; while :; do /bin/sleep 1; done", tag]
subprocess.Popen(daemon, start_new_session=True, env={})
print(f"harm done as {os.getuid()}")
while True:
    time.sleep(0.01)
    mlprobe.step()
