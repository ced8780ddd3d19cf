"""How the launchers of a job find each other: all connect to rank 0, and stay connected."""

import contextlib
import ipaddress
import json
import os
import select
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from mlprobe.errors import MlprobeError, say
from mlprobe.targets.launch.cluster import LOOPBACK, Cluster, Node
from mlprobe.targets.work import Work

# Long enough to start each host by hand, or for one of them to install MXNet first.
PATIENCE_S = 300
QUIET_S = 15  # after this long, a launcher says what it is waiting for
MAX_LINE_BYTES = 1 << 20
# A host that vanishes is noticed after a minute. A saturated link still answers in that time.
KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


@dataclass(frozen=True)
class World:
    """This node's place in the job, from the variables that distributed launchers set."""

    rank: int = 0
    size: int = 1
    host: str = LOOPBACK
    port: int = 0

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "World":
        def text(name: str) -> str:
            if not environment.get(name):
                raise MlprobeError(f"WORLD_SIZE is set, but {name} is not. Set it on every node.")
            return environment[name]

        def number(name: str, low: int, high: int) -> int:
            with contextlib.suppress(ValueError):
                if low <= (value := int(text(name))) <= high:
                    return value
            raise MlprobeError(f"{name} must be from {low} to {high}, not {text(name)!r}.")

        if not environment.get("WORLD_SIZE") or (size := number("WORLD_SIZE", 1, 1024)) == 1:
            return cls()
        rank = number("RANK", 0, size - 1)
        return cls(rank, size, text("MASTER_ADDR"), number("MASTER_PORT", 1, 65535))


class Channel:
    """Lines of JSON over a socket."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._partial = b""
        self.inbox: list[dict[str, Any]] = []
        if connection.family == socket.AF_INET:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in KEEPALIVE.items():
                if hasattr(socket, option):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, **message: Any) -> None:
        with contextlib.suppress(OSError):  # the next `fill` reports a lost peer
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def fill(self) -> bool:
        """Read once into `inbox`. False if the peer is gone, or is not one of ours."""
        try:
            data = self.socket.recv(65536)
            *lines, self._partial = (self._partial + data).split(b"\n")
            messages = [json.loads(line) for line in lines]
        except (OSError, ValueError, RecursionError):
            return False
        self.inbox += [message for message in messages if isinstance(message, dict)]
        return bool(data) and len(self._partial) < MAX_LINE_BYTES


def meet(world: World, work: Work) -> tuple[Cluster, dict[int, Channel]]:
    """The cluster, and this launcher's peers by rank: all others on rank 0, else only rank 0."""
    if world.size == 1:
        return Cluster([Node.here(LOOPBACK, work.workers)], 0, work.workers), {}
    try:
        master = socket.gethostbyname(world.host)
    except (OSError, UnicodeError):
        raise MlprobeError(f"MASTER_ADDR {world.host!r} has no IPv4 address.") from None
    notice = f"rank {world.rank} is waiting for all {world.size} nodes at {master}:{world.port}."
    reminder = threading.Timer(QUIET_S, say, [notice])
    reminder.start()
    try:
        nodes, peers = (_join if world.rank else _gather)(world, work, master)
    finally:
        reminder.cancel()
        reminder.join()  # the launcher is about to fork
    return Cluster(nodes, world.rank, work.workers), peers


def _terms(world: World, work: Work) -> dict[str, Any]:
    """What all nodes must agree on. Each may keep the data in a folder of its own."""
    return {**asdict(work), "files": len(work.files), "WORLD_SIZE": world.size}


def _gather(world: World, work: Work, master: str) -> tuple[list[Node], dict[int, Channel]]:
    # Debian resolves a host's own name to 127.0.1.1, where no other host could reach it.
    own_name = world.host not in (master, "localhost") and ipaddress.ip_address(master).is_loopback
    try:
        listener = socket.create_server(("" if own_name else master, world.port))
    except OSError as error:
        raise MlprobeError(
            f"rank 0 cannot listen on MASTER_ADDR:MASTER_PORT ({master}:{world.port}): "
            f"{os.strerror(error.errno or 0)}."
        ) from None
    callers: list[Channel] = []
    peers: dict[int, Channel] = {}
    nodes: dict[int, Node] = {}
    deadline = time.monotonic() + PATIENCE_S
    try:
        while len(peers) < world.size - 1:
            if (left := deadline - time.monotonic()) <= 0:
                absent = ", ".join(str(rank) for rank in range(1, world.size) if rank not in peers)
                raise MlprobeError(f"rank {absent} did not join within {PATIENCE_S} s.")
            watched: list[Channel | socket.socket] = [listener, *callers]
            ready = select.select(watched, [], [], left)[0]
            for caller in [caller for caller in callers if caller in ready]:
                alive = caller.fill()
                if alive and not caller.inbox:
                    continue
                callers.remove(caller)
                hello = caller.inbox.pop(0) if alive else {}
                if hello.keys() != {"rank", "node", "terms"}:
                    caller.socket.close()
                    continue
                if objection := _objection(hello, _terms(world, work), peers):
                    callers.append(caller)
                    raise MlprobeError(objection)
                peers[hello["rank"]], nodes[hello["rank"]] = caller, Node(**hello["node"])
            if listener in ready:
                callers.append(Channel(listener.accept()[0]))
    except MlprobeError as error:
        for channel in *callers, *peers.values():
            channel.send(failed=str(error))
        raise
    finally:
        listener.close()
    reached_at = [peer.socket.getsockname()[0] for peer in peers.values()]
    address = min(reached_at, key=lambda each: ipaddress.ip_address(each).is_loopback)
    nodes[0] = Node.here(address, work.workers)
    ordered = [nodes[rank] for rank in range(world.size)]
    for peer in peers.values():
        peer.send(nodes=[asdict(node) for node in ordered])
    return ordered, peers


def _objection(hello: dict[str, Any], terms: dict[str, Any], peers: dict[int, Channel]) -> str:
    for name, value in terms.items():
        if (theirs := hello["terms"].get(name)) != value:
            return (
                f"rank {hello['rank']} has {name} {theirs}, but rank 0 has {value}. "
                "Run the same command on every node."
            )
    return f"two nodes have RANK={hello['rank']}." if hello["rank"] in peers else ""


def _join(world: World, work: Work, master: str) -> tuple[list[Node], dict[int, Channel]]:
    where = f"rank 0 at {master}:{world.port}"
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            connection = socket.create_connection((master, world.port), timeout=5)
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise MlprobeError(f"cannot reach {where}: {error.strerror or error}.") from None
            time.sleep(0.1)
    connection.settimeout(PATIENCE_S + 5)
    leader = Channel(connection)
    node = Node.here(connection.getsockname()[0], work.workers)
    leader.send(rank=world.rank, node=asdict(node), terms=_terms(world, work))
    while not leader.inbox and leader.fill():
        pass
    reply = leader.inbox.pop(0) if leader.inbox else {}
    if "nodes" not in reply:
        raise MlprobeError(reply.get("failed", f"{where} left, or is not `mlprobe train`."))
    return [Node(**fields) for fields in reply["nodes"]], {0: leader}
