"""The lab's switches and cables."""

import subprocess
import threading

from mlprobe.errors import MlprobeError
from mlprobe.lab import delay
from mlprobe.lab.launch import program
from mlprobe.lab.plan import Plan, interface

# The bucket holds a millisecond of traffic, so that a pause earns no burst above the link's speed.
_BURST_S = 0.001
_SMALLEST_BURST_BYTES = 3200
_QUEUE_S = 0.1
_SMALLEST_QUEUE_BYTES = 1 << 20


def batch(tool: str, commands: list[str]) -> None:
    done = subprocess.run(
        [program(tool), "-batch", "-"], input="\n".join(commands), capture_output=True, text=True
    )
    if done.returncode:
        raise MlprobeError(f"the lab could not build its network: {done.stderr.strip()}")


def wire(plan: Plan, pids: list[int]) -> None:
    """Join each node to each network's switch by a cable that is shaped in both directions.

    A queue can only be put where packets leave, so each cable has a joint in the middle. The node
    itself has no queue from which it could read its speed.
    """
    links, queues = [], []
    delayed = []
    for network, speeds in enumerate(plan.bits_per_s):
        links.append(f"link add switch{network} up type bridge")
        for rank, (pid, speed) in enumerate(zip(pids, speeds, strict=True)):
            cable, plug = f"{network}-{rank}", f"name {interface(network)} netns {pid}"
            if plan.delay_s or plan.loss:
                # A loss must strike one segment, and not the dozens that offloads pass as one.
                near, far = (
                    delay.open_tap(f"{end}{cable}", not plan.loss) for end in ("near", "plug")
                )
                delayed.append((near, far))
                links += [
                    f"link set {end}{cable} txqueuelen {delay.QUEUE_PACKETS}"
                    for end in ("near", "plug")
                ]
                links.append(f"link set plug{cable} {plug}")
            else:
                links.append(f"link add near{cable} type veth peer {plug}")
            links += [
                f"link add joint{cable} up type bridge",
                f"link add uplink{cable} type veth peer name downlink{cable}",
                f"link set near{cable} master joint{cable} up",
                f"link set uplink{cable} master joint{cable} up",
                f"link set downlink{cable} master switch{network} up",
            ]
            if speed:
                queues += [
                    f"qdisc add dev {end}link{cable} {_shape(speed)}" for end in ("up", "down")
                ]
    batch("ip", links)
    batch("tc", queues)
    if delayed:
        threading.Thread(
            target=delay.relay, args=(delayed, plan.delay_s, plan.loss), daemon=True
        ).start()


def _shape(bits_per_s: int) -> str:
    burst = max(int(bits_per_s / 8 * _BURST_S), _SMALLEST_BURST_BYTES)
    limit = min(max(int(bits_per_s / 8 * _QUEUE_S), _SMALLEST_QUEUE_BYTES), 1 << 30)
    return f"root tbf rate {bits_per_s}bit burst {burst} limit {limit}"
