"""How much CPU recording may use, and the rates that follow from it."""

import random

# Shares of the CPU that the job uses. Short runs need dense samples, so the start gets more.
EARLY_SHARE = 0.045
LATE_SHARE = 0.009
EARLY_US = 30_000_000
# A job that mostly waits still needs samples, and leaves cores free to take them.
MIN_CORES = 2.0
# The rest goes to stack samplers.
AGENT_PART = 0.5

MAX_TICK_HZ = 50.0
MIN_TICK_HZ = 2.0


class Budget:
    def __init__(self) -> None:
        self.tick_hz = MAX_TICK_HZ
        self.job_cores = 0.0
        self._last = (0, 0.0)

    def _cores(self, t_us: int) -> float:
        return (EARLY_SHARE if t_us < EARLY_US else LATE_SHARE) * max(self.job_cores, MIN_CORES)

    def sampler_cores(self, t_us: int) -> float:
        return self._cores(t_us) * (1 - AGENT_PART)

    def adapt(self, t_us: int, agent_cpu_s: float) -> None:
        """Steer the tick rate by the agent's CPU time since the last call."""
        (then_us, then_cpu_s), self._last = self._last, (t_us, agent_cpu_s)
        if then_us and agent_cpu_s > then_cpu_s:
            used = (agent_cpu_s - then_cpu_s) / ((t_us - then_us) / 1e6)
            # Limited steps keep one costly second, spent parsing source, from halving the detail.
            step = min(max(self._cores(t_us) * AGENT_PART / used, 0.75), 1.33)
            self.tick_hz = min(max(self.tick_hz * step, MIN_TICK_HZ), MAX_TICK_HZ)

    def pause_s(self) -> float:
        """Jittered, so that ticks do not lock on to the training step."""
        return random.uniform(0.5, 1.5) / self.tick_hz
