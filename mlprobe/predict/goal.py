"""What the user wants of a cluster."""

from typing import NamedTuple

from mlprobe.units import duration, money


class Goal(NamedTuple):
    """With a budget alone, the fastest is best. Otherwise the cheapest is."""

    deadline_s: float | None = None
    budget: float | None = None
    currency: str = ""

    @property
    def wants_speed(self) -> bool:
        return self.budget is not None and self.deadline_s is None

    @property
    def limits(self) -> str:
        deadline = [duration(self.deadline_s)] if self.deadline_s else []
        budget = [money(self.budget, self.currency)] if self.budget else []
        return " and ".join(deadline + budget)
