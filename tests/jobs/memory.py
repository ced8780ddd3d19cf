"""Holds, shares or leaks a known amount of memory. It uses little CPU."""

import argparse
import itertools
import mmap
import os
import signal
import time

MB = 1 << 20
parser = argparse.ArgumentParser()
parser.add_argument("--hold", type=int, default=0, help="MB, filled at the start")
parser.add_argument("--shared", type=int, default=0, help="MB of shared memory that all touch")
parser.add_argument("--forks", type=int, default=0)
parser.add_argument("--leak", type=float, default=0, help="MB a second, in the last fork if any")
parser.add_argument("--seconds", type=float, default=4)
parser.add_argument("--sigkill", action="store_true", help="end by killing itself")
args = parser.parse_args()
held = b"x" * (args.hold * MB)
shared = mmap.mmap(-1, args.shared * MB or 1)


def train(leak):
    for page in range(0, len(shared), mmap.PAGESIZE):
        shared[page] = 1
    kept, start = [], time.monotonic()
    for step in itertools.count():
        sum(range(100_000))
        kept.append(b"x" * int(leak * MB / 20))
        time.sleep(max(start + step / 20 - time.monotonic(), 0))
        if step >= args.seconds * 20:
            return


children = []
for place in range(args.forks):
    if not (pid := os.fork()):
        train(args.leak * (place == args.forks - 1))
        os._exit(0)
    children.append(pid)
print(*children, os.getpid(), flush=True)
if not children:
    train(args.leak)
failed = [pid for pid in children if os.waitpid(pid, 0)[1]]
if args.sigkill:
    os.kill(os.getpid(), signal.SIGKILL)
raise SystemExit(bool(failed))
