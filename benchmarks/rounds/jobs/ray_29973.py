"""League training in a guessing game, with a learner on one node and rollouts on the other.

https://github.com/ray-project/ray/pull/29973
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

FIXED = "--fixed" in sys.argv
ITERATIONS, GAMES, FEATURES, ACTIONS = 48, 1024, 32, 6
LEARNER, WORKER = 0, 1
POLICIES_TO_TRAIN = ["main"]
OPPONENTS = [f"league_{number}" for number in range(27)]


def make_policy():
    return nn.Sequential(
        nn.Linear(FEATURES, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, ACTIONS)
    )


@torch.no_grad()
def sync_weights(policies, names):
    flat = torch.cat([parameters_to_vector(policies[name].parameters()) for name in names])
    dist.broadcast(flat, LEARNER)
    if dist.get_rank() == WORKER:
        for name, vector in zip(names, flat.chunk(len(names)), strict=True):
            vector_to_parameters(vector, policies[name].parameters())


@torch.no_grad()
def play(policy, opponent, rules):
    boards = torch.randn(GAMES, FEATURES)
    answers = (boards @ rules).argmax(1, keepdim=True)
    log_probs = policy(boards).log_softmax(1)
    moves = log_probs.exp().multinomial(1)
    replies = opponent(boards).softmax(1).multinomial(1)
    rewards = (moves == answers).float() - 0.25 * (replies == answers).float()
    return torch.cat([boards, moves.float(), log_probs.gather(1, moves), rewards], 1)


def learn(policy, optimizer, batch):
    boards, moves, old_log_probs, rewards = batch.split([FEATURES, 1, 1, 1], 1)
    advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-8)
    for rows in torch.randperm(GAMES).chunk(2):
        log_probs = policy(boards[rows]).log_softmax(1).gather(1, moves[rows].long())
        ratio = (log_probs - old_log_probs[rows]).exp()
        gain = torch.min(ratio * advantages[rows], ratio.clamp(0.8, 1.2) * advantages[rows])
        optimizer.zero_grad()
        (-gain.mean()).backward()
        optimizer.step()
    return 1 - rewards.mean().item()


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    rules = torch.randn(FEATURES, ACTIONS)
    policies = {name: make_policy() for name in POLICIES_TO_TRAIN + OPPONENTS}
    optimizer = torch.optim.Adam(policies["main"].parameters(), lr=1e-3)
    sync_weights(policies, list(policies))
    dist.barrier()
    start = time.perf_counter()
    for iteration in range(ITERATIONS):
        if rank == WORKER:
            opponent = policies[OPPONENTS[iteration % len(OPPONENTS)]]
            dist.send(play(policies["main"], opponent, rules), LEARNER)
        else:
            batch = torch.empty(GAMES, FEATURES + 3)
            dist.recv(batch, WORKER)
            regret = learn(policies["main"], optimizer, batch)
            if iteration % 10 == 0:
                print(f"iteration {iteration} regret {regret:.4f}")
        sync_weights(policies, POLICIES_TO_TRAIN if FIXED else list(policies))
    if rank == LEARNER:
        print(f"train_s={time.perf_counter() - start:.3f} loss={regret:.4f}")
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
