"""DQN steers a point to the origin, starting from a memory of recorded transitions.

https://github.com/UoA-CARES/cares_reinforcement_learning/pull/117 and
https://github.com/llSourcell/Reinforcement_Learning_for_Stock_Prediction/issues/12
"""

import copy
import sys
import time
from collections import deque

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
CAPACITY, RECORDED, STEPS, TRAIN_EVERY, BATCH, GAMMA = 200_000, 60_000, 1600, 4, 96, 0.8
MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], dtype=np.float32) * 0.2
rng = np.random.default_rng(0)


class Memory:
    def __init__(self, *recorded):
        self.size = len(recorded[0])
        self.columns = [np.resize(column, (CAPACITY, *column.shape[1:])) for column in recorded]
        self.priorities = deque([1.0] * self.size, maxlen=CAPACITY)
        self.max_priority = 1.0

    def add(self, *transition):
        for column, value in zip(self.columns, transition, strict=True):
            column[self.size] = value
        self.size += 1
        self.priorities.append(self.max_priority if FIXED else max(self.priorities))

    def sample(self):
        rows = rng.integers(self.size, size=BATCH)
        return [torch.from_numpy(column[rows]) for column in self.columns]


def move(state, action):
    after = np.clip(state + MOVES[action], -2, 2)
    return -np.linalg.norm(after, axis=-1), after


@torch.no_grad()
def td_targets(target, rewards, next_states):
    if FIXED:
        return rewards + GAMMA * target(next_states).amax(1)
    values = []
    for reward, next_state in zip(rewards, next_states, strict=True):
        values.append(reward + GAMMA * target(next_state).max())
    return torch.stack(values)


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    states = rng.uniform(-2, 2, (RECORDED, 2)).astype(np.float32)
    actions = rng.integers(4, size=RECORDED)
    memory = Memory(states, actions, *move(states, actions))
    network = nn.Sequential(
        nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 4)
    )
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), lr=2e-3)
    losses = deque(maxlen=25)
    start = time.perf_counter()
    for step in range(STEPS):
        if step % 40 == 0:
            state = rng.uniform(-2, 2, 2).astype(np.float32)
        if rng.random() < 0.2:
            action = rng.integers(4)
        else:
            with torch.no_grad():
                action = network(torch.from_numpy(state)).argmax().item()
        reward, next_state = move(state, action)
        memory.add(state, action, reward, next_state)
        state = next_state
        if step % TRAIN_EVERY == 0:
            states, actions, rewards, next_states = memory.sample()
            values = network(states).gather(1, actions[:, None])[:, 0]
            loss = F.smooth_l1_loss(values, td_targets(target, rewards, next_states))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        if step % 200 == 199:
            target.load_state_dict(network.state_dict())
            print(f"step {step + 1} loss {np.mean(losses):.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={np.mean(losses):.4f}")


if __name__ == "__main__":
    main()
