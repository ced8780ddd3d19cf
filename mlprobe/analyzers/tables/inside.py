"""The costs by module and by operator, how much of them is arithmetic, and the job's settings."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from mlprobe.analyzers.costs.arithmetic import flops, is_arithmetic
from mlprobe.analyzers.costs.table import Cost, Costs
from mlprobe.analyzers.merge.run import Run
from mlprobe.analyzers.reduce.inside import Inside
from mlprobe.analyzers.reduce.stacks import Stack
from mlprobe.analyzers.summary import Arithmetic, ModuleRow, OperatorRow, SettingRow, Summary
from mlprobe.analyzers.vocabulary import MODEL, TEAM, Resource, Section

_MOST_ROWS = 2000
# A rate is given only if shapes were read for this part of the arithmetic's time.
_MOSTLY_COUNTED = 0.5


@dataclass
class ModuleBranch:
    """A module with all that it holds. Its shares include theirs."""

    name: str
    kind: str = ""
    forward_share: float = 0.0
    backward_share: float = 0.0
    row: ModuleRow | None = None
    operators: Counter[str] = field(default_factory=Counter)
    children: dict[str, "ModuleBranch"] = field(default_factory=dict)

    @property
    def share(self) -> float:
        return self.forward_share + self.backward_share


def _insides(costs: Costs) -> Counter[tuple[Inside, Section]]:
    def key(cost: Cost) -> tuple[Inside, Section] | None:
        stack = cost.own.stack
        return (stack.inside, stack.section) if stack.inside else None

    return costs.by(key)


def module_rows(costs: Costs) -> list[ModuleRow] | None:
    """`None` where no module was read."""
    by_module: defaultdict[tuple[str, str], Counter[Inside]] = defaultdict(Counter)
    for (inside, _), share in _insides(costs).items():
        if inside.model and inside.module is not None:
            by_module[inside.model, inside.module].update({inside: share})
    rows = []
    for (model, name), shares in by_module.items():
        inputs: Counter[tuple[tuple[int, ...], str | None]] = Counter()
        for inside, share in shares.items():
            if inside.input_shape is not None:
                inputs.update({(inside.input_shape, inside.input_dtype): share})
        shape, dtype = max(inputs, key=inputs.__getitem__, default=(None, None))
        backward = sum(share for inside, share in shares.items() if inside.backward)
        rows.append(
            ModuleRow(
                name=name,
                kind=next(iter(shares)).module_class or "",
                model=model,
                forward_share=round(shares.total() - backward, 4),
                backward_share=round(backward, 4),
                shape=None if shape is None else list(shape),
                dtype=dtype,
            )
        )
    return sorted(rows, key=lambda row: -row.share)[:_MOST_ROWS] or None


def operator_rows(costs: Costs) -> list[OperatorRow] | None:
    """`None` where no operator was read."""
    grouped: defaultdict[tuple[str, Section, str | None, str | None], Counter[Inside]]
    grouped = defaultdict(Counter)
    for (inside, section), share in _insides(costs).items():
        if inside.operator:
            grouped[inside.operator, section, inside.model, inside.module].update({inside: share})
    rows = []
    for (name, section, model, module), shares in grouped.items():
        usual = max(shares, key=lambda inside: (bool(inside.shapes), shares[inside]))
        native = max(shares, key=lambda inside: (bool(inside.library), shares[inside]))
        rows.append(
            OperatorRow(
                name=name,
                section=section,
                module=module,
                share=round(shares.total(), 4),
                model=model,
                shapes=[None if shape is None else list(shape) for shape in usual.shapes] or None,
                dtypes=list(usual.dtypes) or None,
                device=usual.device,
                autocast=usual.autocast,
                grad=usual.grad,
                symbol=native.symbol,
                library=native.library,
            )
        )
    return sorted(rows, key=lambda row: -row.share)[:_MOST_ROWS] or None


def setting_rows(run: Run) -> list[SettingRow] | None:
    """Each once, where the processes agree. `None` where none was read."""
    rows = {
        SettingRow(one.owner, one.name, one.value, one.variable, one.file, one.line): None
        for process in sorted(run.having(*TEAM), key=lambda process: process not in run.counted)
        for one in process.settings
    }
    return list(rows)[:_MOST_ROWS] or None


def arithmetic_of(costs: Costs, run: Run) -> Arithmetic | None:
    """`None` where the operators' time is not seen: on a GPU, or inside compiled code."""
    working = costs.where(lambda cost: cost.own.resource is Resource.CPU)
    doing = working.where(lambda cost: is_arithmetic(cost.own.stack.inside))
    compiled = working.where(lambda cost: _is_compiled(cost.own.stack))
    if not doing or compiled or any(process.holdings.gpu for process in run.counted):
        return None
    share = round(costs.where(lambda cost: is_arithmetic(cost.own.stack.inside)).share, 4)
    in_steps = doing.where(lambda cost: cost.own.stack.section in MODEL)
    return Arithmetic(share, round(1 - share, 4), _rate(in_steps, run))


def _is_compiled(stack: Stack) -> bool:
    return stack.inside is not None and stack.inside.operator == "compiled_kernel"


def _rate(doing: Costs, run: Run) -> float | None:
    """Of one worker, while its arithmetic has a core.

    Samples say how long each call path takes, but not how often it is called. So each is taken to
    be called once for each backward pass.
    """
    if not (passes := run.steps.backward_passes if run.steps else None):
        return None
    # For each call path and module: its share, and that share over the work of a call. Where its
    # shapes vary, each runs at about the same rate, so their quotient is the mean work of a call.
    shares: Counter[object] = Counter()
    calls: Counter[object] = Counter()
    for cost, share in doing:
        stack = cost.own.stack
        if stack.inside and (work := flops(stack.inside)):
            path = stack.frames, stack.inside.model, stack.inside.module, stack.inside.operator
            shares.update({path: share})
            calls.update({path: share / work})
    if shares.total() < _MOSTLY_COUNTED * doing.share or not shares:
        return None
    work_of_pass = sum(shares[path] / calls[path] for path in shares)
    return float(f"{passes * work_of_pass / (shares.total() * run.window.length_s):.3g}")


def slowest_operators(summary: Summary) -> list[tuple[str, float, OperatorRow]]:
    """By name, each with its share over all modules, and its largest row."""
    by_name: defaultdict[str, list[OperatorRow]] = defaultdict(list)
    for row in summary.operators or ():
        by_name[row.name].append(row)
    totals = ((name, sum(row.share for row in rows), rows[0]) for name, rows in by_name.items())
    return sorted(totals, key=lambda total: -total[1])


def module_trees(summary: Summary) -> list[ModuleBranch]:
    """One for each model."""
    roots: dict[str, ModuleBranch] = {}
    branches: dict[tuple[str | None, str | None], ModuleBranch] = {}
    for row in summary.modules or ():
        path = [roots.setdefault(row.model, ModuleBranch(row.model))]
        for part in row.name.split(".") if row.name else ():
            path.append(path[-1].children.setdefault(part, ModuleBranch(part)))
        for branch in path:
            branch.forward_share += row.forward_share
            branch.backward_share += row.backward_share
        path[-1].row = row
        path[-1].kind = row.kind if row.name else ""
        branches[row.model, row.name] = path[-1]
    for operator in summary.operators or ():
        if branch_of_operator := branches.get((operator.model, operator.module)):
            branch_of_operator.operators.update({operator.name: operator.share})
    return sorted(roots.values(), key=lambda root: -root.share)
