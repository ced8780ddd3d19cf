"""Which parts of a recording hold the job's own text, and how each is masked."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from mlprobe.errors import printable
from mlprobe.recording.header import Header
from mlprobe.recording.masking.commands import mask_command
from mlprobe.recording.masking.files import mask_file, mask_module
from mlprobe.recording.masking.labels import (
    mask_action,
    mask_input_name,
    mask_job_id,
    mask_message,
    mask_module_name,
    mask_operators,
    mask_place,
    mask_setting,
    mask_stage_name,
)
from mlprobe.recording.masking.shapes import mask_path, mask_value
from mlprobe.recording.masking.source import mask_source


def _mask_variables(variables: dict[str, str]) -> dict[str, str]:
    return {name: mask_value("", value) for name, value in dict(variables).items()}


# The other columns of text hold addresses, the kernel's words, and the names of functions.
_MASKS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "processes": {
        "command:list": mask_command,
        "executable:str": lambda path: mask_path(printable(path)),
        "variables:dict": _mask_variables,
    },
    "threads": {"name:str": mask_message},
    "sources": {"text:str": mask_source, "calls:list": lambda calls: [*map(mask_source, calls)]},
    "insides": {"module:str": mask_module_name},
    "still_weights": {"module:str": mask_module_name},
    "native_symbols": {"library:str": mask_file},
    "settings": {"value:str": mask_setting, "file:str": mask_file},
    "spark_executors": {"id:str": mask_message},
    "spark_stages": {
        "name:str": mask_stage_name,
        "action:str": mask_action,
        "place:str": mask_place,
    },
    "spark_plans": {"operators:list": mask_operators, "input_name:str": mask_input_name},
    "spark_settings": {"value:str": mask_setting},
    "sensors": {"reason:str": mask_message},
}


def mask_cells(table: str, cells: list[Any], layouts: Mapping[str, str]) -> list[Any]:
    """Mask a table's rows, which are laid end to end, in place."""
    if table == "frames":
        _mask_frames(cells, layouts[table].split())
    elif masks := _MASKS.get(table):
        columns = layouts[table].split()
        for index, column in enumerate(columns):
            if mask := masks.get(column):
                cells[index :: len(columns)] = map(mask, cells[index :: len(columns)])
    return cells


def _mask_frames(cells: list[Any], columns: list[str]) -> None:
    file_at, module_at = columns.index("file:str"), columns.index("module:str")
    for row in range(0, len(cells) - len(columns) + 1, len(columns)):
        if (file := mask_file(cells[row + file_at])) != cells[row + file_at]:
            cells[row + file_at] = file
            cells[row + module_at] = mask_module(cells[row + module_at], file)


def mask_header(header: Header) -> Header:
    return msgspec.structs.replace(
        header,
        command=mask_command(header.command),
        job_id=header.job_id and mask_job_id(header.job_id),
        reached_as=mask_message(header.reached_as),
    )
