"""One emulated node: it takes its name and addresses, then runs the command under an agent."""

import contextlib
import ipaddress
import os
import socket
import sys
from pathlib import Path

from mlprobe.agents.launch import relay, wrapper
from mlprobe.agents.launch.job import Job
from mlprobe.errors import MlprobeError
from mlprobe.lab.network import batch
from mlprobe.lab.plan import MASTER_PORT, Plan, address, address6, host_name, interface


def main() -> None:
    rank = int(sys.argv[1])
    plan = Plan.from_json(sys.stdin.read())  # it arrives once the cable is plugged in
    socket.sethostname(host_name(rank))
    batch("ip", ["link set lo up"])
    for network in range(len(plan.bits_per_s)):
        name = interface(network)
        batch("ip", [f"addr add {address(rank, network)}/24 dev {name}", f"link set {name} up"])
        with contextlib.suppress(MlprobeError):  # IPv6 may be turned off
            batch("ip", [f"addr add {address6(rank, network)}/64 dev {name} nodad"])
        # Linux's usual congestion control, so that figures do not depend on the host's choice.
        with contextlib.suppress(MlprobeError):  # a kernel may be built without it
            subnet = ipaddress.ip_interface(f"{address(rank, network)}/24").network
            batch("ip", [f"route change {subnet} dev {name} congctl cubic"])
    variables = {
        "RANK": rank,
        "NODE_RANK": rank,
        "LOCAL_RANK": 0,
        "WORLD_SIZE": plan.nodes,
        "LOCAL_WORLD_SIZE": 1,
        "MASTER_ADDR": address(0),
        "MASTER_PORT": MASTER_PORT,
        "GLOO_SOCKET_IFNAME": interface(0),
        "NCCL_SOCKET_IFNAME": interface(0),
        "HOSTNAME": host_name(rank),
    }
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    job = Job(plan.command, cgroup=sys.argv[2])
    job.environment |= {name: str(value) for name, value in variables.items()}
    # The lab ends every process once its nodes have, so an agent could not finish alone.
    settings = plan.settings | {"hurries": False}
    outcome = wrapper.run_job(job, Path(plan.folder), plan.job_id, settings)
    relay.exit_like(outcome.exit_code)


if __name__ == "__main__":
    main()
