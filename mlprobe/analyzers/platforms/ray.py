"""Ray: tasks, actors and Ray Train."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules
from mlprobe.analyzers.platforms.remedy import Remedy
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Effect, Role

_WORKER = "ray._private.worker"

PLATFORM = Platform(
    packages="ray",
    frames=[
        rules.starts(f"{_WORKER}.init {_WORKER}.connect"),
        Rule(f"{_WORKER}.main_loop", kind=FrameKind.QUEUE, tag=Tag.POOL_WORKER),
        Rule(f"{_WORKER}.get_objects {_WORKER}.wait", kind=FrameKind.JOIN, role=Role.DRIVER),
        rules.serializes(f"ray.*.serialization.* {_WORKER}.put_object"),
        rules.collective("ray.train.*.report ray.util.collective.*"),
        rules.reads("ray.data.iterator.*"),
    ],
    transport_threads="worker.io client.poll* server.poll* nexting_thread",
    command_roles={
        r"^\S*/raylet( |$)": Role.LAUNCHER,
        r"^\S*/gcs_server( |$)|/ray/(dashboard|autoscaler|_private/log_monitor)": Role.OTHER,
    },
    remedies=[
        Remedy(
            "send_once",
            "Put the large arguments in the object store once, with `ray.put`, and give the"
            " tasks{at} the reference that it returns.",
            Effect.NONE,
        ),
        replace(
            general.WAIT_FOR_ALL,
            does="Make all of a round's `.remote` calls first, and then call `ray.get` once on the"
            " list{at}.",
        ),
    ],
)
