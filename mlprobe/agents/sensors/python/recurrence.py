"""Whether a loop's turns depend on one another, as far as its own lines show."""

import ast
from collections.abc import Iterator

_VARIABLES = (ast.Name, ast.Attribute, ast.Subscript)


def is_recurrence(loop: ast.For) -> bool:
    """A turn reads what the last one assigned. Adding up or joining the results does not count."""
    read: set[str] = set()
    assigned = {ast.unparse(target) for target in _unpacked(loop.target)}
    inside = (node for statement in loop.body for node in ast.walk(statement))
    steps = [n for n in inside if isinstance(n, ast.For | ast.Assign | ast.AugAssign | ast.Expr)]
    for node in sorted(steps, key=lambda step: (step.lineno, step.col_offset)):
        if isinstance(node, ast.For):
            assigned |= {ast.unparse(target) for target in _unpacked(node.target)}
            continue
        targets = node.targets if isinstance(node, ast.Assign) else []
        names = {ast.unparse(one) for target in targets for one in _unpacked(target)}
        gathered = set(_gathered(node.value)) & names
        operands = (one for one in ast.walk(node.value) if isinstance(one, _VARIABLES))
        read |= set(map(ast.unparse, operands)) - gathered - assigned
        if names & read:
            return True
        assigned |= names - gathered
    return False


def _unpacked(target: ast.expr) -> Iterator[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            yield from _unpacked(part)
    else:
        yield target


def _gathered(value: ast.expr) -> Iterator[str]:
    """The `total` of `total + term` and of `cat([total, part])`, if that is its only use."""
    match value:
        case ast.BinOp(left, ast.Add(), right):
            parts = [left, right]
        case ast.Call(args=[ast.List(parts) | ast.Tuple(parts), *_]):
            pass
        case _:
            return
    uses = [ast.unparse(node) for node in ast.walk(value) if isinstance(node, _VARIABLES)]
    yield from (name for name in map(ast.unparse, parts) if uses.count(name) == 1)
