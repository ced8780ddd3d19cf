"""Runs a command beside something that is no part of it. Usage: beside.py WHAT COMMAND..."""

import http.server
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path


class Tracker(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(0.025)  # its database
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def tracker(command):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tracker)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/metrics"
    return subprocess.call(command, env=os.environ | {"TRACKER_URL": url})


def slow_server(command):
    def serve():
        with listener.accept()[0] as client:
            while client.recv(1):
                time.sleep(0.05)
                client.sendall(b"x")

    listener = socket.create_server(("127.0.0.1", 7001))
    threading.Thread(target=serve, daemon=True).start()
    return subprocess.call(command)


def busy_programs(command):
    """Two for each core."""
    others = [subprocess.Popen(["sha256sum", "/dev/zero"]) for _ in [*os.sched_getaffinity(0)] * 2]
    try:
        return subprocess.call(command)
    finally:
        for other in others:
            other.kill()
            other.wait()


def slurm_task(command):
    """Slurm gives it the first core, and somebody else's job fills the second."""
    other = subprocess.Popen(["taskset", "-c", "1", "sha256sum", "/dev/zero"])
    try:
        environment = os.environ | {"SLURM_JOB_ID": "7"}
        return subprocess.call(["taskset", "-c", "0", *command], env=environment)
    finally:
        other.kill()
        other.wait()


def memory_limit(command):
    """A cgroup (version 1) of 500 MiB inside our own, which the job may enter through $CGROUP."""
    own = Path("/proc/self/cgroup").read_text().split(":memory:/")[1].splitlines()[0]
    folder = Path("/sys/fs/cgroup/memory", own, f"mlprobe-corpus-{os.getpid()}")
    folder.mkdir()
    try:
        (folder / "memory.limit_in_bytes").write_text(str(500 << 20))
        return subprocess.call(command, env=os.environ | {"CGROUP": str(folder)})
    finally:
        folder.rmdir()


sys.exit(globals()[sys.argv[1]](sys.argv[2:]))
