"""Joins a process's stacks with its kernel states.

The two sensors sample at different instants, so pairing their samples would move time between
activities. Each one's totals are unbiased, though. So the join is the table nearest to what is
plausible whose margins are those totals (iterative proportional fitting).
"""

import numpy as np
from numpy.typing import NDArray

from mlprobe.analyzers.grid import ratio
from mlprobe.analyzers.model import State
from mlprobe.analyzers.platforms.rules import Kind

_COLUMNS = (
    (State.RUNNING, State.QUEUED),
    (State.ASLEEP,),
    (State.DISK, State.REMOTE_FILE),
    (State.WAITING, State.WIRE, State.INBOUND, State.TRANSPORT),
    (State.PIPE,),
    (State.HELPED,),
    (State.POOL, State.WIRE_AND_POOL, State.INBOUND_AND_POOL),
)
# How plausible each state is under each kind of stack. Only the rough ratios matter.
# fmt: off
_PLAUSIBLE = {
    #                          running asleep  disk   waiting pipe   helped pool
    Kind.WORK:               (1,     1e-2,  1e-1,  3e-3,  3e-3,  3e-1,  1e-1),
    Kind.CODEC:              (1,     1e-4,  1e-2,  1e-4,  1e-3,  3e-1,  1e-4),
    Kind.CODEC_AND_EXCHANGE: (1,     1e-4,  1e-3,  1,     1,     3e-1,  1),
    Kind.MAY_EXCHANGE:       (1,     1e-2,  1e-2,  1,     1e-3,  1,     1),
    Kind.DELEGATES:          (1e-1,  1e-2,  1e-2,  1,     1e-3,  1,     1),
    Kind.EXCHANGE:           (3e-2,  1e-2,  1e-3,  1,     1,     1,     1),
    Kind.COLLECTIVE:         (3e-2,  1e-2,  1e-3,  1,     1e-2,  1,     1),
    Kind.QUEUE:              (1e-2,  1e-3,  1e-3,  1,     1,     1,     1),
    Kind.WAIT:               (1e-2,  1e-2,  1e-3,  1,     1e-1,  1,     1),
    Kind.JOIN:               (1e-2,  1,     1e-3,  1,     1e-1,  1,     1),
    Kind.SLEEP:              (1e-3,  1,     1e-4,  1e-2,  1e-4,  1,     1),
    Kind.FILE:               (1,     1e-2,  10,    1e-1,  1,     3e-1,  1e-1),
    Kind.UNSEEN:             (1,     1,     1,     1,     1,     1,     1),
}
# fmt: on
_COLUMN_OF = [next(i for i, group in enumerate(_COLUMNS) if state in group) for state in State]
# A stack that was not sampled in a bin may still have been there.
_UNSAMPLED_WEIGHT = 0.05
_ROUNDS = 100
_TINY = 1e-30


def join(
    kinds: list[Kind], labels: NDArray[np.float64], states: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Seconds by bin, label and state, from seconds by bin and label and by bin and state."""
    plausible = np.array([_PLAUSIBLE[kind] for kind in kinds])[:, _COLUMN_OF]
    totals = labels.sum(axis=0)
    present = labels + _UNSAMPLED_WEIGHT * totals / len(labels)
    scale = np.ones(len(kinds))
    fitted = np.zeros(len(kinds))
    # Most states never occur, and this loop is much of a large run's analysis.
    occur = states.any(axis=0)
    seen, likely = states[:, occur], plausible[:, occur]
    for _ in range(_ROUNDS):
        per_state = seen / (present @ (likely * scale[:, None]) + _TINY)
        before, fitted = fitted, scale * ((present.T @ per_state) * likely).sum(axis=1)
        # Margins that cannot both be met leave it standing still.
        if (np.abs(fitted - totals) <= 1e-3 * totals + 1e-6).all() or (
            np.abs(fitted - before) <= 1e-5 * totals
        ).all():
            break
        scale *= totals / (fitted + _TINY)
        scale = np.maximum(scale / (scale.max() + _TINY), 1e-9)
    weights = present * scale
    return weights[:, :, None] * plausible * ratio(states, weights @ plausible)[:, None, :]
