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
}
PROCESS_COLOURS = [*ACTIVITY_COLOURS.values()][:6]
DIRECTION_COLOURS = {"sent": RESOURCE_COLOURS["network"], "received": RESOURCE_COLOURS["peer"]}
_NAMES = {
    "cpu": "CPU",
    "cpu_queue": "CPU queue",
    "gpu": "GPU",
    "gc": "GC",
    "parameter_exchange": "parameter exchange",
}


def name_of(key: str) -> str:
    return _NAMES.get(key, key)
