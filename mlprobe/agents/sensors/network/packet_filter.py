"""The classic BPF program that decides, in the kernel, which packets reach the packet sensor.

It hands over the IP header and the start of the TCP or UDP header, and never a byte of payload.
"""

import struct
from typing import NamedTuple

from mlprobe.importers.packets.headers import TUNNEL_PORTS

# Opcodes. `_AT` loads count from the IP header, and `_PAST_X` loads from the transport header.
_WORD_AT, _HALF_AT, _BYTE_AT, _WORD_PAST_X, _HALF_PAST_X = 0x20, 0x28, 0x30, 0x40, 0x48
_SET, _SET_X, _IP_HEADER_TO_X, _ADD_X, _STORE, _RECALL = 0x00, 0x01, 0xB1, 0x0C, 0x02, 0x60
_IF_EQUAL, _IF_ANY_BIT, _RETURN, _RETURN_A = 0x15, 0x45, 0x06, 0x16
# Loads from these offsets give facts about the packet instead of its bytes.
_ETHER_TYPE, _DIRECTION, _DEVICE_TYPE, _RANDOM = (0xFFFFF000 + n for n in (0, 4, 28, 56))
_LOOPBACK, _OUTGOING = 772, 4
_TCP_BYTES_NEEDED, _UDP_BYTES_NEEDED = 14, 8
INSTRUCTION = struct.Struct("HBBI")


class Choice(NamedTuple):
    tcp: bool = True
    udp_one_in: int = 1  # a power of two
    # Source and destination port, as the header has them.
    refused_ports: frozenset[bytes] = frozenset()


class _Step(NamedTuple):
    code: int
    operand: int = 0
    # Labels. Without one, the next step follows.
    if_so: str = ""
    if_not: str = ""


def program(choice: Choice) -> bytes:
    steps: list[_Step | str] = [
        # Loopback shows each packet leaving and arriving.
        _Step(_WORD_AT, _DEVICE_TYPE),
        _Step(_IF_EQUAL, _LOOPBACK, if_not="ip"),
        _Step(_WORD_AT, _DIRECTION),
        _Step(_IF_EQUAL, _OUTGOING, "refuse"),
        "ip",
        _Step(_WORD_AT, _ETHER_TYPE),
        _Step(_IF_EQUAL, 0x86DD, "ipv6"),
        _Step(_IF_EQUAL, 0x0800, if_not="refuse"),
        _Step(_HALF_AT, 6),
        _Step(_IF_ANY_BIT, 0x1FFF, "refuse"),  # a later fragment is all payload
        _Step(_IP_HEADER_TO_X),
        _Step(_BYTE_AT, 9),
        _Step(_IF_EQUAL, 0, "transport", "transport"),
        "ipv6",
        _Step(_SET_X, 40),
        _Step(_BYTE_AT, 6),
        _Step(_IF_EQUAL, 44, if_not="transport"),
        _Step(_HALF_AT, 42),
        _Step(_IF_ANY_BIT, 0xFFF8, "refuse"),
        _Step(_SET_X, 48),
        _Step(_BYTE_AT, 40),
        "transport",
        _Step(_IF_EQUAL, 6, "tcp" if choice.tcp else "refuse"),
        _Step(_IF_EQUAL, 17, if_not="refuse"),
        # What a tunnel carries is seen at the tunnel's own interface.
        _Step(_HALF_PAST_X, 2),
        *(_Step(_IF_EQUAL, port, "refuse") for port in TUNNEL_PORTS),
        _Step(_WORD_AT, _RANDOM),
        _Step(_IF_ANY_BIT, choice.udp_one_in - 1, "refuse"),
        _Step(_SET, _UDP_BYTES_NEEDED),
        _Step(_IF_EQUAL, 0, "ports", "ports"),
        "tcp",
        _Step(_SET, _TCP_BYTES_NEEDED),
        "ports",
        _Step(_ADD_X),
        _Step(_STORE),
        _Step(_WORD_PAST_X),
        *(_Step(_IF_EQUAL, int.from_bytes(ports), "refuse") for ports in choice.refused_ports),
        _Step(_RECALL),
        _Step(_RETURN_A),
        "refuse",
        _Step(_RETURN, 0),
    ]
    return _assemble(steps)


def _assemble(lines: list[_Step | str]) -> bytes:
    steps: list[_Step] = []
    places: dict[str, int] = {}
    for line in lines:
        if isinstance(line, str):
            places[line] = len(steps)
        else:
            steps.append(line)
    return b"".join(
        INSTRUCTION.pack(code, *(places[to] - after if to else 0 for to in targets), operand)
        for after, (code, operand, *targets) in enumerate(steps, 1)
    )
