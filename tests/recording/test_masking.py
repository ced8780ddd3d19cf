"""No credential is recorded or shown, and what a reader needs still is."""

import gzip
import json
import os
import random
import re
import shlex
import sys

import msgspec
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlprobe as api
from mlprobe.agents.hosts import connection
from mlprobe.agents.sensors.python.source import SourceFiles
from mlprobe.errors import MlprobeError
from mlprobe.importers.traces.trace import read_trace
from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.framing import CURRENT, expand
from mlprobe.recording.masking.commands import mask_command
from mlprobe.recording.masking.echoes import mask_echo
from mlprobe.recording.masking.files import mask_file
from mlprobe.recording.masking.labels import mask_job_id, mask_message, mask_stage_name
from mlprobe.recording.masking.rows import mask_cells
from mlprobe.recording.masking.source import mask_source
from mlprobe.recording.migrations.chunks import Format1
from mlprobe.recording.schema import TABLES
from mlprobe.recording.tail import Tail
from mlprobe.recording.writer import chunk_of
from mlprobe.study.cells import Cell
from mlprobe.study.places import Hosts
from tests.harness import mlprobe, profile, verdict
from tests.recording import masking_samples as samples
from tests.recording.credentials import MESSAGES, STAGES, Planter
from tests.recording.test_format import FORMAT_1

TEXT_MASKS = (mask_source, mask_message, mask_stage_name, mask_job_id, mask_file)


@pytest.mark.parametrize(
    "line",
    [
        "torchrun --nproc-per-node 2 train.py --lr 3e-4 --model resnet50 --data /data/imagenet",
        "/opt/conda/bin/python3.11 -P -u -m torch.distributed.run --rdzv-endpoint node1:29500 a.py",
        "train.py fit --tokenizer gpt2 --max-tokens=512 --pad_token_id 0 --max_steps 1000000",
        "python run.py --model_name_or_path meta-llama/Llama-3.1-8B --bf16 optimizer=adamw lr=0.1",
        "java -Xmx1g -XX:+UseG1GC org.apache.spark.deploy.SparkSubmit --master local[2]"
        " --conf spark.executor.memory=2g job.py s3a://bucket/clicks",
        "java org.apache.spark.executor.CoarseGrainedExecutorBackend --executor-id 0 --cores 4",
        "mpirun -np 4 env OMP_NUM_THREADS=1 CUDA_VISIBLE_DEVICES=0,1 ./solver configs/base.yaml",
    ],
)
def test_ordinary_commands_stay_whole(line):
    command = line.split()
    assert mask_command(command) == command


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        (
            "mysql -u root -phunter2 -p 1234 --db-pass /a/b",
            "mysql -u *** -p*** -p *** --db-pass ***",
        ),
        ("bash -c 'wandb login hunter2'", "bash -c ***"),
        ("echo swordfish", "echo ***"),
        ("curl https://me:a/b@host:80/x?y", "curl https://***@host:80/***?***"),
        (
            "python -c 'from multiprocessing.resource_tracker import main;main(5)'",
            "python -c 'from multiprocessing.resource_tracker import main; ***'",
        ),
        ("python /tmp/8f3a9c0d1e7b42a6/train.py", "python /tmp/***/train.py"),
    ],
)
def test_what_is_left_of_a_command(line, kept):
    assert mask_command(shlex.split(line)) == shlex.split(kept)


@pytest.mark.parametrize(
    "line",
    [
        'loss = model(batch["x"]).mean()',
        'dist.init_process_group("gloo", rank=0); x = x.to("cuda:0", dtype=torch.float32)',
        'torch.save({"model": nn.AdaptiveAvgPool2d(1), "lr": 3e-4}, "out/last.pt")',
        'rows = frame.groupBy("user").count().limit(1_000_000).sort(key=len)',
        'comm.bcast(", ".join(names), root=0)',
    ],
)
def test_ordinary_lines_stay_whole(line):
    assert mask_source(line) == line


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ('login("me", "hunter2")  # or hunter3', 'login("***", "***")'),
        ("connect(pin=1234, port=5432, other=31415926)", "connect(pin=***, port=5432, other=***)"),
        ('run("""select hunter2', 'run("""***"""'),
        ('hunter2""", f())', "***"),
        ('f(f"{g("hunter2")}")', 'f(f"***"'),
    ],
)
def test_what_is_left_of_a_line(line, kept):
    assert mask_source(line) == kept


