"""The two axes of the ledger. Their names are part of summary.json."""

ACTIVITIES = (
    "compute",
    "serialization",
    "shuffle",
    "parameter_exchange",
    "input",
    "checkpoint",
    "gc",
    "idle",
    "unknown",
)
RESOURCES = ("cpu", "cpu_queue", "network", "peer", "disk", "gpu", "idle", "unknown")
EXCHANGES = ("parameter_exchange", "shuffle")
