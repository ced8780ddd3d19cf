"""Whether a loop's turns may depend on one another, as far as its own lines show."""

import ast
from collections.abc import Iterator

_VARIABLES = (ast.Name, ast.Attribute, ast.Subscript)
_COLLECTING = ("append", "extend", "insert", "add", "update", "print")


def is_recurrence(loop: ast.For) -> bool:
    body = [node for statement in loop.body for node in ast.walk(statement)]
    items = {ast.unparse(target) for target in _unpacked(loop.target)}
    # Turns that are given nothing of their own can differ only by what the earlier ones left.
    if not any(isinstance(node, ast.Name) and node.id in items for node in body):
        return True
    return any(map(_may_keep_state, body)) or _reads_the_last_turn(body, items)


def _may_keep_state(node: ast.AST) -> bool:
    """A call whose result is dropped, and that neither collects nor writes into a tensor."""
    if not isinstance(node, ast.Expr) or not isinstance(node.value, ast.Call):
        return False
    name = ast.unparse(node.value.func).rpartition(".")[2]
    return name not in _COLLECTING and not name.endswith("_")


def _reads_the_last_turn(body: list[ast.AST], assigned: set[str]) -> bool:
    """Adding up or joining the results does not count."""
    read: set[str] = set()
    steps = [n for n in body if isinstance(n, ast.For | ast.Assign | ast.AugAssign | ast.Expr)]
    for step in sorted(steps, key=lambda step: (step.lineno, step.col_offset)):
        if isinstance(step, ast.For):
            assigned = assigned | _written_by(step)
            continue
        names = _written_by(step)
        gathered = set(_gathered(step.value)) & names
        operands = (node for node in ast.walk(step.value) if isinstance(node, _VARIABLES))
        read |= set(map(ast.unparse, operands)) - gathered - assigned
        if names & read:
            return True
        if isinstance(step, ast.Assign):
            assigned = assigned | (names - gathered)
    return False


def _written_by(step: ast.For | ast.Assign | ast.AugAssign | ast.Expr) -> set[str]:
    if isinstance(step, ast.Expr):
        return set()
    targets = step.targets if isinstance(step, ast.Assign) else [step.target]
    return {ast.unparse(one) for target in targets for one in _unpacked(target)}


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
