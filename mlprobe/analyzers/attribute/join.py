"""Joins a process's stacks with its kernel states.

Each sensor's totals are unbiased. So the join is the table nearest to what is plausible whose
margins are those totals (iterative proportional fitting). What is plausible is learnt from the
samples that both took at one instant. py-spy takes none, and then a table by kind has to do.
"""

import numpy as np
from numpy.typing import NDArray

from mlprobe.analyzers.grid import Series, ratio
from mlprobe.analyzers.platforms.rules import FrameKind
from mlprobe.analyzers.reduce.model import State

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
    FrameKind.WORK:               (1,     1e-2,  1e-1,  3e-3,  3e-3,  3e-1,  1e-1),
    FrameKind.CODEC:              (1,     1e-4,  1e-2,  1e-4,  1e-3,  3e-1,  1e-4),
    FrameKind.CODEC_AND_EXCHANGE: (1,     1e-4,  1e-3,  1,     1,     3e-1,  1),
    FrameKind.MAY_EXCHANGE:       (1,     1e-2,  1e-2,  1,     1e-3,  1,     1),
    FrameKind.DELEGATES:          (1e-1,  1e-2,  1e-2,  1,     1e-3,  1,     1),
    FrameKind.EXCHANGE:           (3e-2,  1e-2,  1e-3,  1,     1,     1,     1),
    FrameKind.CALL:               (1e-1,  1e-2,  1e-3,  1,     1,     1,     1),
    FrameKind.COLLECTIVE:         (3e-2,  1e-2,  1e-3,  1,     1e-2,  1,     1),
    FrameKind.QUEUE:              (1e-2,  1e-3,  1e-3,  1,     1,     1,     1),
    FrameKind.WAIT:               (1e-2,  1e-2,  1e-3,  1,     1e-1,  1,     1),
    FrameKind.JOIN:               (1e-2,  1,     1e-3,  1,     1e-1,  1,     1),
    FrameKind.SLEEP:              (1e-3,  1,     1e-4,  1e-2,  1e-4,  1,     1),
    FrameKind.FILE:               (1,     1e-2,  10,    1e-1,  1,     3e-1,  1e-1),
    FrameKind.UNSEEN:             (1,     1,     1,     1,     1,     1,     1),
}
# fmt: on
_COLUMN_OF = [next(i for i, group in enumerate(_COLUMNS) if state in group) for state in State]
# A stack that was not sampled in a bin may still have been there.
_UNSAMPLED_WEIGHT = 0.05
# Even all these rounds, each moving this share of the time, would move it by only half a point.
_ROUNDS, _SETTLED = 100, 5e-5
_TINY = 1e-30


def plausibility(kinds: list[FrameKind], paired: NDArray[np.float64]) -> NDArray[np.float64]:
    """By label and state. `paired` counts the samples that had both."""
    by_kind = np.array([_PLAUSIBLE[kind] for kind in kinds], float)
    seen = paired @ np.eye(len(_COLUMNS))[_COLUMN_OF]
    # The table counts as one sample of each label. It says nothing of how common a state is.
    expected = by_kind * (seen.sum(axis=0) + 1)
    return (seen + expected / expected.sum(axis=1, keepdims=True))[:, _COLUMN_OF]


def join(
    plausible: NDArray[np.float64], labels: Series, states: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Seconds by bin, label and state, from seconds by bin and label and by bin and state."""
    totals = labels.sum(axis=0)
    present = labels + _UNSAMPLED_WEIGHT * totals / len(labels)
    scale = np.ones(len(plausible))
    fitted, settled_s = np.zeros(len(plausible)), _SETTLED * totals.sum()
    # Most states never occur, and this loop is much of a large run's analysis.
    occur = states.any(axis=0)
    seen, likely = states[:, occur], plausible[:, occur]
    for _ in range(_ROUNDS):
        per_state = seen / (present @ (likely * scale[:, None]) + _TINY)
        before, fitted = fitted, scale * ((present.T @ per_state) * likely).sum(axis=1)
        # It comes to rest when the margins are met, and when they cannot both be.
        if abs(fitted - before).max() <= settled_s:
            break
        scale *= totals / (fitted + _TINY)
        scale = np.maximum(scale / (scale.max() + _TINY), 1e-9)
    weights = present * scale
    return weights[:, :, None] * plausible * ratio(states, weights @ plausible)[:, None, :]
