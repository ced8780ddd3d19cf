"""A small job that starts at once. Each step does as many units of work as its argument says."""

import itertools
import sys

import mlprobe

units, weight = int(sys.argv[1]), 0.0
for step in itertools.count():
    for _ in range(units):
        gradient = sum(weight - row / 1000 for row in range(2000)) / 2000
    weight -= 0.001 * gradient
    if step % 20 == 0:
        print(f"loss {gradient**2:.6f}")
    mlprobe.step()
