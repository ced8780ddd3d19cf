"""What a few runs say of the job's time on machines that it has not run on.

As in CherryPick, a Gaussian process with a Matérn kernel models the logarithm of the time. But its
mean is not flat. Thousands of plausible jobs are drawn, each a mix of compute, start-up and
exchange, and each is weighted by how well it explains the runs. So one run already says something
of every configuration, and the process has only to learn what all those jobs get wrong.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import ndtr, softmax
from scipy.stats import norm, qmc

from mlprobe.predict.laws import RERUN, Array, picks

_JOBS_DRAWN, _JOBS_KEPT = 8192, 128
# The deviation of the log of a real job's time from that of the best drawn job.
_MISFIT = 0.08
# The same from one run to the next, on quiet machines and on shared ones. The runs say which.
_NOISES = (RERUN, 0.1)
# The misfit changes over about this much of the log of workers, cores, link speed and fraction.
_REACH = (1.5, 1.5, 3.0, 1.5)
# How long the job takes overall is not known at all before the first run.
_ANY_SCALE = 10.0
# Each cost beside compute, on a middling cluster, as a multiple of compute: its median, and the
# deviation of its log.
_COSTS = {"fixed": (0.05, 1.5), "start_up": (0.1, 1.5), "wire": (0.2, 1.8), "messages": (0.1, 1.5)}
# Half of the jobs use every core that they are given. The rest gain less, down to this power.
_WEAKEST_CORES = 0.2


class Clusters(NamedTuple):
    """One entry for each configuration."""

    machines: Array
    cores: Array  # of each machine
    link: Array
    fraction: Array

    @property
    def logs(self) -> Array:
        return np.log(np.column_stack(self))


class Posterior(NamedTuple):
    """The log of each configuration's time, as an even mixture of normal distributions."""

    means: Array  # a row for each configuration
    deviations: Array

    def chance_below(self, log_s: Array | float) -> Array:
        chances: Array = ndtr((np.reshape(log_s, (-1, 1)) - self.means) / self.deviations)
        return chances.mean(axis=1)

    def quantile_s(self, share: float) -> Array:
        low = (self.means - 4 * self.deviations).min(axis=1)
        high = (self.means + 4 * self.deviations).max(axis=1)
        for _ in range(16):
            middle = (low + high) / 2
            under = self.chance_below(middle) < share
            low, high = np.where(under, middle, low), np.where(under, high, middle)
        return np.exp((low + high) / 2)

    def expected_gain(self, best: Array, allowed: Array) -> Array:
        """How far the log of the time falls below `best`, counting only times up to `allowed`."""
        z = (np.minimum(best, allowed)[:, None] - self.means) / self.deviations
        gains: Array = (best[:, None] - self.means) * ndtr(z) + self.deviations * norm.pdf(z)
        return gains.mean(axis=1)


def believe(tried: Clusters, times_s: Array, wanted: Clusters) -> Posterior:
    middle = np.exp(wanted.logs.mean(axis=0))
    jobs = qmc.Sobol(len(_COSTS) + 3, seed=0).random(_JOBS_DRAWN)
    surprises = np.log(times_s)[:, None] - _log_times(jobs, tried, middle)
    among_tried, to_wanted = _covariance(tried, tried), _covariance(tried, wanted)
    factors = [cholesky(among_tried + n**2 * np.eye(len(times_s)), lower=True) for n in _NOISES]
    weights = [cho_solve((factor, True), surprises) for factor in factors]
    likelihoods = [
        -(surprises * weight).sum(axis=0) / 2 - np.log(factor.diagonal()).sum()
        for factor, weight in zip(factors, weights, strict=True)
    ]
    noise_of, job_of = np.divmod(picks(softmax(np.ravel(likelihoods)), _JOBS_KEPT), _JOBS_DRAWN)

    means = _log_times(jobs[job_of], wanted, middle)
    deviations = np.empty_like(means)
    for index, noise in enumerate(_NOISES):
        own = noise_of == index
        means[:, own] += to_wanted.T @ weights[index][:, job_of[own]]
        explained = (solve_triangular(factors[index], to_wanted, lower=True) ** 2).sum(axis=0)
        variance = np.maximum(_ANY_SCALE**2 + _MISFIT**2 - explained, 0)
        deviations[:, own] = np.sqrt(variance + noise**2)[:, None]
    return Posterior(means, deviations)


def _covariance(some: Clusters, others: Clusters) -> Array:
    """A constant for the job's unknown scale, plus a Matérn 5/2 kernel for the misfit."""
    apart = np.sqrt(5) * cdist(some.logs / _REACH, others.logs / _REACH)
    covariance: Array = _ANY_SCALE**2 + _MISFIT**2 * (1 + apart + apart**2 / 3) * np.exp(-apart)
    return covariance


def _log_times(jobs: Array, clusters: Clusters, middle: Array) -> Array:
    """A row for each cluster and a column for each job. A job is a point in the unit cube."""
    *sizes, threading, minibatches, one_server = jobs.T
    weight = {
        name: median * np.exp(deviation * norm.ppf(size))
        for (name, (median, deviation)), size in zip(_COSTS.items(), sizes, strict=True)
    }
    machines, cores, link, fraction = (column[:, None] for column in clusters)
    usual = max(middle[0], 2)
    slowness = (middle[1] / cores) ** np.interp(threading, [0, 0.5], [_WEAKEST_CORES, 1])
    share = fraction * usual / machines
    # Minibatches of a fixed size need fewer steps on more machines. Full batches do not.
    steps = np.where(minibatches < 0.5, share, 1)
    peers = (machines - 1) / (usual - 1)
    # A ring or a sharded server moves at most twice the model. One server takes everyone's copy.
    volume = np.where(one_server < 0.25, peers, peers * usual / machines)
    times: Array = (
        weight["fixed"]
        + slowness * (share + weight["start_up"] + weight["messages"] * steps * peers)
        + weight["wire"] * steps * volume * middle[2] / link
    )
    return np.log(times)
