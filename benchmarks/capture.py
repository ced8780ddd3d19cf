"""Measures how fast captures are read, and that memory does not grow with their packets.

python -m benchmarks.capture

It exits with 1 below 200,000 packets a second, or if ten times the packets take half as much
memory again.
"""

import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

FEWEST_PER_S = 200_000
_MOST_GROWTH = 1.5
_PACKETS, _FLOWS, _SEGMENT_BYTES, _KEPT_BYTES = 2_000_000, 64, 1448, 96
# The time leaves out the imports, and takes in the summary and the page.
_MEASURE = """
import pathlib, sys, time
from mlprobe.analyzers.inputs import analyze_paths
from mlprobe.views.files import write_report
path, began = pathlib.Path(sys.argv[1]), time.perf_counter()
analysis = analyze_paths([path])
write_report(analysis, path.parent)
print(time.perf_counter() - began, sum(flow.sent_bytes for flow in analysis.summary.flows))
"""


def frames(count: int) -> Iterator[tuple[bytes, int]]:
    """Streams in turn, with an ACK for every second segment, as a snap length leaves them."""
    for number in range(count):
        turn, place = divmod(number, 3)
        lap, flow = divmod(turn, _FLOWS)
        ends = [(bytes([10, 0, 0, flow + 1]), 40000), (bytes([10, 0, 1, 1]), 29500)]
        at = (2 * lap + place) * _SEGMENT_BYTES % 2**32
        size, numbers = (_SEGMENT_BYTES, (at, 1)) if place < 2 else (0, (1, at))
        (source, port), (destination, far_port) = ends if size else ends[::-1]
        ip = struct.pack("!BxHHHBBH4s4s", 0x45, 52 + size, 0, 0x4000, 64, 6, 0, source, destination)
        tcp = struct.pack("!HHIIBB18x", port, far_port, *numbers, 0x80, 0x10)
        frame = bytes(12) + b"\x08\x00" + ip + tcp
        yield frame.ljust(min(len(frame) + size, _KEPT_BYTES), b"\0"), len(frame) + size


def write(path: Path, count: int) -> None:
    with path.open("wb") as file:
        if path.suffix == ".pcap":
            file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, _KEPT_BYTES, 1))
        else:
            file.write(struct.pack("<IIIHHqI", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28))
            file.write(struct.pack("<IIHHII", 1, 20, 1, 0, _KEPT_BYTES, 20))
        for number, (frame, wire_bytes) in enumerate(frames(count)):
            t_us = 1_700_000_000_000_000 + 10 * number
            if path.suffix == ".pcap":
                file.write(struct.pack("<4I", *divmod(t_us, 10**6), len(frame), wire_bytes) + frame)
            else:
                padded = frame + bytes(-len(frame) % 4)
                size = 32 + len(padded)
                head = struct.pack("<7I", 6, size, 0, *divmod(t_us, 2**32), len(frame), wire_bytes)
                file.write(head + padded + struct.pack("<I", size))


def measure(path: Path, count: int) -> tuple[float, int]:
    """Packets a second, and the peak memory in bytes."""
    write(path, count)
    with subprocess.Popen([sys.executable, "-c", _MEASURE, path], stdout=subprocess.PIPE) as child:
        seconds, sent = child.stdout.read().split()
        peak_bytes = os.wait4(child.pid, 0)[2].ru_maxrss * 1024
    if int(sent) != (count - count // 3) * _SEGMENT_BYTES:
        sys.exit(f"{path.name}: the bytes are wrong")
    rate = count / float(seconds)
    print(f"{path.suffix}, {count:,} packets: {rate:,.0f} a second in {peak_bytes / 1e6:.0f} MB")
    return rate, peak_bytes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _, small_bytes = measure(Path(scratch, "small.pcap"), _PACKETS // 10)
        large = [measure(Path(scratch, f"large.{kind}"), _PACKETS) for kind in ("pcap", "pcapng")]
    sys.exit(any(r < FEWEST_PER_S or peak > _MOST_GROWTH * small_bytes for r, peak in large))
