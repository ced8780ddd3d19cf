"""Short processes, two at a time: some hundreds a second."""

import subprocess

import pace

COUNT = ["sh", "-c", "i=0; while [ $i -lt 2000 ]; do i=$((i+1)); done"]


def step():
    for child in [subprocess.Popen(COUNT), subprocess.Popen(COUNT)]:
        child.wait()


pace.repeat(step)
