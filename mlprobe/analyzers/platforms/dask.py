"""Dask. A worker's first thread moves data, and a pool of threads runs its tasks."""

from dataclasses import replace

from mlprobe.analyzers.platforms import general, rules
from mlprobe.analyzers.platforms.remedy import Remedy
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Effect, Role

PLATFORM = Platform(
    packages="dask distributed",
    frames=[
        rules.starts("distributed.deploy.local.__init__ distributed.client.wait_for_workers"),
        Rule("distributed.threadpoolexecutor._worker", tag=Tag.POOL_WORKER),
        Rule("distributed.utils.sync", kind=FrameKind.JOIN, role=Role.DRIVER),
        Rule("distributed.cli.dask_scheduler.main", role=Role.DRIVER),
        rules.serializes("distributed.protocol.*"),
    ],
    remedies=[
        Remedy(
            "send_once",
            "Send the large arguments once, with `client.scatter`, and give the tasks{at} the"
            " future that it returns.",
            Effect.NONE,
        ),
        replace(
            general.LARGER_TASKS,
            does="Use chunks or partitions ten times as large, so that there are fewer tasks.",
        ),
        replace(
            general.WAIT_FOR_ALL,
            does="Submit all of a round's tasks before waiting for any{at}, and then call"
            " `client.gather` or `dask.compute` once.",
        ),
    ],
)
