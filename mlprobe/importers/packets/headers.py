"""Finds the TCP or UDP header in a packet, through link layers, tags, tunnels and fragments.

The usual layers are read with `struct`, since scapy's dissectors are a hundred times too slow for
a training job's traffic. scapy takes the link types that are not listed here.
"""

import socket
import struct
from collections import Counter
from collections.abc import Hashable

# The route (both addresses, then both ports), payload bytes, sequence and acknowledgement numbers,
# and flags. A datagram has the flags `DATAGRAM`, and its IP id and checksum as the two numbers.
Header = tuple[bytes, int, int, int, int]

FIN, SYN, RST, PSH, ACK, DATAGRAM = 1, 2, 4, 8, 16, 256
# Link types, by tcpdump.org's numbers.
ETHERNET, RAW_IP, LINUX_COOKED, LINUX_COOKED_2 = 1, 101, 113, 276
_MACOS_PKTAP = (149, 258)
# Where the EtherType is, and where the link's header ends.
_TYPED_LINKS = {ETHERNET: (12, 14), LINUX_COOKED: (14, 16), LINUX_COOKED_2: (0, 20)}
# Where IP begins: raw IP under its several numbers, and BSD's loopback.
_BARE_LINKS = {RAW_IP: 0, 12: 0, 14: 0, 228: 0, 229: 0, 0: 4, 108: 4}

_IPV4, _IPV6, _BRIDGED, _PPPOE = 0x0800, 0x86DD, 0x6558, 0x8864
_VLAN_TAGS = (0x8100, 0x88A8, 0x9100)
_MPLS = (0x8847, 0x8848)
_TCP, _UDP, _GRE, _FRAGMENT, _AUTHENTICATION = 6, 17, 47, 44, 51
_IP_IN_IP = (4, 41)
_IPV6_OPTIONS = (0, 43, 60, 135)
_VXLAN_PORTS, _GENEVE_PORT = (4789, 8472), 6081  # Linux and flannel use 8472
TUNNEL_PORTS = (*_VXLAN_PORTS, _GENEVE_PORT)
_MORE_FRAGMENTS = 0x2000
_MOST_FRAGMENTED = 4096

_SHORT = struct.Struct("!H").unpack_from
_IPV4_HEAD = struct.Struct("!BxHHHxB2x8s").unpack_from
_IPV6_HEAD = struct.Struct("!4xHBx32s").unpack_from
_FRAGMENT_HEAD = struct.Struct("!BxHI").unpack_from
_TCP_HEAD = struct.Struct("!4sIIBB").unpack_from
_UDP_HEAD = struct.Struct("!2xHHH").unpack_from
_PKTAP_HEAD = struct.Struct("<I4xI").unpack_from


def endpoints(route: bytes) -> tuple[str, str]:
    """The sender and the receiver, written as flows write them."""
    half = (len(route) - 4) // 2
    addresses, ports = (route[:half], route[half:-4]), struct.unpack("!HH", route[-4:])
    sender, receiver = (
        f"{socket.inet_ntoa(address)}:{port}"
        if half == 4
        else f"[{socket.inet_ntop(socket.AF_INET6, address)}]:{port}"
        for address, port in zip(addresses, ports, strict=True)
    )
    return sender, receiver


def way_back(route: bytes) -> bytes:
    half = (len(route) - 4) // 2
    return route[half:-4] + route[:half] + route[-2:] + route[-4:-2]


def tap_of(interface: int, link: int, data: bytes) -> Hashable:
    """Where a packet was seen. A capture of `any` shows it again at each interface it crosses."""
    if link == LINUX_COOKED_2:
        return interface, data[4:11]
    if link == LINUX_COOKED:
        return interface, data[:4]
    return (interface, data[12:40]) if link in _MACOS_PKTAP else interface


