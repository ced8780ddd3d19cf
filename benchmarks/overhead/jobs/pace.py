"""How a job tells the benchmark when its timed part begins and ends."""

import json
import os
import sys
import time

SECONDS = float(sys.argv[1])


def mark(**facts):
    with open(os.environ["MARKS"], "a") as marks:
        print(json.dumps({"pid": os.getpid(), **facts}), file=marks)


def repeat(step, warm_up=1, agree=bool):
    """Call `step` for the time given on the command line. Ranks `agree` on when that is over."""
    for _ in range(warm_up):
        step()
    mark()
    began, steps = time.monotonic(), 0
    while agree(time.monotonic() - began < SECONDS):
        step()
        steps += 1
    mark(step_s=(time.monotonic() - began) / steps)
    time.sleep(0.2)  # the benchmark reads our counters now
