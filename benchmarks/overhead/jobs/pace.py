"""Repeats a job's step, and tells the benchmark when that begins."""

import os
import sys
import time

SECONDS = float(sys.argv[1])


def repeat(step, warm_up=1, agree=bool):
    """Call `step` for the time given on the command line. Ranks `agree` on when that is over."""
    for _ in range(warm_up):
        step()
    with open(os.environ["MARKS"], "a") as marks:
        print("begun", file=marks)
    began = time.monotonic()
    while agree(time.monotonic() - began < SECONDS):
        step()
