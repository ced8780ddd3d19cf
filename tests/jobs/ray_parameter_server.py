"""A synchronous parameter server made of Ray actors, with NumPy."""

import time

import numpy as np
import own_clock
import ray
import ray_cluster

SIZE = 1024


class Timed:
    busy_s = 0

    def note(self, started_at, role):
        own_clock.note(started_at, role=role, busy_s=self.busy_s)


@ray.remote
class ParameterServer(Timed):
    def __init__(self):
        self.w = np.zeros((SIZE, SIZE), "f4")
        self.m, self.v = np.zeros((2, SIZE, SIZE))

    def apply(self, *gradients):
        start = time.perf_counter()
        g = np.stack(gradients).sum(0).astype("f8")
        self.m = 0.9 * self.m + 0.1 * g
        self.v = 0.99 * self.v + 0.01 * g**2
        self.w = (self.w - 1e-3 * self.m / (np.sqrt(self.v) + 1e-8)).astype("f4")
        self.busy_s += time.perf_counter() - start
        return self.w

    def weights(self):
        return self.w


@ray.remote
class Worker(Timed):
    def __init__(self):
        self.x = np.random.randn(64, SIZE).astype("f4")

    def gradient(self, w):
        start = time.perf_counter()
        g = self.x.T @ (self.x @ w - self.x)
        self.busy_s += time.perf_counter() - start
        return g


with ray_cluster.joined(cpus=3) as nodes:
    server = ParameterServer.options(resources=nodes[0]).remote()
    workers = [Worker.options(resources=nodes[-1]).remote() for _ in range(2)]
    w = server.weights.remote()
    ray.get([worker.gradient.remote(w) for worker in workers])
    started_at = time.time()
    while time.time() < started_at + 6:
        w = server.apply.remote(*(worker.gradient.remote(w) for worker in workers))
        ray.wait([w])
    own_clock.note(started_at, role="bystander")
    ray.get([worker.note.remote(started_at, "worker") for worker in workers])
    ray.get(server.note.remote(started_at, "server"))
