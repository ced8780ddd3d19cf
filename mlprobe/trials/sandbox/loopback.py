"""The sandbox's only network: a loopback that answers to the machine's name and addresses."""

import fcntl
import socket
import struct
from pathlib import Path

_SIOCSIFFLAGS, _SIOCSIFADDR, _SIOCSIFNETMASK = 0x8914, 0x8916, 0x891C
_IFF_UP = 1


def bring_up(addresses: list[str]) -> None:
    """Call inside the copy of the files. torchrun and Spark find themselves by the host's name."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        for number, address in enumerate(addresses):
            for request, value in ((_SIOCSIFADDR, address), (_SIOCSIFNETMASK, "255.255.255.255")):
                fields = (f"lo:{number}".encode(), socket.AF_INET, socket.inet_aton(value))
                fcntl.ioctl(control, request, struct.pack("16sH2x4s16x", *fields))
    hosts = Path("/etc/hosts")
    known = hosts.read_bytes() if hosts.exists() else b"127.0.0.1 localhost\n"
    hosts.unlink(missing_ok=True)  # an ordinary user cannot write to root's file
    # Java also asks for the name of each address, and would wait for a name server.
    own = (f"\n{address} {socket.gethostname()}" for address in ("127.0.0.1", *addresses))
    # PyTorch's store asks for the names of its clients, whose addresses it has in IPv6's form.
    mapped = (f"\n::ffff:{address} mapped-loopback" for address in ("127.0.0.1", *addresses))
    hosts.write_bytes(known + "".join([*own, *mapped]).encode() + b"\n")


def failures() -> tuple[bool, bool]:
    """Whether anything here found no route or name server, and whether it found no listener."""
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counts = {
        f"{names[0]}{name}": value
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names, values, strict=True)
    }
    no_route = counts["Ip:OutNoRoutes"] != "0" or counts["Udp:NoPorts"] != "0"
    return no_route, counts["Tcp:AttemptFails"] != "0"
