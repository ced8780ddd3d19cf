"""What a stack means, from frames written out by hand."""

import pytest

from mlprobe.analyzers.reduce.stacks import interpret
from mlprobe.analyzers.reduce.training_thread import candidates
from mlprobe.analyzers.tables.code import _handing_over, _telling_frame
from mlprobe.recording.header import Header
from mlprobe.recording.reader import Recording, as_table
from mlprobe.recording.schema import TABLES

STANDARD = {"runpy", "threading", "pickle", "selectors", "http", "socket"}


def read(*stacks):
    """Each is "module.function[:line] ...", outermost first. Only `train` is not installed."""
    frames, nodes, leaves = {}, {}, []
    for stack in stacks:
        node = -1
        for name in stack.split():
            node = nodes.setdefault((node, frames.setdefault(name, len(frames))), len(nodes))
        leaves.append(node)
    cells = {"frames": [], "stacks": [cell for key, n in nodes.items() for cell in (n, *key)]}
    for name, serial in frames.items():
        path, _, line = name.partition(":")
        module, _, function = path.rpartition(".")
        top = module.partition(".")[0]
        folder = "/lib/python3.11" if top in STANDARD else "/lib/python3.11/site-packages"
        file = f"{'/job' if top == 'train' else folder}/{module.replace('.', '/')}.py"
        cells["frames"] += [serial, function, file, module, int(line or 1)]
    tables = {name: as_table(layout, cells.get(name, [])) for name, layout in TABLES.items()}
    meanings = interpret(Recording(Header(node="", started_at=0, command=[]), tables, True))
    return [meanings[leaf] for leaf in leaves]


CALL = "torch.nn.modules.module._call_impl"
BACKWARD = "torch._tensor.backward torch.autograd.backward"


@pytest.mark.parametrize(
    ("stack", "section"),
    [
        (f"train.main {CALL} train.forward", "forward"),
        (f"train.main train.evaluate {CALL}", "forward"),  # until the samples' order says more
        (f"train.main train.log_mel_spectrogram {CALL}", "forward"),
        (f"train.main train.gradient_checkpoint {CALL}", "forward"),
        ("train.main train.log_scores http.client.getresponse", "logging"),
        (f"train.main {BACKWARD} {CALL}", "backward"),  # activation checkpointing
        (f"train.main torch.optim.adam.step train.closure {BACKWARD}", "backward"),
        (f"train.main torch.utils.data.dataloader.__next__ {CALL}", "data"),  # a transform
        (f"train.main {CALL} torch._dynamo.convert_frame.__call__", "compilation"),
        ("train.main torch.serialization.save pickle.dump", "checkpoint"),
        ("train.main sklearn.metrics.f1_score", "other"),
    ],
)
def test_the_outer_frames_give_the_section(stack, section):
    assert read(stack)[0].section == section


def test_a_function_that_trains_is_not_evaluation_whatever_its_name():
    stacks = read(f"train.test_model:5 {CALL}", f"train.test_model:6 {BACKWARD}")
    assert [stack.section for stack in stacks] == ["forward", "backward"]


def test_the_rest_of_a_line_goes_with_the_one_thing_that_it_calls():
    assert read("train.main:5", f"train.main:5 {CALL}")[0].section == "forward"


def test_an_installed_program_is_the_users_code():
    [stack] = read("runpy._run_code acme.cli.main acme.loop.step zmq.sugar.socket.send")
    assert [frame.function for frame in stack.site] == ["main", "step"]


def test_an_installed_program_that_calls_the_users_code_is_a_framework():
    idle, working = read("acme.worker.serve", "acme.worker.serve train.task")
    assert (idle.site, [frame.function for frame in working.site]) == ((), ["task"])


def test_a_librarys_own_thread_is_not_the_users_code():
    assert read("threading._bootstrap acme.monitor.run")[0].site == ()


def test_under_one_line_that_holds_the_loop_the_frameworks_lines_are_shown():
    fit = "train.main acme.trainer.fit"
    stacks = read(
        f"{fit}:7 {BACKWARD}", f"{fit}:6 train.loss {CALL}", f"{fit}:8 torch.optim.sgd.step"
    )
    line = _handing_over([(stack, 1.0) for stack in stacks])
    places = [_telling_frame(stack, line).place for stack in stacks]
    assert places == ["trainer.py:7", "train.py:1", "trainer.py:8"]


def test_one_call_that_takes_all_the_time_stays_under_the_users_line():
    [stack] = read(f"train.main:9 {BACKWARD}")
    assert _telling_frame(stack, _handing_over([(stack, 1.0)])).place == "train.py:9"


@pytest.mark.parametrize(
    ("first", "second", "lead"),
    [
        ("acme.worker.serve", f"threading._bootstrap train.loop {BACKWARD}", 1),
        ("train.main threading.join", "threading._bootstrap train.loop", 1),
        (f"train.main {BACKWARD}", "threading._bootstrap train.watch", 0),
        (f"train.main {CALL}", "threading._bootstrap torch.utils.data.dataloader.__next__", 0),
    ],
)
def test_the_thread_that_trains_leads_whichever_it_is(first, second, lead):
    threads = as_table("tid run_us life_us transport", [40, 10, 100, 0, 41, 90, 100, 0])
    times = {thread: [(stack, 1.0)] for thread, stack in enumerate(read(first, second))}
    assert candidates(threads.astype({"transport": bool}), 40, times)[0] == lead


def test_loading_a_class_for_an_object_is_not_serialization():
    reading = "java.lang.Thread.run java.io.ObjectInputStream.readObject"
    stacks = read(reading, f"{reading} java.lang.ClassLoader.loadClass java.util.zip.Inflater.read")
    assert [stack.label.activity for stack in stacks] == ["serialization", "compute"]
