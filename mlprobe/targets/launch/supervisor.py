"""Run one node's part of a job, in step with the launchers on the other nodes."""

import select
import socket
from collections.abc import Callable
from typing import Any

from mlprobe.errors import MlprobeError
from mlprobe.targets.launch.children import Child, Children
from mlprobe.targets.launch.program import Program
from mlprobe.targets.launch.rendezvous import Channel

POLL_S = 0.1


def supervise(
    programs: list[Program], rank: int, peers: dict[int, Channel], on_step: Callable[[int], None]
) -> dict[str, Any] | None:
    """Return when every node has finished: with the result on rank 0, and None elsewhere."""
    ours, theirs = socket.socketpair()
    with ours, theirs, Children() as children:
        try:
            for program in programs:
                children.append(Child(program, theirs))
            if rank == 0:
                return _lead(children, Channel(ours), peers, on_step)
            _follow(children, Channel(ours), peers[0], rank)
            return None
        except MlprobeError as error:
            for peer in peers.values():
                peer.send(failed=str(error))
            raise


def _lead(
    children: Children, events: Channel, peers: dict[int, Channel], on_step: Callable[[int], None]
) -> dict[str, Any]:
    running, result = set(peers), None
    while True:
        finished = children.finished()  # asked first, so that their last events are read below
        for message in _receive(children, events, peers, 0 if finished and not running else POLL_S):
            if "step" in message:
                on_step(message["step"])
            result = message.get("result", result)
            running.discard(message.get("finished", 0))
        if finished and not running:
            if result is None:
                raise MlprobeError("the trainer ended without a result.")
            for peer in peers.values():
                peer.send(stop=True)
            return result


def _follow(children: Children, events: Channel, leader: Channel, rank: int) -> None:
    reported = False
    while True:
        finished = children.finished()
        for message in _receive(children, events, {0: leader}, POLL_S):
            if "stop" in message:
                return
            leader.send(**message)
        if finished and not reported:
            leader.send(finished=rank)
            reported = True


def _receive(
    children: Children, events: Channel, peers: dict[int, Channel], timeout_s: float
) -> list[dict[str, Any]]:
    """The messages that have arrived. Raises if anything has failed, here or on another node."""
    channels = [events, *peers.values()]
    lost = [each for each in select.select(channels, [], [], timeout_s)[0] if not each.fill()]
    messages = [message for channel in channels for message in channel.inbox]
    for channel in channels:
        channel.inbox.clear()
    if any("stop" in message for message in messages):
        return messages
    for message in messages:
        if "failed" in message:
            raise MlprobeError(message["failed"])
    for rank, peer in peers.items():
        if peer in lost:
            raise MlprobeError(f"lost the launcher of rank {rank}, so the job was ended.")
    if culprit := children.culprit():
        raise MlprobeError(culprit.obituary())
    return messages
