"""Hugging Face's arguments are changed, and given to paste, in the way that the job makes them."""

import shlex
import sys

import pytest

from mlprobe.analyzers.platforms.parsed_arguments import as_flags
from mlprobe.trials.outcome import to_paste
from mlprobe.trials.variant import Variant
from mlprobe.trials.window import Window
from tests.agents.inside.test_reader import started
from tests.harness import require_module
from tests.trials.test_changes import JOBS, candidate

JOB = JOBS / "own_arguments.py"
CHANGED = "settings 3 True"


def tried(bench_for, *flags):
    require_module("transformers")
    changes = (
        candidate("more_loaders", "trainer", count=3),
        candidate("persistent_loaders", "trainer"),
    )
    bench = bench_for([sys.executable, str(JOB), *flags], Window("backward pass", 1, 4))
    run = bench.measure(Variant(changes), 200)
    assert run.step_s, run.reason
    (log,) = bench.folder.glob("runs/*/output.log")
    assert CHANGED in log.read_text()
    return [to_paste(change, run) for change in changes]


def test_a_subclass_is_changed_at_the_line_that_makes_it(bench_for):
    line = JOB.read_text().splitlines().index("else:") + 2
    comment = f"# Set in the arguments of TrainingArguments(...) at {JOB.name}:{line}:"
    assert tried(bench_for)[0] == f"{comment}\ndataloader_num_workers=3,"


def test_parsed_arguments_are_given_as_flags_that_do_the_same(bench_for):
    had = ["--output_dir", "out", "--dataloader_num_workers", "1"]
    flags = shlex.split("\n".join(tried(bench_for, *had)), comments=True)
    with started(sys.executable, *had, *flags, script=JOB) as job:
        assert job.version == CHANGED
        job.until(reader := job.reader(), lambda _: not reader.settings.found)
    (parser,) = (one for one in reader.settings.found.values() if one.variable == "parser")
    assert parser.settings["makes_training_arguments"] is True


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ("bf16=True,\neval_steps=0.2,", "--bf16 True --eval_steps 0.2"),
        ("torch_compile_mode='reduce-overhead',", "--torch_compile_mode reduce-overhead"),
        ("accelerator_config={'a': True},", """--accelerator_config '{"a": true}'"""),
    ],
)
def test_only_the_trainers_arguments_become_flags(arguments, flags):
    other = "# Set in the arguments of DataLoader(...):\nnum_workers=2,"
    code = f"# Set in the arguments of TrainingArguments(...) at a.py:3:\n{arguments}\n{other}"
    assert as_flags(code).split("\n", 1)[1] == f"{flags}\n{other}"
