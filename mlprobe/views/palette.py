"""One colour and one name for each activity and resource, in every view.

The hues are Okabe and Ito's, which stay apart for colour-blind readers.
"""

ACTIVITY_COLOURS = {
    "compute": "#0072B2",
    "serialization": "#E69F00",
    "shuffle": "#CC79A7",
    "parameter_exchange": "#009E73",
    "input": "#56B4E9",
    "checkpoint": "#D55E00",
    "gc": "#D9CB2E",
    "idle": "#B4B9C0",
    "unknown": "#6E747D",
}
# For terminals without colour.
ACTIVITY_LETTERS = dict(zip(ACTIVITY_COLOURS, "cshxikg.?", strict=True))
# Resources take their own, quieter range, so that the two axes are not mistaken for each other.
RESOURCE_COLOURS = {
    "cpu": "#5B5FC7",
    "cpu_queue": "#A5A8F0",
    "network": "#C2413B",
    "peer": "#E8A598",
    "disk": "#8C6D31",
    "gpu": "#5C9E2F",
    "idle": "#B4B9C0",
    "unknown": "#6E747D",
}
# A cause keeps the colour of the resource or activity of its name.
CAUSE_COLOURS = {
    **{key: RESOURCE_COLOURS[key] for key in ("cpu", "network", "disk", "gpu", "idle", "unknown")},
    "straggler": RESOURCE_COLOURS["peer"],
    "input": ACTIVITY_COLOURS["input"],
}
# Those parts of a trace that have a cause of their own keep its colour.
TRACE_COLOURS = {
    "kernels": CAUSE_COLOURS["gpu"],
    "operators": CAUSE_COLOURS["cpu"],
    "python": RESOURCE_COLOURS["cpu_queue"],
    "launches": RESOURCE_COLOURS["cpu_queue"],
    "sync": "#AA4499",
    "copies": "#E69F00",
    "input": CAUSE_COLOURS["input"],
    "transfer": CAUSE_COLOURS["network"],
    "wait": CAUSE_COLOURS["straggler"],
    "collectives": "#882255",
    "sleep": CAUSE_COLOURS["idle"],
    "unseen": CAUSE_COLOURS["unknown"],
}
# In the order of a step. Those that are also activities keep that activity's colour.
SECTION_COLOURS = {
    "data": ACTIVITY_COLOURS["input"],
    "forward": "#1B7F79",
    "backward": "#3D55A4",
    "optimizer": "#AA4499",
    "evaluation": "#DDCC77",
    "checkpoint": ACTIVITY_COLOURS["checkpoint"],
    "compilation": "#CC6677",
    "logging": "#999933",
    "other": "#B4B9C0",
    "unknown": ACTIVITY_COLOURS["unknown"],
}
AXIS_COLOURS = {
    "cause": CAUSE_COLOURS,
    "activity": ACTIVITY_COLOURS,
    "section": SECTION_COLOURS,
    "resource": RESOURCE_COLOURS,
}
PROCESS_COLOURS = [*ACTIVITY_COLOURS.values()][:6]
DIRECTION_COLOURS = {"sent": RESOURCE_COLOURS["network"], "received": RESOURCE_COLOURS["peer"]}
_NAMES = {
    "cpu": "CPU",
    "cpu_queue": "CPU queue",
    "gpu": "GPU",
    "operators": "operators on the CPU",
    "python": "Python between operators",
    "launches": "Python between launches",
    "sync": "after a synchronisation",
    "wait": "wait for the last rank",
    "collectives": "transfer or wait",
    "unseen": "outside PyTorch",
    "gc": "garbage collection",
    "parameter_exchange": "parameter exchange",
}
AXIS_MEANINGS = {
    "cause": "what the time depended on, with each wait followed to its end",
    "activity": "what the workers' code was doing",
    "section": "where in the training loop they were",
    "resource": "what they were using, or waiting for",
}
MEANINGS = {
    "parameter_exchange": "allreduce, push and pull, or any other exchange within the job.",
    "serialization": "turning objects into bytes and back, as with pickle or JSON.",
    "cpu_queue": "ready to run, but no core is free or the CPU limit is reached.",
    "peer": "waiting for another process, with no bytes on the way.",
}


def name_of(key: str) -> str:
    return _NAMES.get(key, key)
