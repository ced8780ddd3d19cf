"""Steps of a given length. It can crash, hang or end after its fifth."""

import itertools
import sys
import time

import mlprobe

step_s, fault = float(sys.argv[1]), sys.argv[2:]
for step in itertools.count(1):
    time.sleep(step_s)
    print(f"loss {1 / step:.6f}")
    mlprobe.step()
    if step == 5 and fault == ["crash"]:
        raise ValueError("no such shape")
    if step == 5 and fault == ["hang"]:
        time.sleep(1000)
    if step == 5 and fault == ["end"]:
        break
