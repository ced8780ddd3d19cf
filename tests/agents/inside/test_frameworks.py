"""The reader, on jobs that are compiled or distributed."""

from pathlib import Path

import pytest

from tests.agents.inside.test_reader import PYTHONS, named, started

each_torch = pytest.mark.parametrize("python", PYTHONS, ids=lambda path: Path(path).parents[1].name)


def owners(reader):
    return {found.owner: found.settings for found in reader.settings.found.values()}


def has(settings, **wanted):
    return {name: settings.get(name, "absent") for name in wanted} == wanted


COMPILED = """
import torch
from torch import nn

torch.set_num_threads(1)
body = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 64))
model = nn.Sequential(torch.compile(body, backend="aot_eager"), nn.Linear(64, 512))
model(torch.ones(256, 128)).mean().backward()
print(flush=True)
while True:
    model(torch.ones(256, 128)).mean().backward()
"""


@each_torch
def test_a_compiled_part_is_one_backward_operator_of_its_module(python, tmp_path):
    (script := tmp_path / "compiled.py").write_text(COMPILED)
    wanted = {("0._orig_mod", "CompiledFunctionBackward"), ("1", "linear"), ("1", "AddmmBackward0")}
    with started(python, script=script) as job:
        seen = job.until(reader := job.reader(), lambda seen: wanted - named(seen))
    assert reader.modules.compiled
    assert {module for module, name in named(seen) if name == "CompiledFunctionBackward"} == {
        "0._orig_mod"
    }
    assert not [inside for inside in seen if inside.grad == 0 or inside.training == 0]
    (shapes,) = {i.shapes for i in seen if (i.module, i.operator) == ("1", "linear") and i.shapes}
    assert shapes == ((256, 64), (512, 64), (512,))


# The second rank is a fork, which ends when it loses the first.
TWO_RANKS = """
import os
import sys

import torch
from torch import distributed, nn
from torch.distributed import fsdp
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed.device_mesh import init_device_mesh

torch.set_num_threads(1)
rank = 0 if os.fork() else 1
distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
replicated = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(64, 512), nn.Linear(512, 32)), find_unused_parameters=True
)
first = fsdp.FullyShardedDataParallel(
    nn.Linear(32, 384),
    device_id=torch.device("cpu"),
    sharding_strategy=fsdp.ShardingStrategy.SHARD_GRAD_OP,
    mixed_precision=fsdp.MixedPrecision(reduce_dtype=torch.bfloat16),
    use_orig_params=True,
)
second = nn.Sequential(nn.Linear(384, 96))
fully_shard(second, mesh=init_device_mesh("cpu", (2,)))
scaler = torch.amp.GradScaler("cpu")
if not rank:
    print(flush=True)
while True:
    scaler.scale(second(first(replicated(torch.ones(1024, 64)))).mean()).backward()
"""


@each_torch
def test_one_of_two_ranks_has_its_operators_and_its_wrappers_settings(python, tmp_path):
    (script := tmp_path / "ranks.py").write_text(TWO_RANKS)
    shapes = {
        ("module.0", "linear"): ((1024, 64), (512, 64), (512,)),
        ("module.1", "AddmmBackward0"): ((1024, 32), (32,), (1024, 512), (512, 32)),
        ("_fsdp_wrapped_module", "linear"): ((1024, 32), (384, 32), (384,)),
        ("0", "linear"): ((1024, 384), (96, 384), (96,)),
    }
    with started(python, tmp_path / "store", script=script) as job:
        seen = job.until(reader := job.reader(), lambda seen: shapes.keys() - named(seen))
    for inside in seen:
        if inside.shapes and (key := (inside.module, inside.operator)) in shapes:
            assert inside.shapes == shapes[key]
    found = owners(reader)
    assert has(found["DistributedDataParallel"], find_unused_parameters=True, comm_hook=None)
    assert has(
        found["FullyShardedDataParallel"],
        sharding_strategy="SHARD_GRAD_OP",
        world_size=2,
        use_orig_params=True,
        cpu_offload=False,
        param_dtype=None,
        reduce_dtype="bfloat16",
    )
    assert found["FSDPModule"] == {"class": "FSDPSequential"}
    assert found["GradScaler"] == {"class": "GradScaler", "enabled": True}
