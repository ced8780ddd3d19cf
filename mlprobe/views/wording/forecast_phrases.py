"""The words and colours that the terminal and the page share for `mlprobe predict`."""

from typing import Any

from mlprobe.units import duration, percent, plural
from mlprobe.views.palette import ACTIVITY_COLOURS as _ACTIVITY

PART_COLOURS = {
    "start_up": _ACTIVITY["idle"],
    "compute": _ACTIVITY["compute"],
    "serialization": _ACTIVITY["serialization"],
    "exchange": _ACTIVITY["parameter_exchange"],
    "input": _ACTIVITY["input"],
    "other": _ACTIVITY["checkpoint"],
    "serial": _ACTIVITY["idle"],
    "parallel": _ACTIVITY["compute"],
    "tree": _ACTIVITY["parameter_exchange"],
    "per_worker": _ACTIVITY["shuffle"],
}
_MODELS = {"ernest": "Ernest's model", "parts": "Fitted part by part"}
_VISIBLE = 0.02
LIMIT = "stops paying"


def rows(answer: dict[str, Any]) -> list[dict[str, Any]]:
    """The sizes that were asked for, and the one at which scaling stops paying."""
    wanted = {answer["scaling"]["workers"], *(row["workers"] for row in answer["predictions"])}
    return [row for row in answer["curve"] if row["workers"] in wanted]


def visible_parts(answer: dict[str, Any]) -> list[str]:
    shown = rows(answer)
    return [
        part
        for part in shown[0]["parts_s"]
        if any(row["parts_s"][part] >= _VISIBLE * row["wall_s"] for row in shown)
    ]


def has_baseline(answer: dict[str, Any]) -> bool:
    """Whether Ernest's figures are there, and are other than the predictions themselves."""
    return answer["model"] != "ernest" and answer["predictions"][0]["ernest_s"] is not None


def method(answer: dict[str, Any]) -> str:
    return _MODELS[answer["model"]]


def facts(answer: dict[str, Any]) -> list[str]:
    limit, check = answer["scaling"], answer["cross_validation"]
    lines = [
        f"Cross-validated error: {percent(check['median_error'])} typically and"
        f" {percent(check['worst_error'])} at worst, over {plural(len(check['runs']), 'size')}."
    ]
    if limit["workers"] and limit["high"] != limit["low"]:
        upper = f"to {limit['high']:,} workers" if limit["high"] else "workers up"
        lines.append(f"The runs allow a limit anywhere from {limit['low']:,} {upper}.")
    return lines


def span(row: dict[str, Any]) -> str:
    low, high = duration(row["low_s"]), duration(row["high_s"])
    return f"{low.removesuffix(' ' + high.split()[-1])} to {high}"


def remark(row: dict[str, Any], search: dict[str, Any]) -> str:
    return "measured" if row["measured"] else "try next" if row == search["next"] else ""


def has_limits(search: dict[str, Any]) -> bool:
    return bool(search["deadline_s"] or search["budget"])


def leading(search: dict[str, Any], most: int) -> list[tuple[int, dict[str, Any]]]:
    """The best configurations with their places, and the one to try next wherever it stands."""
    ranked = enumerate(search["ranking"], 1)
    return [(place, row) for place, row in ranked if place <= most or row == search["next"]]


def unused(row: dict[str, Any]) -> str:
    if (share := row["unused_share"]) is None:
        return "not known"
    return f"{percent(min(share, 0.99) if row['used'] else share)} unused"
