"""A recording's stacks as columns, so that no thread has to go through thousands of them."""

import numpy as np

from mlprobe.analyzers.platforms.rules import Period
from mlprobe.analyzers.reduce.evaluation import may_evaluate
from mlprobe.analyzers.reduce.stacks import Stack


class StackTable:
    """Each array is indexed by a stack's serial number."""

    def __init__(self, stacks: list[Stack]) -> None:
        self.listed = stacks
        self.stacks = np.fromiter(stacks, object, len(stacks))
        self.labels = list(dict.fromkeys(stack.label for stack in stacks))
        numbers = {label: number for number, label in enumerate(self.labels)}
        self.label_numbers = np.array([numbers[stack.label] for stack in stacks], int)
        periods = np.array([stack.period for stack in stacks], object)
        self.starting = periods == Period.STARTUP
        self.stepping = periods == Period.STEP
        self.may_evaluate = may_evaluate(stacks)
