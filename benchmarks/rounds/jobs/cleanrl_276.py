"""PPO with an LSTM policy, in a game where the agent repeats the cue of the previous move.

https://github.com/vwxyzjn/cleanrl/issues/276
"""

import sys
import time
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
UPDATES, EPOCHS, MINIBATCHES = 10, 4, 2
ENVS, HORIZON, EPISODE, CUES, HIDDEN = 16, 96, 40, 4, 64


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Embedding(CUES, HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN)
        self.actor = nn.Linear(HIDDEN, CUES)
        self.critic = nn.Linear(HIDDEN, 1)

    def get_states(self, hidden, state, done):
        if FIXED:
            cuts = [0, *(done[1:].any(1).nonzero().flatten() + 1).tolist(), len(done)]
            pieces = [(hidden[a:b], done[a]) for a, b in pairwise(cuts)]
        else:
            pieces = zip(hidden.split(1), done, strict=True)
        outputs = []
        for inputs, ended in pieces:
            keep = (1.0 - ended).view(1, -1, 1)
            output, state = self.lstm(inputs, (keep * state[0], keep * state[1]))
            outputs.append(output)
        return torch.cat(outputs), state

    def forward(self, obs, state, done):
        hidden, state = self.get_states(self.encoder(obs), state, done)
        return self.actor(hidden).log_softmax(-1), self.critic(hidden).squeeze(-1), state


class RecallEnvs:
    def __init__(self):
        self.clock = 0
        self.previous, self.obs = torch.randint(CUES, (2, ENVS))
        self.done = torch.ones(ENVS)

    def step(self, action):
        reward = (action == self.previous).float()
        self.clock += 1
        self.previous, self.obs = self.obs, torch.randint(CUES, (ENVS,))
        self.done = torch.full((ENVS,), float(self.clock % EPISODE == 0))
        return reward


@torch.no_grad()
def collect(agent, envs, state):
    rows = []
    for _ in range(HORIZON):
        obs, done = envs.obs, envs.done
        log_probs, value, state = agent(obs[None], state, done[None])
        action = log_probs[0].exp().multinomial(1)
        log_prob = log_probs[0].gather(1, action)[:, 0]
        rows.append((obs, done, action, log_prob, value[0], envs.step(action[:, 0])))
    return [torch.stack(column) for column in zip(*rows, strict=True)], state


def main():
    torch.manual_seed(0)
    agent, envs = Agent(), RecallEnvs()
    optimizer = torch.optim.Adam(agent.parameters(), lr=5e-3)
    state = (torch.zeros(1, ENVS, HIDDEN), torch.zeros(1, ENVS, HIDDEN))
    start = time.perf_counter()
    for update in range(UPDATES):
        first = state
        (obs, done, actions, old_log_probs, old_values, rewards), state = collect(
            agent, envs, state
        )
        advantages = rewards - old_values
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        for _ in range(EPOCHS):
            for ids in torch.randperm(ENVS).chunk(MINIBATCHES):
                log_probs, values, _ = agent(
                    obs[:, ids], (first[0][:, ids], first[1][:, ids]), done[:, ids]
                )
                ratio = (log_probs.gather(2, actions[:, ids])[..., 0] - old_log_probs[:, ids]).exp()
                advantage = advantages[:, ids]
                gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
                loss = 0.5 * F.mse_loss(values, rewards[:, ids]) - gain.mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
                optimizer.step()
        miss_rate = 1 - rewards.mean().item()
        print(f"update {update} miss rate {miss_rate:.4f}")
    print(f"train_s={time.perf_counter() - start:.3f} loss={miss_rate:.4f}")


if __name__ == "__main__":
    main()
