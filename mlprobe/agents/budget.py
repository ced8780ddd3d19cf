"""How much CPU recording may use, and the rates that follow from it."""

import random

DEFAULT_PERCENT = 0.5
# Short runs need dense samples, so the start gets more.
EARLY_PERCENT = 2.0
EARLY_US = 30_000_000
# We aim below the budget, because starting up and parsing source come in lumps. What is left over
# is saved for the moments at which the job turns to new work.
_EARLY_AIM, _LATE_AIM = 0.6, 0.9
# The early aim rises to the first of these while the half minute's total, with the agent's
# start-up, stays within the second. The rest is for the wrapper.
_HIGHEST_EARLY_AIM, _EARLY_TOTAL = 0.75, 0.87
_NEW_WORK_US = 10_000_000
# New work may spend this part of the savings, which leaves some for what comes after it.
_NEW_WORK_PART = 0.6
_MOST_SAVED_S = 60.0  # of the late budget
# A job that uses this many times the CPU that it ever did has begun new work.
_BUSIER = 2.0
_IDLE_CORES = 0.1
# A job that mostly waits still needs samples, and leaves cores free to take them.
_MIN_CORES = 2.0
# While we have the core of one thread of an OpenMP team, the whole team waits for it. So beside a
# team that leaves no core free, the budget is a share of this many cores, however many it uses.
# It is less than one, since the thread must also fill its caches again.
_CORES_BESIDE_A_TEAM = 0.85
# For py-spy, while any is running.
_SAMPLERS_PART = 0.5

_MAX_TICK_HZ, _MIN_TICK_HZ = 50.0, 0.7
_JITTER = 0.5
_FIRST_TICK_HZ, _AMPLE_TICK_HZ = 20.0, 10.0
_TEAM_TICK_HZ = 1.5
_SURVEY_US, _SPARING_SURVEY_US = 1_000_000, 2_000_000
_MAX_STACK_HZ = 100.0
# A stack costs a fraction of a tick, and a line's share needs far more samples than a verdict.
_STACKS_PER_TICK = 8
# A job on many cores could afford more, but its recording would grow by as much.
_LATE_TICK_HZ_PER_PERCENT, _LATE_STACK_HZ_PER_PERCENT = 20.0, 120.0
# Overspending is paid back over this time.
_REPAY_S = 20.0


