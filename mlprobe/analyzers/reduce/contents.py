"""What glimpses of tensors' numbers showed."""

from dataclasses import dataclass, field

from mlprobe.analyzers.reduce.inside import Shape
from mlprobe.recording.reader import Recording


@dataclass(frozen=True)
class Contents:
    zero_shares: dict[Shape, float] = field(default_factory=dict)  # the least for each shape
    # By the model's class and the module's name: those whose weights never changed.
    still_modules: frozenset[tuple[str, str]] = frozenset()


def contents_of(recording: Recording) -> Contents:
    shares: dict[Shape, float] = {}
    for shape, read, zeros in recording["zeros"].to_numpy():
        shares[tuple(shape)] = min(zeros / read, shares.get(tuple(shape), 1))
    # A name is in doubt if another model of the same class has it too, as a target network does.
    told = recording["still_weights"].to_numpy()
    still = {(model, module) for model, module, is_still in told if is_still}
    changed = {(model, module) for model, module, is_still in told if not is_still}
    return Contents(shares, frozenset(still - changed))
