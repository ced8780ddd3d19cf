"""Forks loaders that read their parent's list, and so copy its pages as they count references.

It prints the most that the kernel charged its processes, by /proc/PID/smaps_rollup, as JSON.
"""

import argparse
import json
import mmap
import os
import random
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--forks", type=int, required=True)
parser.add_argument("--items", type=int, required=True, help="in the list, of 72 bytes each")
parser.add_argument("--read", type=float, default=1, help="the part of it that each loader reads")
parser.add_argument("--shuffle", action="store_true")
parser.add_argument("--array", type=int, default=0, help="MB beside it, which nobody copies")
parser.add_argument("--own-shared", type=int, default=0, help="MB of shared memory in each loader")
parser.add_argument("--parent-reads", action="store_true", help="after it has forked")
parser.add_argument("--seconds", type=float, default=2, help="to go on for, once all have read")
args = parser.parse_args()
items = [f"{index:012}" for index in range(args.items)]
array = b"x" * (args.array << 20)


def read(part):
    count = int(part * len(items))
    for index in range(count):
        items[random.randrange(len(items)) if args.shuffle else index]


def load():
    read(args.read)
    shared = mmap.mmap(-1, args.own_shared << 20 or 1)
    shared[:: mmap.PAGESIZE] = bytes(len(shared[:: mmap.PAGESIZE]))
    os.write(say_ready, b".")
    os.close(stop)
    os.read(stopped, 1)
    os._exit(0)


def charged_bytes(pids, *names):
    files = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    lines = (line.split() for text in files for line in text.splitlines())
    return sum(int(words[1]) << 10 for words in lines if words[0].rstrip(":") in names)


ready, say_ready = os.pipe()
stopped, stop = os.pipe()
loaders = [os.fork() or load() for _ in range(args.forks)]
if args.parent_reads:
    read(1)
for _ in loaders:
    os.read(ready, 1)
time.sleep(args.seconds)
everyone = [os.getpid(), *loaders]
held_bytes = charged_bytes(everyone, "Pss_Anon", "Pss_Shmem")
print(json.dumps({"held_bytes": held_bytes, "pss_bytes": charged_bytes(everyone, "Pss")}))
os.close(stop)
for pid in loaders:
    os.waitpid(pid, 0)