def masked_command(line):
    return shlex.join(mask_command(shlex.split(line)))


@pytest.mark.parametrize(
    ("mask", "forms", "secrets"),
    [
        (masked_command, samples.SECRET_COMMANDS, samples.CHOSEN + samples.DRAWN),
        (mask_source, samples.SECRET_LINES, samples.CHOSEN + samples.DRAWN),
        (mask_message, samples.SECRET_MESSAGES, samples.CHOSEN + samples.DRAWN),
        (mask_file, samples.SECRET_FILES, samples.CHOSEN + samples.DRAWN),
        (mask_file, samples.DRAWN_FILES, samples.DRAWN),
    ],
)
def test_no_made_up_secret_survives(mask, forms, secrets):
    kept = [(secret, mask(form.format(secret))) for form in forms for secret in secrets]
    assert [text for secret, text in kept if secret in text] == []
    assert [text for _, text in kept if mask(text) != text] == []


def test_what_training_programs_are_given_and_say_stays_whole():
    lines = [f"python a.py --x 1 {arguments}" for arguments in samples.ORDINARY_ARGUMENTS]
    commands = [shlex.split(line) for line in lines + samples.ORDINARY_COMMANDS]
    assert list(map(mask_command, commands)) == commands
    assert list(map(mask_source, samples.ORDINARY_LINES)) == samples.ORDINARY_LINES


def test_ordinary_files_keep_their_names_and_masked_ones_stay_apart():
    for file in (
        *("/home/jo/My Project (v2)/train_gpt2xl.py", "<string>", "<eval_with_key>.12"),
        *("/tmp/ipykernel_4711/2837465019.py", "<ipython-input-3-5f2b9c0d1e7a>", "jvm:a.B$1"),
        "/opt/env/lib/python3.11/site-packages/81d243bd2c585b0f4821__mypyc/_C.py",
    ):
        assert mask_file(file) == file
    assert len({mask_file(f"/srv/{secret}/train.py") for secret in samples.DRAWN}) == 5


def test_a_frames_module_keeps_no_more_than_its_file():
    cells = [0, "f", "https://hooks.example/swordfish", "__main__.swordfish", 1]
    cells += [1, "g", f"/srv/{samples.DRAWN[0]}/site-packages/torch/a.py", "torch.a", 2]
    assert mask_cells("frames", cells, TABLES)[3::5] == ["__main__.***", "torch.a"]
    assert "swordfish" not in cells[2] and samples.DRAWN[0] not in cells[7]


def test_an_echo_keeps_the_cause_and_the_host():
    said = "ssh: connect to host gpu-node17 port 22: Connection refused"
    assert mask_echo(said, ["ssh", "-o", "BatchMode=yes"], ["gpu-node17"]) == said
    assert mask_echo("bad login Falcon2024.", ["connect"], ["far"]) == "bad login ***."


def test_a_line_inside_a_literal_is_not_taken_for_code():
    source = SourceFiles().of_text('run(f"""\npassword hunter2 {fetch()}\n""")')
    assert (source.text(2), source.calls(2)) == ("", ["builtins.fetch"])


def test_our_own_advice_and_sparks_call_sites_stay_whole():
    for message in (
        "Set kernel.yama.ptrace_scope=0, or add --cap-add SYS_PTRACE. Connect as me@HOST.",
        "This kernel has no /proc/PID/schedstat. Pass --conf spark.eventLog.enabled=true.",
        "C2 CompilerThre",
    ):
        assert mask_message(message) == message
    for name in ("treeAggregate at RDDLossFunction.scala:61", "$anonfun$run$1 at <console>:24"):
        assert mask_stage_name(name) == name


@pytest.mark.parametrize("seed", range(4))
def test_no_planted_credential_survives_and_masking_twice_changes_nothing(seed):
    for round_ in range(50):
        planter = Planter(random.Random(f"{seed} {round_}"))
        commands = [mask_command(["train", *planter.command()]) for _ in range(5)]
        assert list(map(mask_command, commands)) == commands
        kept = [" ".join(command) for command in commands]
        for mask, texts in [
            (mask_source, planter.lines()),
            (mask_message, planter.texts(MESSAGES) + planter.texts(["Bad: {}"], opaque=True)),
            (mask_stage_name, planter.texts(STAGES)),
            (mask_job_id, planter.texts(["{}"], opaque=True)),
        ]:
            kept += (masked := list(map(mask, texts)))
            assert list(map(mask, masked)) == masked
        assert [(text, planter.found_in(text)) for text in kept if planter.found_in(text)] == []