class Dissector:
    def __init__(self) -> None:
        self.too_short = 0
        self.unknown_links: Counter[int] = Counter()
        # For each fragmented TCP segment: the header in its first part, and its whole length.
        self._fragmented: dict[tuple[bytes, int], tuple[bytes, int]] = {}

    def header(self, link: int, data: bytes, wire_bytes: int) -> Header | None:
        """`None` for a packet that is neither TCP nor UDP, or cannot be read."""
        try:
            if typed := _TYPED_LINKS.get(link):
                kind = _SHORT(data, typed[0])[0]
                if kind in (_IPV4, _IPV6):
                    return self._ip(data, typed[1], wire_bytes)
                return self._typed(kind, data, typed[1], wire_bytes)
            if link in _BARE_LINKS:
                return self._ip(data, _BARE_LINKS[link], wire_bytes)
            if link in _MACOS_PKTAP:
                size, inner = _PKTAP_HEAD(data)
                return self.header(inner, data[max(size, 1) :], wire_bytes - size)
            return self._rare_link(link, data, wire_bytes)
        except (struct.error, IndexError, RecursionError):
            self.too_short += 1
            return None

    def _rare_link(self, link: int, data: bytes, wire_bytes: int) -> Header | None:
        from mlprobe.importers.packets import rare_links  # scapy is slow to import

        if not rare_links.is_known(link):
            self.unknown_links[link] += 1
            return None
        at = rare_links.ip_offset(link, data)
        return None if at is None else self._ip(data, at, wire_bytes)

    def _typed(self, kind: int, data: bytes, at: int, end: int) -> Header | None:
        """What an EtherType announces. `end` is where the packet ended on the wire."""
        while kind in _VLAN_TAGS or kind == _BRIDGED:
            at += 14 if kind == _BRIDGED else 4
            kind = _SHORT(data, at - 2)[0]
        if kind in _MPLS:
            while not data[at + 2] & 1:
                at += 4
            return self._ip(data, at + 4, end)
        if kind == _PPPOE and data[at + 6 : at + 8] in (b"\0\x21", b"\0\x57"):
            return self._ip(data, at + 8, end)
        return self._ip(data, at, end) if kind in (_IPV4, _IPV6) else None

    def _ip(self, data: bytes, at: int, end: int) -> Header | None:
        # A length of 0 means that the packet was too long for the field, or left to the NIC.
        version = data[at] >> 4
        if version == 4:
            first, size, ident, fragment, protocol, addresses = _IPV4_HEAD(data, at)
            if size:
                end = at + size
            if first < 0x45:
                return None
            at += (first & 15) * 4
            fragment &= 0x3FFF
        elif version == 6:
            size, protocol, addresses = _IPV6_HEAD(data, at)
            at += 40
            if size:
                end = at + size
            ident = fragment = 0
            while protocol != _TCP and protocol != _UDP:
                if protocol in _IPV6_OPTIONS and not fragment & ~_MORE_FRAGMENTS:
                    protocol, at = data[at], at + 8 + data[at + 1] * 8
                elif protocol == _FRAGMENT:
                    protocol, place, ident = _FRAGMENT_HEAD(data, at)
                    fragment, at = place >> 3 | (place & 1) * _MORE_FRAGMENTS, at + 8
                else:
                    break
        else:
            return None
        if protocol == _AUTHENTICATION and not fragment:
            protocol, at = data[at], at + 8 + data[at + 1] * 4

        if protocol == _TCP:
            if fragment:
                data, end = self._join((addresses, ident), fragment, data[at : at + 14], end - at)
                if not (data and end):
                    return None
                at = 0
            ports, sequence, acknowledged, words, flags = _TCP_HEAD(data, at)
            size = end - at - (words >> 4) * 4
            if size < 0 or words < 0x50:
                return None
            return addresses + ports, size, sequence, acknowledged, flags
        if fragment & ~_MORE_FRAGMENTS:  # the first fragment's headers give the whole length
            return None
        if protocol == _UDP:
            port, size, checksum = _UDP_HEAD(data, at)
            if size >= 8:
                end = at + size
            if port in _VXLAN_PORTS and end - at > 30 and data[at + 8] & 8:
                return self._typed(_BRIDGED, data, at + 16, end)
            if port == _GENEVE_PORT and end - at > 30 and data[at + 8] < 0x40:
                return self._typed(_SHORT(data, at + 10)[0], data, at + 16 + data[at + 8] * 4, end)
            return addresses + data[at : at + 4], max(end - at - 8, 0), ident, checksum, DATAGRAM
        if protocol == _GRE:  # a checksum, a key and a sequence number are each optional
            size = 4 + 4 * (data[at] & 0xB0).bit_count()
            return self._typed(_SHORT(data, at + 2)[0], data, at + size, end)
        return self._ip(data, at, end) if protocol in _IP_IN_IP else None

    def _join(
        self, key: tuple[bytes, int], fragment: int, start: bytes, size: int
    ) -> tuple[bytes, int]:
        """The segment's header and length, as far as its fragments have shown them."""
        head, whole = self._fragmented.pop(key, (b"", 0))
        if fragment == _MORE_FRAGMENTS:
            head = start
        elif not fragment & _MORE_FRAGMENTS:
            whole = fragment * 8 + size
        if len(self._fragmented) >= _MOST_FRAGMENTED:
            self._fragmented.clear()
        if bool(head) != bool(whole):
            self._fragmented[key] = head, whole
        return head, whole
