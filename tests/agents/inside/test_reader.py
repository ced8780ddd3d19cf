"""The reader, on a real job that is stopped at random moments, so that no reading is torn.

OTHER_TORCHES may list more interpreters, with colons between, each with its own PyTorch.
"""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mlprobe.agents.sensors.python.cpython.frames import FrameReader
from mlprobe.agents.sensors.python.cpython.interpreter import TORN, Interpreter
from mlprobe.agents.sensors.torch import graph, tensors
from mlprobe.agents.sensors.torch.libraries import find_symbols
from mlprobe.agents.sensors.torch.reader import InsideReader

JOB = Path(__file__).with_name("job.py")
PYTHONS = [sys.executable, *filter(None, os.environ.get("OTHER_TORCHES", "").split(":"))]
HEAD = "head.9fK2xQ7bLm4Zr8T"
CLASSES = {
    "": "Net",
    "stem": "Sequential",
    "stem.0": "Conv2d",
    "stem.1": "GELU",
    "blocks.0": "Linear",
    "blocks.1": "Linear",
    HEAD: "Linear",
}
IMAGES, MAPS = (32, 3, 32, 32), (32, 16, 16, 16)
SHAPES = {
    ("stem.0", "conv2d"): (IMAGES, (16, 3, 3, 3), (16,)),
    ("stem.1", "gelu"): (MAPS,),
    ("blocks.0", "linear"): ((32, 16, 256), (48, 256), (48,)),
    ("blocks.1", "linear"): ((32, 16, 48), (256, 48)),
    ("", "matmul"): ((32, 16, 256), (32, 256, 16)),
    ("stem.0", "ConvolutionBackward0"): (MAPS, None, (16, 3, 3, 3), (16,)),
    ("stem.1", "GeluBackward0"): (MAPS, MAPS),
    (HEAD, "AddmmBackward0"): ((512, 256), (256,), (512, 256), (256, 256)),
    ("blocks.1", "MmBackward0"): ((512, 256), (512, 48), None),  # its weight is frozen
    ("", "BmmBackward0"): ((32, 16, 16), (32, 16, 256), (32, 256, 16)),
}


def finish(search):
    try:
        while True:
            next(search)
    except StopIteration as end:
        return end.value


class Job:
    def __init__(self, process):
        self.process = process
        self.version = process.stdout.readline().strip()
        self.interpreter = Interpreter(process.pid)
        self._frames = FrameReader(self.interpreter, lambda frame: 0)
        self._times_us = itertools.count(10_000_000, 20_000)

    def reader(self):
        reader = InsideReader(self.process.pid, self.interpreter)
        reader.libraries.relist(0)
        for name in ("libc10.so", "libtorch_cpu.so"):
            base, path = reader.libraries.bases[name]
            reader.variables.add(base, finish(find_symbols(path)))
        return reader

    def samples(self, reader):
        """Without end. The job runs only between them."""
        chance, pid = random.Random(0), self.process.pid
        while True:
            os.kill(pid, signal.SIGCONT)
            time.sleep(chance.uniform(0.0002, 0.002))
            os.kill(pid, signal.SIGSTOP)
            os.waitpid(pid, os.WUNTRACED)
            t_us, threads = next(self._times_us), []
            with contextlib.suppress(*TORN):
                threads = self.interpreter.threads()
            for tid, state in threads:
                copies = []
                with contextlib.suppress(*TORN):
                    copies = self._frames.copies if self._frames.stack(state, tid, t_us) else []
                if copies and (inside := reader.read(state, copies, t_us)):
                    yield inside

    def until(self, reader, missing):
        """The distinct samples, once `missing` finds that they lack nothing."""
        seen, deadline = set(), time.monotonic() + 90
        for inside in self.samples(reader):
            seen.add(inside)
            if not (lacking := missing(seen)):
                return seen
            assert time.monotonic() < deadline, lacking