PARTS = "- -- -p -c -m = / . .py : @ ? # * \" ' \\ ( [ ] { , f a Z 7 é key data s3:// a1b2c3d4e5f6"
TEXTS = st.lists(st.sampled_from([*PARTS.split(), " ", "\n", "\udce9"]), max_size=8).map("".join)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(TEXTS, max_size=5))
def test_masking_any_text_twice_changes_nothing(texts):
    assert mask_command(once := mask_command(texts)) == once
    for mask in TEXT_MASKS:
        assert mask(line := mask("".join(texts))) == line


def contents_of(folder):
    """Everything under a folder as text, with whatever is compressed expanded."""
    parts = []
    for path in filter(os.path.isfile, folder.rglob("*")):
        if path.suffix == ".mlprobe":
            with path.open("rb") as file:
                file.readline()
                parts += (expand(c.body) for c in ChunkFile(path).framing.walk(file) if c.body)
        elif path.suffix == ".parquet":
            parts.append(pd.read_parquet(path).to_csv().encode())
        else:
            parts.append(
                gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            )
    return b"\n".join(parts).decode(errors="replace")


def export_all(run, folder):
    for kind in ("perfetto", "parquet"):
        done = mlprobe("export", "--to", kind, run, "-o", folder / kind)
        assert done.returncode == 0, done.stderr


JOB = """
import ctypes, subprocess, time
env = {{}}
def f(*arguments, **options):
    time.sleep(0.08)
login = f
ctypes.CDLL(None).prctl(15, {name!r}.encode())
children = [subprocess.Popen(["sh", "-c", "read _", *c], stdin=-1) for c in {commands!r}]
{lines}
"""


def test_no_planted_credential_reaches_the_recording_the_report_or_an_export(tmp_path):
    planter, out = Planter(random.Random(0)), tmp_path / "out"
    planter.planted.append(name := "9fK2xQ7bLm4Zr8T")
    commands = [planter.command() for _ in range(20)]
    script = tmp_path / "job.py"
    script.write_text(JOB.format(name=name, commands=commands, lines="\n".join(planter.lines())))
    variables = {key: planter.credential() for key in ("TORCHELASTIC_RUN_ID", "DMLC_ROLE", "OTHER")}
    profile(out, sys.executable, script, *planter.command(), env=os.environ | variables)
    export_all(out, out)
    contents = contents_of(out)
    assert 'f(url="' in contents and "--db-pass" in contents
    assert planter.found_in(contents) == []


COMPILES = """
import time
while time.process_time() < 0.6:
    exec(compile("sum(range(1_000_000))", "https://bob:Falcon2024@git.example/{}", "exec"))
"""


def test_no_secret_in_a_files_name_or_a_rendezvous_id_is_kept_or_shown(tmp_path):
    folder, name, rendezvous = samples.DRAWN[:3]
    (tmp_path / folder).mkdir()
    (script := tmp_path / folder / "job.py").write_text(COMPILES.format(name))
    environment = os.environ | {"TORCHELASTIC_RUN_ID": rendezvous}
    done = mlprobe("run", "--", sys.executable, script, cwd=tmp_path, env=environment)
    [run] = (tmp_path / "reports").iterdir()
    shown = contents_of(run) + run.name + done.stderr
    assert done.returncode == 0 and "/job.py" in contents_of(run)
    assert [secret for secret in (folder, name, rendezvous, "Falcon2024") if secret in shown] == []


@pytest.mark.parametrize("verb", ["run", "study"])
def test_what_an_ssh_program_echoes_is_masked(tmp_path, verb):
    ssh = """sh -c 'echo "Permission denied for $0 and $WORD" >&2' swordfish"""
    arguments = [verb, "-o", tmp_path, "--hosts", "far", "--ssh", ssh]
    if verb == "run":
        arguments += ["--", "sleep", "1"]
    done = mlprobe(*arguments, env=os.environ | {"WORD": "Falcon2024"})
    shown = done.stderr + contents_of(tmp_path)
    assert "Permission denied for" in shown
    assert "swordfish" not in shown and "Falcon2024" not in shown


