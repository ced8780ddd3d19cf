"""Which collective an event is part of, as far as its name and arguments say."""

import math
import re
from typing import Any, NamedTuple

_OPERATIONS = {
    name.replace("_", ""): name
    for name in (
        *("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "barrier"),
        *("send_recv", "send", "recv", "reduce", "gather", "scatter"),
    )
}
# A mixture of experts sends tokens to their experts and back.
_OPERATIONS |= dict.fromkeys(("all2all", "dispatch", "combine"), "all_to_all")
_OPERATIONS |= dict.fromkeys(("memcpyptop", "memcpypeer"), "peer_copy")
# A kernel has PyTorch's name for the type, and an operator has C++'s.
_ELEMENT_BYTES = {
    name: size
    for size, names in {
        1: "byte char bool unsignedchar signedchar float8_e4m3fn float8_e5m2",
        2: "half bfloat16 short shortint",
        4: "float int",
        8: "double long longint",
    }.items()
    for name in names.split()
}


class Collective(NamedTuple):
    operation: str
    bytes: int | None = None
    group: str | None = None  # the same on all of its ranks, and on no others
    group_size: int | None = None
    element_bytes: int | None = None


def collective_of(name: str, args: dict[str, Any]) -> Collective:
    own_name = name.replace("(anonymous namespace)", "").partition("(")[0]
    spelled = str(args.get("Collective name") or own_name).lower().replace("_", "").replace(" ", "")
    operation = next((name for key, name in _OPERATIONS.items() if key in spelled), "collective")
    group = " ".join(
        str(args[key]) for key in ("Process Group Name", "Process Group Ranks") if key in args
    )
    members = args.get("Group size")
    size_bytes, element_bytes = _sizes(args)
    group_size = members if isinstance(members, int) else None
    return Collective(operation, size_bytes, group or None, group_size, element_bytes)


def _sizes(args: dict[str, Any]) -> tuple[int | None, int | None]:
    """The larger of what goes in and what comes out, or else the first input; and one element."""
    match args:
        case {"In msg nelems": int(sent), "dtype": str(element)}:
            received = args.get("Out msg nelems")
            count = max(sent, received) if isinstance(received, int) else sent
        case {"Input Dims": [list(dims), *_], "Input type": [str(element), *_]} if all(
            isinstance(length, int) for length in dims
        ):
            count = math.prod(dims)
        case {"bytes": int(count)}:  # a copy
            element = "byte"
        case _:
            return None, None
    each = _ELEMENT_BYTES.get(re.sub(r"c10::| ", "", element.lower()))
    return (count * each, each) if each and 0 <= count < 2**53 else (None, None)
