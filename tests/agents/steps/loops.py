"""Stops inside loops of many shapes, and prints where each loop then stands."""

import contextlib
import itertools
import json
import sys

UNKNOWN = -1


def park(*expected):
    """Each loop's variables, the turns that it has begun, and its length."""
    print(json.dumps([sys._getframe(1).f_code.co_name, expected]), flush=True)
    sys.stdin.readline()


def nested_in_blocks():
    with contextlib.nullcontext():
        for epoch in range(3):
            try:
                with contextlib.nullcontext(), contextlib.nullcontext():
                    for batch in range(5000):
                        if (epoch, batch) == (1, 1234):
                            park(["epoch", 2, 3], ["batch", 1235, 5000])
            finally:
                pass


def wrapped():
    for _ in range(1):
        for row in [0, 1, 2]:
            if row == 1:
                park(["_", 1, 1], ["row", 2, 3])
    for row in zip(itertools.count(), range(0, 90, 10), "abcdefghijklm", strict=False):
        if row[0] == 3:
            park(["row", 4, 9])
    for row in enumerate(map(str, (1, 2, 3, 4)), 100):
        if row[0] == 102:
            park(["row", 3, 4])
    for row in enumerate({"a": 1, "b": 2}):
        if row[0] == 1:
            park(["row", 2, UNKNOWN])
    for row in itertools.islice(itertools.cycle("ab"), 700):
        park(["row", 1, 700])
        del row
        break


def progress_bar(rows):
    shown = 0
    try:
        for row in rows:
            yield row
            shown += 1
    finally:
        del shown


def silent_bar(rows):
    yield from rows


def every_other(rows):
    for row in rows:
        if row % 2:
            yield row


def generators():
    for row in progress_bar(range(40)):
        if row == 6:
            park(["row", 7, 40])
    for row in silent_bar(progress_bar(iter(set(range(40))))):
        if row == 6:
            park(["row", 7, UNKNOWN])
    for row in every_other(range(40)):
        if row == 7:
            park(["row", UNKNOWN, UNKNOWN])


class Loader:
    def __init__(self):
        self.other, self._num_yielded = 5, 0

    def __iter__(self):
        return self

    def __next__(self):
        self._num_yielded += 1
        return self._num_yielded


def loaders():
    for row in (loader := Loader()):
        if row == 300:
            park(["row", 300, UNKNOWN])
            vars(loader)
            park(["row", 300, UNKNOWN])
            break


def counters():
    right = done = 0
    while done < 600:
        if done % 2:
            right += 1
        if done == 500:
            park(["done", 501, UNKNOWN])
        done = done + 1
    step = 0
    while True:
        step += 1
        if step < 300:
            continue
        if step == 400:
            park(["step", 400, UNKNOWN])
        if step == 500:
            break
    while right < 1000:
        if right == 900:
            park(["", UNKNOWN, UNKNOWN])
        right += 2


class Trainer:
    def fit(self):
        self.step = 0
        while self.step < 400:
            if self.step == 299:
                park(["step", 300, UNKNOWN])
            self.step += 1


def after_a_handler():
    try:
        raise KeyError
    except KeyError:
        pass
    park()


nested_in_blocks()
wrapped()
generators()
loaders()
counters()
Trainer().fit()
after_a_handler()
turns = 0
while turns < 1000:
    if turns == 777:
        park(["turns", 778, UNKNOWN])
    turns += 1
