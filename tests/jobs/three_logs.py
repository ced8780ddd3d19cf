"""Three lines each write a log in every step. None of them is large, but together they are."""

import argparse
import logging
import time

import own_clock
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--every", type=int, default=1)
every = parser.parse_args().every

torch.manual_seed(0)
torch.set_num_threads(1)
logging.basicConfig(filename="train.log", level=logging.INFO)
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs, labels = torch.randn(256, 512), torch.randint(10, (256,))

started_at, steps, logging_s = time.time(), 0, 0.0
while time.time() < started_at + 6:
    optimizer.zero_grad()
    outputs = model(inputs)
    torch.nn.functional.cross_entropy(outputs, labels).backward()
    optimizer.step()
    steps += 1
    if steps % every == 0:
        before = time.perf_counter()
        logging.info("first layer: %s", model[0].weight)
        logging.info("last layer: %s", model[2].weight)
        logging.info("outputs: %s", outputs)
        logging_s += time.perf_counter() - before
own_clock.note(started_at, sections={"logging": logging_s})
