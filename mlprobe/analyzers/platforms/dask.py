"""Dask. A worker's first thread moves data, and a pool of threads runs its tasks."""

from mlprobe.analyzers.platforms import rules
from mlprobe.analyzers.platforms.rules import FrameKind, Platform, Rule, Tag
from mlprobe.analyzers.vocabulary import Role

PLATFORM = Platform(
    packages="dask distributed",
    frames=[
        rules.starts("distributed.deploy.local.__init__ distributed.client.wait_for_workers"),
        Rule("distributed.threadpoolexecutor._worker", tag=Tag.POOL_WORKER),
        Rule("distributed.utils.sync", kind=FrameKind.JOIN, role=Role.DRIVER),
        Rule("distributed.cli.dask_scheduler.main", role=Role.DRIVER),
        rules.serializes("distributed.protocol.*"),
    ],
    fixes={
        "serialize_less": "Send large arguments once, with `client.scatter`, and pass the future.",
        "larger_rounds": "Use chunks or partitions ten times as large, so that there are fewer"
        " tasks.",
        "wait_for_all": "Submit all of a round's tasks before waiting for any{at}, and then call"
        " `client.gather` or `dask.compute` once.",
    },
)