class Budget:
    def __init__(self, percent: float = DEFAULT_PERCENT) -> None:
        """`percent` is of the CPU that the job uses."""
        self.tick_hz = _FIRST_TICK_HZ
        self.stacks_per_tick = round(_MAX_STACK_HZ / _FIRST_TICK_HZ)
        self.job_cores = 0.0
        self.team_fills_the_cores = False
        self.samplers_running = False
        self.flight_recorder_s = 0.0  # the CPU time of its threads, in all JVMs
        self._percent = percent
        self._last = (0, 0.0)
        self._debt_s = self._saved_s = 0.0
        self._most_job_cores = _IDLE_CORES
        self._dense_until_us = EARLY_US
        self._extra_cores = 0.0
        self._early_aim = _EARLY_AIM
        self._early_left_s = 0.0  # of the total's part for the time so far

    def agent_cores(self, t_us: int) -> float:
        return self._cores(t_us) * (1 - _SAMPLERS_PART * self.samplers_running)

    def sampler_cores(self, t_us: int) -> float:
        return self._cores(t_us) * _SAMPLERS_PART

    @property
    def is_raised(self) -> bool:
        """Whether the user keeps it as high as it is at first."""
        return self._percent >= EARLY_PERCENT

    @property
    def longest_pause_us(self) -> float:
        """Between two readings of a busy thread's stack."""
        return (1 + _JITTER) * 1e6 / self.tick_hz / self.stacks_per_tick

    def dense_us(self, t_us: int) -> int:
        """For how much longer the rates are raised."""
        return max(self._dense_until_us - t_us, 0)

    def survey_us(self, t_us: int) -> int:
        """The time between readings of the slow counters, which cost as much as a few ticks."""
        short = not self.dense_us(t_us) and self.tick_hz < _AMPLE_TICK_HZ
        short |= self.team_fills_the_cores and self.stacks_per_tick < _STACKS_PER_TICK
        return _SPARING_SURVEY_US if short else _SURVEY_US

    def most_stack_hz(self, t_us: int) -> float:
        late_hz = _LATE_STACK_HZ_PER_PERCENT * max(self._percent, DEFAULT_PERCENT)
        return _MAX_STACK_HZ if self.dense_us(t_us) else min(late_hz, _MAX_STACK_HZ)

    def notice_new_work(self, t_us: int) -> None:
        """The job has begun something that it has not done before, so sample it densely."""
        if self.dense_us(t_us) > _NEW_WORK_US / 2:
            return
        if self.tick_hz == _MIN_TICK_HZ and self._debt_s > self._saved_s:
            return  # this job costs more than the budget at any rate
        before = self._cores(max(t_us, self._dense_until_us))
        early = self._allowed(0) * _EARLY_AIM
        affordable = self._saved_s * _NEW_WORK_PART / _NEW_WORK_US * 1e6
        self._extra_cores = min(max(early - before, 0), affordable)
        self._dense_until_us = t_us + _NEW_WORK_US
        # What made the start-up costly, such as new files to parse, says little of what follows.
        self._debt_s = 0.0
        late_hz = _LATE_TICK_HZ_PER_PERCENT * self._percent
        self._set_rates(t_us, max(self.tick_hz, late_hz * self._cores(t_us) / before / 2))

    def adapt(self, t_us: int, agent_cpu_s: float) -> None:
        """Steer the rates by the agent's CPU time since the last call."""
        agent_cpu_s += self.flight_recorder_s
        then_us, then_cpu_s = self._last
        self._last = (t_us, agent_cpu_s)
        if t_us < EARLY_US:
            self._aim_early(then_us, t_us, agent_cpu_s - then_cpu_s)
        if not then_us or agent_cpu_s <= then_cpu_s:
            return
        elapsed_s, aim = (t_us - then_us) / 1e6, self.agent_cores(then_us)
        used = (agent_cpu_s - then_cpu_s) / elapsed_s
        owed_s = self._debt_s + (used - aim) * elapsed_s
        self._debt_s = min(max(owed_s, 0), aim * _REPAY_S / 4)
        if self.dense_us(then_us) and not self.dense_us(t_us):
            self._debt_s = 0.0  # the savings have paid it
        spare = self._allowed(then_us) - used - (self._cores(then_us) - aim)
        most_saved_s = _MOST_SAVED_S * self._allowed(EARLY_US)
        self._saved_s = min(max(self._saved_s + spare * elapsed_s, 0), most_saved_s)
        # Limited steps keep one costly second, spent parsing source, from halving the detail.
        least_step = 0.75 if self.dense_us(t_us) and not self.team_fills_the_cores else 0.5
        step = min(max((aim - self._debt_s / _REPAY_S) / used, least_step), 1.33)
        self._set_rates(t_us, self.tick_hz * step * self.agent_cores(t_us) / aim)
        if self.job_cores > _BUSIER * self._most_job_cores:
            self.notice_new_work(t_us)
        self._most_job_cores = max(self._most_job_cores, self.job_cores)

    def pause_s(self, parts: int = 1) -> float:
        """One of so many parts of the time between ticks, jittered to stay off the job's rhythm."""
        return random.uniform(1 - _JITTER, 1 + _JITTER) / self.tick_hz / parts

    def _aim_early(self, then_us: int, t_us: int, used_s: float) -> None:
        allowed = self._allowed(t_us)
        samplers = self._cores(then_us) - self.agent_cores(then_us)
        self._early_left_s += (allowed * _EARLY_TOTAL - samplers) * (t_us - then_us) / 1e6 - used_s
        aim = _EARLY_TOTAL + self._early_left_s / (allowed * (EARLY_US - t_us) / 1e6)
        self._early_aim = min(max(aim, _EARLY_AIM), _HIGHEST_EARLY_AIM)

    def _set_rates(self, t_us: int, tick_hz: float) -> None:
        late_hz = _LATE_TICK_HZ_PER_PERCENT * max(self._percent, DEFAULT_PERCENT)
        most_hz = _MAX_TICK_HZ if self.dense_us(t_us) else min(late_hz, _MAX_TICK_HZ)
        if self.team_fills_the_cores:
            # The kernel's counters give such a job its verdict, so stacks come before ticks. Read
            # this seldom, and with its operator, a stack costs about as much as a tick.
            readings_hz = tick_hz * (1 + self.stacks_per_tick)
            affordable = min(max(readings_hz // _TEAM_TICK_HZ - 1, 1), _STACKS_PER_TICK)
            tick_hz = readings_hz / (1 + affordable)
        else:
            # When ticks are few, a verdict needs them more than the lines need stacks.
            affordable = min(max(2 * min(tick_hz, most_hz) - 2, 1), _STACKS_PER_TICK)
        self.tick_hz = min(max(tick_hz, _MIN_TICK_HZ), most_hz)
        self.stacks_per_tick = round(min(self.most_stack_hz(t_us) / self.tick_hz, affordable))

    def _allowed(self, t_us: int) -> float:
        percent = max(self._percent, EARLY_PERCENT * (t_us < EARLY_US))
        if self.team_fills_the_cores:
            return percent / 100 * _CORES_BESIDE_A_TEAM
        return percent / 100 * max(self.job_cores, _MIN_CORES)

    def _cores(self, t_us: int) -> float:
        late = self._allowed(EARLY_US) * _LATE_AIM
        if t_us < EARLY_US:
            return max(late, self._allowed(t_us) * self._early_aim)
        return late + self._extra_cores * (t_us < self._dense_until_us)
