"""A federated server and a client train a classifier, and evaluate it after every round.

https://github.com/alibaba/FederatedScope/issues/790
"""

import base64
import io
import json
import os
import sys
import time

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
ROUNDS, SILOS, LOCAL_STEPS, BATCH = 22, 3, 8, 64
SERVER, CLIENT = 0, 1
PARAMETER_MESSAGES = {"model_para", "evaluate"} if FIXED else {"model_para"}


def pack(value, kind):
    if isinstance(value, dict):
        return {key: pack(item, kind) for key, item in value.items()}
    if not isinstance(value, torch.Tensor):
        return value
    if kind in PARAMETER_MESSAGES:
        stream = io.BytesIO()
        np.save(stream, value.numpy())
        return base64.b64encode(stream.getvalue()).decode()
    return value.tolist()


def unpack(value):
    if isinstance(value, dict):
        return {key: unpack(item) for key, item in value.items()}
    if isinstance(value, str):
        return torch.from_numpy(np.load(io.BytesIO(base64.b64decode(value))))
    return torch.tensor(value) if isinstance(value, list) else value


def send(kind, content, peer):
    body = bytearray(json.dumps({"kind": kind, "content": pack(content, kind)}).encode())
    dist.send(torch.tensor([len(body)]), peer)
    dist.send(torch.frombuffer(body, dtype=torch.uint8), peer)


def receive(peer):
    size = torch.zeros(1, dtype=torch.long)
    dist.recv(size, peer)
    body = torch.empty(size.item(), dtype=torch.uint8)
    dist.recv(body, peer)
    message = json.loads(body.numpy().tobytes())
    return message["kind"], unpack(message["content"])


def serve(model):
    for round_number in range(ROUNDS):
        send("model_para", model.state_dict(), CLIENT)
        model.load_state_dict(receive(CLIENT)[1])
        send("evaluate", model.state_dict(), CLIENT)
        loss = receive(CLIENT)[1]["loss"]
        print(f"round {round_number} loss {loss:.4f}")
    send("finish", {}, CLIENT)
    return loss


def fit_silos(model, optimizer, weights, silos):
    total = {name: torch.zeros_like(value) for name, value in weights.items()}
    for x, y in silos:
        model.load_state_dict(weights)
        for rows in torch.randint(len(x), (LOCAL_STEPS, BATCH)):
            optimizer.zero_grad()
            F.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        for name, value in model.state_dict().items():
            total[name].add_(value, alpha=1 / len(silos))
    return total


def participate(model, optimizer, silos, held_out):
    while True:
        kind, content = receive(SERVER)
        if kind == "finish":
            return
        if kind == "model_para":
            send("model_para", fit_silos(model, optimizer, content, silos), SERVER)
        else:
            model.load_state_dict(content)
            with torch.no_grad():
                loss = F.cross_entropy(model(held_out[0]), held_out[1]).item()
            send("metrics", {"loss": loss}, SERVER)


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    centres = torch.randn(10, 196) * 0.25
    labels = torch.randint(10, (SILOS + 1, 1000))
    held_out, *silos = [(centres[y] + torch.randn(len(y), 196), y) for y in labels]
    model = nn.Sequential(
        nn.Linear(196, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    dist.barrier()
    start = time.perf_counter()
    if dist.get_rank() == SERVER:
        loss = serve(model)
        print(f"train_s={time.perf_counter() - start:.3f} loss={loss:.4f}")
    else:
        participate(model, optimizer, silos, held_out)
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
