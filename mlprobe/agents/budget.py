"""How much CPU recording may use, and the rates that follow from it."""

import random

DEFAULT_PERCENT = 1.0
# Short runs need dense samples, so the start gets more.
_EARLY_PERCENT = 5.0
EARLY_US = 30_000_000
# We aim below the budget, because starting up and parsing source come in lumps.
_EARLY_AIM, _LATE_AIM = 0.65, 0.8
# A job that mostly waits still needs samples, and leaves cores free to take them.
_MIN_CORES = 2.0
# The rest goes to stack samplers.
_AGENT_PART = 0.55

_MAX_TICK_HZ, _MIN_TICK_HZ = 50.0, 1.0
_MAX_STACK_HZ = 100.0
# A job on many cores could afford more, but its recording would grow by as much.
_LATE_HZ_PER_PERCENT = 10.0
# Overspending is paid back over this time.
_REPAY_S = 20.0


class Budget:
    def __init__(self, percent: float = DEFAULT_PERCENT) -> None:
        """`percent` is of the CPU that the job uses."""
        self.tick_hz = _MAX_TICK_HZ
        self.job_cores = 0.0
        self._percent = percent
        self._last = (0, 0.0)
        self._debt_s = 0.0

    def _cores(self, t_us: int) -> float:
        percent = max(self._percent * _LATE_AIM, _EARLY_PERCENT * _EARLY_AIM * (t_us < EARLY_US))
        return percent / 100 * max(self.job_cores, _MIN_CORES)

    def agent_cores(self, t_us: int) -> float:
        return self._cores(t_us) * _AGENT_PART

    def sampler_cores(self, t_us: int) -> float:
        return self._cores(t_us) * (1 - _AGENT_PART)

    def most_hz(self, t_us: int) -> float:
        late_hz = min(_LATE_HZ_PER_PERCENT * max(self._percent, 1), _MAX_STACK_HZ)
        return _MAX_STACK_HZ if t_us < EARLY_US else late_hz

    def adapt(self, t_us: int, agent_cpu_s: float) -> None:
        """Steer the tick rate by the agent's CPU time since the last call."""
        (then_us, then_cpu_s), self._last = self._last, (t_us, agent_cpu_s)
        if not then_us or agent_cpu_s <= then_cpu_s:
            return
        elapsed_s, allowed = (t_us - then_us) / 1e6, self.agent_cores(t_us)
        used = (agent_cpu_s - then_cpu_s) / elapsed_s
        if then_us >= EARLY_US:
            owed_s = self._debt_s + (used - allowed) * elapsed_s
            self._debt_s = min(max(owed_s, 0), allowed * _REPAY_S / 2)
        # Limited steps keep one costly second, spent parsing source, from halving the detail.
        step = min(max((allowed - self._debt_s / _REPAY_S) / used, 0.75), 1.33)
        most_hz = min(_MAX_TICK_HZ, self.most_hz(t_us))
        self.tick_hz = min(max(self.tick_hz * step, _MIN_TICK_HZ), most_hz)

    def pause_s(self) -> float:
        """Jittered, so that ticks do not lock on to the training step."""
        return random.uniform(0.5, 1.5) / self.tick_hz
