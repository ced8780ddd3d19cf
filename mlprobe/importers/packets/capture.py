"""Reads whole capture files."""

import heapq
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from mlprobe.errors import MlprobeError
from mlprobe.importers.packets.files import CaptureFile
from mlprobe.importers.packets.headers import ETHERNET, LINUX_COOKED, Dissector, tap_of
from mlprobe.importers.packets.history import Bins
from mlprobe.importers.packets.tally import Flow, Tally
from mlprobe.units import plural

_INTERFACES_PER_FILE = 1 << 32


@dataclass
class Capture:
    flows: list[Flow]
    bins: Bins
    packets: int
    dropped: int | None
    # Unix time. Both are 0 if there is no packet.
    first_us: int
    last_us: int
    # Whether a segment that shows twice was surely sent twice.
    shows_retransmits: bool
    complete: bool
    notes: list[str]


def read_captures(paths: list[Path]) -> Capture:
    """Several files are read as one: the parts of a rotated capture, or views from two nodes."""
    files = [CaptureFile(path, n * _INTERFACES_PER_FILE) for n, path in enumerate(paths)]
    streams = [file.packets() for file in files]
    stream = heapq.merge(*streams, key=itemgetter(0)) if streams[1:] else streams[0]
    bins, dissector = Bins(), Dissector()
    tally = Tally(bins)
    header_of, add = dissector.header, tally.add
    packets, first_us, last_us = 0, 1 << 63, 0
    for t_us, interface, link, wire_bytes, data in stream:
        packets += 1
        if t_us > last_us:
            last_us = t_us
        if t_us < first_us:
            first_us = t_us
            bins.index(t_us)
        if header := header_of(link, data, wire_bytes):
            if link == LINUX_COOKED:
                tally.taps_are_vague = True
            add(t_us, interface if link == ETHERNET else tap_of(interface, link, data), header)

    if packets:
        bins.index(last_us)  # so that they are few enough for the whole capture, silences included
    for flow in tally.flows:
        for side in flow.sides:
            side.end_message()
            if side.history and side.history.step_us != bins.step_us:
                side.history.widen(bins.step_us)
    drops = [count for file in files for count in file.drops.values()]
    return Capture(
        tally.flows,
        bins,
        packets,
        dropped=sum(drops) if drops else None,
        first_us=min(first_us, last_us),
        last_us=last_us,
        shows_retransmits=not tally.taps_are_vague,
        complete=not any(file.problem for file in files),
        notes=_notes(files, dissector, packets),
    )


def _notes(files: list[CaptureFile], dissector: Dissector, packets: int) -> list[str]:
    broken = [file for file in files if file.problem]
    if not packets and broken:
        raise MlprobeError(f"{broken[0].path} {broken[0].problem} before its first packet")
    notes = [f"{f.path.name} {f.problem}, and was read as far as it could be." for f in broken]
    for link, count in dissector.unknown_links.items():
        if count == packets:
            raise MlprobeError(
                f"{files[0].path} has link type {link}, in which mlprobe cannot find IP packets.\n"
                "Capture on a network interface: tcpdump -i any -s 128 -w FILE"
            )
        notes.append(f"Left out: {plural(count, 'packet')} of the unknown link type {link}.")
    if dissector.too_short:
        notes.append(
            f"Left out: {plural(dissector.too_short, 'packet')} cut within the headers."
            " Capture with -s 128 or more."
        )
    return notes