def test_a_studys_logs_of_a_host_are_masked(tmp_path):
    ssh = ["sh", "-c", 'echo "Welcome $0"; echo "Refused $0" >&2; exit 1', "swordfish"]
    with pytest.raises(MlprobeError, match=r"\*\*\*"):
        Hosts(connection.Hosts(["far"], ssh, None)).run(Cell("pmls", "logreg", None, 1), tmp_path)
    assert "***" in contents_of(tmp_path) and "swordfish" not in contents_of(tmp_path)


@pytest.mark.parametrize("category", ["user_annotation", "cpu_op"])
def test_the_names_in_a_trace_are_masked(tmp_path, category):
    names = [
        (category, "fetch https://bob:Falcon2024@data.example/a"),
        ("python_function", f"/srv/{samples.DRAWN[0]}/train.py(3): main"),
        ("cpu_op", "aten::mm"),
    ]
    events = [
        {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": 1, "ts": 100 * at, "dur": 90}
        for at, (cat, name) in enumerate(names, start=1)
    ]
    (path := tmp_path / "a.json").write_text(json.dumps({"traceEvents": events}))
    fetch, function, operator = (label.name for label in read_trace(path).labels)
    assert (fetch, operator) == ("fetch https://***@data.example/***", "aten::mm")
    assert re.fullmatch(r"/srv/\*{3}\w{4}/train.py\(3\): main", function)


def test_an_older_recording_is_masked_as_it_is_read(tmp_path):
    def old_chunk(content, t_us):
        return Format1().pack(t_us, chunk_of(content, t_us)[CURRENT.head_bytes :])

    planter = Planter(random.Random(1))
    file, path = ChunkFile(next(FORMAT_1.glob("*.mlprobe"))), tmp_path / "old.mlprobe"
    header = msgspec.structs.asdict(file.header) | {"command": ["train", *planter.command()]}
    content = Format1.first_line + old_chunk(header, 0)
    for t_us, chunk in file.timed_chunks():
        for table, column, text in [
            ("processes", 4, lambda: ["train", *planter.command()]),
            ("sources", 1, lambda: planter.chance.choice(planter.lines())),
            ("sensors", 3, lambda: planter.chance.choice(planter.texts(MESSAGES))),
        ]:
            cells = chunk.get(table, [])
            for index in range(column, len(cells), len(file.layouts[table].split())):
                cells[index] = text()
        content += old_chunk(chunk, t_us)
    path.write_bytes(content)
    assert planter.found_in(contents_of(tmp_path))

    out, tail = tmp_path / "out", Tail(ChunkFile(path), keep_s=60)
    said = [mlprobe("report", path, "-o", out), mlprobe("compare", path, out / "summary.json")]
    assert [done.returncode for done in said] == [0, 0]
    export_all(path, out)
    tail.poll()
    shown = contents_of(out) + repr([said, tail.header, tail.named])
    assert "--lr" in shown
    assert planter.found_in(shown) == []


def test_the_stage_names_of_an_imported_log_are_masked(tmp_path):
    planter = Planter(random.Random(2))
    events = [{"Event": "SparkListenerApplicationStart", "Timestamp": 1000}]
    for stage, name in enumerate(["count at job.py:3", *planter.texts(STAGES)]):
        task = {"Launch Time": 1000, "Finish Time": 2000, "Executor ID": "0"}
        events += [
            {
                "Event": "SparkListenerStageSubmitted",
                "Stage Info": {"Stage ID": stage, "Stage Name": name},
            },
            {"Event": "SparkListenerTaskEnd", "Stage ID": stage, "Task Info": task},
        ]
    (tmp_path / "log").write_text("".join(json.dumps(event) + "\n" for event in events))
    summary = json.dumps(api.load(tmp_path / "log").summary)
    assert "count at job.py:3" in summary
    assert planter.found_in(summary) == []


FORKS = """
import os, time
for _ in range(30):
    if not os.fork():
        time.sleep(2)
        os._exit(0)
while time.process_time() < 2.5:
    sum(range(10_000))
"""


def test_ten_thousand_arguments_give_a_small_summary_and_a_verdict(tmp_path):
    files = [f"/data/part-{n}.csv" for n in range(10_000)]
    summary = profile(tmp_path, sys.executable, "-c", FORKS, *files)
    assert summary["processes"][0]["command"][3:] == [*files[:11], "..."]
    # Its flows are other tests' short connections.
    assert len(json.dumps(summary | {"flows": []})) < 100_000
    assert verdict(summary) == "cpu"
    flags = mask_command(["train", *(f"--x={n}" for n in range(10_000))])
    assert len(flags) < 200 and mask_command(flags) == flags
