"""Parks threads in awkward stacks, and prints each stack as Python itself sees it."""

import asyncio
import json
import linecache
import sys
import threading
import time

sys.setrecursionlimit(30_000)
never = threading.Lock()
never.acquire()
parked = []


def park():
    parked.append(threading.get_ident()) or never.acquire()


def recurse(depth):
    return recurse(depth - 1) if depth else park()


def wide(depth, a=0, b=0, c=0, d=0, e=0, f=0, g=0, h=0, i=0, j=0, k=0, m=0, n=0, o=0, p=0, q=0):
    return wide(depth - 1) if depth else park()


def inner():
    yield 1
    yield park()


def outer():
    yield from inner()


def in_generators():
    for _ in outer():
        pass


def innermost_generator():
    def numbers():
        yield 1
        yield parked.append(threading.get_ident()) or never.acquire()

    return sum(number for number in numbers())


async def leaf():
    await asyncio.sleep(0)
    park()


async def branch():
    await leaf()


class Built:
    def __init__(self, stay):
        if stay:
            sorted([1], key=lambda _: park())


def constructs():
    for turn in range(300):  # until the call is specialised
        Built(turn == 299)


def fails(depth):
    if not depth:
        raise ValueError
    fails(depth - 1)


def after_an_exception():
    try:
        fails(5)
    except ValueError:
        parked.append(threading.get_ident())
    never.acquire()


class Mortal:
    def __del__(self):
        park()


def drops():
    _held = Mortal()


def größe():
    exec(compile("\n" * 70_000 + "def 学习(): park()\n学习()", "/nowhere/\U0001f600.py", "exec"))


CASES = {
    "shallow": park,
    "several chunks": lambda: wide(200),
    "very deep": lambda: recurse(20_000),
    "generators": in_generators,
    "innermost generator": innermost_generator,
    "coroutines": lambda: asyncio.run(branch()),
    "constructor": constructs,
    "after an exception": after_an_exception,
    "finalizer": lambda: drops(),
    "names": größe,
}


def stack_of(frame):
    stack = []
    while frame:
        stack.append([frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno])
        frame = frame.f_back
    return stack[::-1]


threads = {name: threading.Thread(target=case, daemon=True) for name, case in CASES.items()}
for thread in threads.values():
    thread.start()
    while thread.ident not in parked:
        time.sleep(0.01)
    frame = sys._current_frames()[thread.ident]
    while "never.acquire" not in linecache.getline(__file__, frame.f_lineno):
        time.sleep(0.01)
frames = sys._current_frames()
print(json.dumps({n: [t.native_id, stack_of(frames[t.ident])] for n, t in threads.items()}))
sys.stdout.flush()
sys.stdin.read()