@contextlib.contextmanager
def started(python, *arguments, script=JOB):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [python, script, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            job = Job(process)
            yield job
            job.interpreter.close()
        finally:
            process.kill()


@pytest.fixture(scope="module", params=PYTHONS, ids=lambda path: Path(path).parents[1].name)
def job(request):
    with started(request.param) as job:
        yield job


def named(seen):
    return {(inside.module, inside.operator) for inside in seen if inside.model and inside.shapes}


def test_each_operator_has_its_module_and_exact_shapes_forward_and_backward(job):
    seen = job.until(job.reader(), lambda seen: SHAPES.keys() - named(seen))
    for inside in (inside for inside in seen if inside.model):
        assert (inside.model, inside.module_class) == ("Net", CLASSES[inside.module])
        if inside.shapes and (key := (inside.module, inside.operator)) in SHAPES:
            assert inside.shapes == SHAPES[key]
            assert (set(inside.dtypes) - {""}, inside.device) == ({"float32"}, "cpu")
            assert inside.backward == ("Backward" in inside.operator)
        if inside.operator == "conv2d" and inside.shapes:
            assert inside.options == ((2, 2), (1, 1), (1, 1), (1,))
    for operator in ("ConvolutionBackward0", "GeluBackward0", "MmBackward0", "BmmBackward0"):
        modules = {inside.module for inside in seen if inside.operator == operator and inside.model}
        assert modules == {module for module, name in SHAPES if name == operator}


def test_grad_mode_and_the_training_flag_tell_evaluation_from_training(job):
    def modes(seen):
        return {(i.grad, i.training, i.autocast) for i in seen if i.operator == "linear"}

    wanted = {(1, 1, "off"), (0, 0, "off")}
    assert modes(job.until(job.reader(), lambda seen: wanted - modes(seen))) == wanted


def test_numpy_and_a_function_written_in_python_are_named(job):
    wanted = {("numpy.linalg.svd", ((240, 160),)), ("SquareBackward", ((32, 16, 16),) * 2)}
    seen = job.until(job.reader(), lambda seen: wanted - {(i.operator, i.shapes) for i in seen})
    assert {i.dtypes for i in seen if i.operator == "numpy.linalg.svd" and i.shapes} == {
        ("float32",)
    }


@pytest.mark.parametrize("python", PYTHONS, ids=lambda path: Path(path).parents[1].name)
def test_autocast_is_read_on_a_second_thread(python):
    def casts(seen):
        return {(i.grad, i.autocast) for i in seen if i.operator == "linear" and i.autocast}

    def missing(seen):
        halves = any(i.operator == "AddmmBackward0" and "bfloat16" in i.dtypes for i in seen)
        return wanted - casts(seen) or not halves

    wanted = {(1, "bfloat16"), (0, "off")}
    with started(python, "thread") as job:
        assert casts(job.until(job.reader(), missing)) == wanted


def test_settings_are_exact_and_a_computed_length_is_not_guessed(job):
    reader = job.reader()
    job.until(reader, lambda seen: not (reader.padding.elements and reader.settings.found))
    found = list(reader.settings.found.values())
    loaders = {f.settings["batch_size"]: f for f in found if f.owner == "DataLoader"}
    lengths = {size: f.settings.get("dataset_length") for size, f in loaders.items()}
    assert lengths == {32: 64, 2: None, 3: 77, 4: None, 5: 96}
    assert [size for size, f in loaders.items() if f.settings["iterable"]] == [2]
    loader = loaders[32]
    assert (loader.variable, loader.file) == ("loader", str(JOB))
    assert JOB.read_text().splitlines()[loader.line - 1].endswith("# the loader")
    assert loader.settings.items() >= {"sampler": "RandomSampler", "num_workers": 0}.items()
    (optimizer,) = (f.settings for f in found if f.owner == "Optimizer")
    assert optimizer.items() >= {"class": "SGD", "foreach": False, "fused": None}.items()
    elements, padded, beyond_longest = reader.padding
    assert (padded / elements, beyond_longest / elements) == (0.35, 0.3)
    assert reader.libraries.torch_version() == job.version
    torch = {"detect_anomaly": False, "num_threads": 1, "num_interop_threads": None}
    assert reader.variables.settings() == torch


def test_layouts_that_do_not_fit_give_no_shapes_and_leave_the_names(job, monkeypatch):
    monkeypatch.setattr(tensors, "_LAYOUTS", [tensors.Layout(16, 24, 40), tensors.Layout(8, 8, 48)])
    monkeypatch.setattr(graph, "_LAYOUTS", [graph.Layout(1, 11, 2), graph.Layout(3, 10, 3)])
    reader, wanted = job.reader(), {("stem.0", "conv2d"), ("", "ConvolutionBackward0")}

    def missing(seen):
        too_few = min(reader.tensors.misfits, reader.graph.misfits) < 10
        return wanted - {(i.module, i.operator) for i in seen} or too_few

    seen = job.until(reader, missing)
    assert not [i for i in seen if i.shapes and not i.operator.startswith("numpy")]
    assert (reader.tensors.layout, reader.graph.layout) == (None, None)


class Garbled:
    """An interpreter in whose memory some words are random, or are other words that were read."""

    def __init__(self, interpreter, chance):
        self._interpreter, self._chance, self._words = interpreter, chance, [0]
        self.layout, self.version = interpreter.layout, interpreter.version

    def read(self, address, size):
        content, chance = self._interpreter.read(address, size), self._chance
        if size % 8 or not size or chance.random() > 0.03:
            return content
        words = memoryview(bytearray(content)).cast("Q")
        return self._spoilt(words).tobytes()

    def word(self, address):
        self._words.append(word := int.from_bytes(self.read(address, 8), "little"))
        return word

    def _spoilt(self, words):
        for place in range(len(words)):
            choices = (0, self._chance.getrandbits(64), self._chance.choice(self._words))
            words[place] = self._chance.choice(choices)
        return words


def test_garbage_gives_no_crash_and_no_name_that_the_job_does_not_have(job):
    package = Path(job.reader().libraries.bases["libtorch_cpu.so"][1]).parent
    operators = set()
    real, job.interpreter = job.interpreter, Garbled(job.interpreter, random.Random(1))
    job.interpreter.threads = real.threads
    try:
        for _ in range(4):
            for inside in itertools.islice(job.samples(job.reader()), 150):
                operators.add(inside.operator)
                assert not inside.model or inside.module_class in CLASSES.values()
                assert set(inside.module.split(".")) <= set(".".join(CLASSES).split("."))
    finally:
        job.interpreter = real
    assert {"conv2d", "AddmmBackward0"} <= operators
    text = (package / "libtorch_python.so").read_bytes()
    ours = (
        "",
        "SquareBackward",
        "getitem",
        "compare",
        "_record_function_enter_new",
        "_record_function_exit",
    )
    unknown = {name for name in operators if name not in ours and name.encode() not in text}
    assert {name for name in unknown if not name.startswith("numpy.")} == set()


WRAPPED = """
import torch
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

torch.set_num_threads(1)
distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
# Only the first layer learns, so no parameter is near the later layers' nodes.
frozen = nn.Sequential(*(nn.Tanh() for _ in range(40)), nn.Linear(128, 2048, bias=False))
net = nn.Sequential(nn.Linear(128, 128), frozen.requires_grad_(False))
model = nn.parallel.DistributedDataParallel(net, bucket_cap_mb=5)
model.register_comm_hook(None, fp16_compress_hook)
print(flush=True)
while True:
    model(torch.ones(128, 128)).mean().backward()
"""


def test_a_wrapper_has_its_settings_and_a_frozen_layer_its_backward_operator(tmp_path):
    (script := tmp_path / "wrapped.py").write_text(WRAPPED)
    wanted = {("module.0", "AddmmBackward0"), ("module.1.40", "MmBackward0")}
    with started(sys.executable, script=script) as job:
        seen = job.until(reader := job.reader(), lambda seen: wanted - named(seen))
    assert {module for module, name in named(seen) if name == "MmBackward0"} == {"module.1.40"}
    (wrapper,) = reader.settings.found.values()
    assert (wrapper.owner, wrapper.variable) == ("DistributedDataParallel", "model")
    settings = {"comm_hook": "fp16_compress_hook", "bucket_bytes_cap": 5 << 20}
    settings["parameter_bytes"] = 4 * (128 * 129 + 128 * 2048)
    assert wrapper.settings.items() >= settings.items()
