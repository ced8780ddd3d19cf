"""Wording on modules and operators that the terminal and the report share."""

from mlprobe.analyzers.summary import Arithmetic, ModuleRow, OperatorRow
from mlprobe.units import percent, rate


def tensor(shape: list[int] | None, dtype: str | None) -> str:
    if shape is None:
        return ""
    return f"{'×'.join(map(str, shape)) or 'scalar'} {dtype or ''}".strip()


def module_name(row: ModuleRow | OperatorRow) -> str:
    """The outermost module has no name of its own."""
    name = row.name if isinstance(row, ModuleRow) else row.module
    return name or row.model or ""


def operands(row: OperatorRow) -> str:
    shapes = [
        "×".join(map(str, shape)) or "scalar" for shape in row.shapes or () if shape is not None
    ]
    dtypes = dict.fromkeys(filter(None, row.dtypes or ()))
    return " ".join(filter(None, [", ".join(shapes), "/".join(dtypes)]))


def arithmetic(figures: Arithmetic) -> str:
    sentence = f"Matrix multiplications and convolutions take {percent(figures.share)} of training"
    if figures.flops_per_s:
        sentence += f", at about {rate(figures.flops_per_s / 1e9)} GFLOP/s in each worker"
    return f"{sentence}. The other {percent(1 - round(figures.share, 2))} is anything else."
