"""`with mlprobe.profile()`, and a profile in a notebook."""

import json
import os
import subprocess
import sys

import mlprobe
from benchmarks.generate import generate
from tests.harm import conditions
from tests.views.samples import SPELLED, hostile_job

PRELUDE = """
import json, linecache, os, signal, subprocess, sys, time
import mlprobe, psutil

def state():
    children = [child.pid for child in psutil.Process().children(recursive=True)]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return children, dict(os.environ), os.listdir("/proc/self/fd"), os.listdir(), mask

mlprobe.profile
before = state()
"""


def run(folder, script, prefix=()):
    """Return what the script leaves in `result`. It must leave nothing else, anywhere."""
    code = f"{PRELUDE}{script}\nassert state() == before\nprint(json.dumps(result))"
    done = subprocess.run(
        [*prefix, sys.executable, "-c", code],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder)},
        capture_output=True,
        text=True,
        timeout=120,
        start_new_session=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def test_it_records_a_cell_and_its_children_until_ctrl_c(tmp_path):
    script = """
from pickle import dumps as pack
rows = list(range(50_000))
loop = "while time.process_time() < until:\\n    packed = pack(rows)\\n"
for number, cell in enumerate(["from pickle import dumps as pack\\n", loop]):
    name = f"/nowhere/ipykernel_1/{number}.py"
    linecache.cache[name] = (len(cell), None, cell.splitlines(True), name)  # as IPython does
try:
    with mlprobe.profile() as run:
        child = subprocess.Popen(["sleep", "100"])
        until = time.process_time() + 2
        exec(compile(cell, name, "exec"))
        os.killpg(0, signal.SIGINT)
        time.sleep(100)
except KeyboardInterrupt:
    child.wait()
    result = [os.getpid(), child.pid], run.summary, type(run) is mlprobe.Profile, run._repr_html_()
"""
    (pids, summary, plain, card), said = run(tmp_path, script)
    assert [process["pid"] for process in summary["processes"]] == pids
    assert (summary["complete"], summary["exit_code"], plain, said) == (True, 130, True, "")
    assert max(summary["activities"], key=summary["activities"].get) == "serialization"
    assert "packed = pack(rows)" in card


def test_the_block_keeps_its_exception_and_a_fork_or_a_second_block_ends_nothing(tmp_path):
    script = """
result = []
try:
    with mlprobe.profile("../kept") as run:
        result.append(os.environ.get("MLPROBE_AGENT_PID", "").isdecimal())
        if not (pid := os.fork()):
            sys.exit()
        os.waitpid(pid, 0)
        for wrong in (lambda: run.summary, lambda: mlprobe.profile().__enter__()):
            try:
                wrong()
            except mlprobe.MlprobeError as error:
                result.append(str(error))
        time.sleep(0.5)
        {}["mine"]
except KeyError as error:
    result += error.args[0], run.summary["exit_code"], run.summary["wall_s"] >= 0.5
"""
    (here := tmp_path / "here").mkdir()
    powerless = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    (hooked, early, nested, *ending), _ = run(here, script, [*conditions.under_yama(), *powerless])
    assert hooked
    assert "once the `with` block has ended" in early
    assert "already in" in nested
    assert ending == ["mine", 1, True]
    assert {path.suffix for path in (tmp_path / "kept").iterdir()} == {".mlprobe", ".json", ".html"}


def test_the_block_runs_where_nothing_can_be_recorded(tmp_path):
    script = """
with mlprobe.profile("/dev/null/run") as run:
    result = ["ran", repr(run), run._repr_html_()]
"""
    (ran, shown, card), said = run(tmp_path, script)
    assert (ran, card) == ("ran", None)
    assert all("cannot write to /dev/null/run" in text for text in (shown, said))


def test_a_profile_draws_itself_and_the_jobs_words_stay_text(tmp_path, open_page):
    profile = mlprobe.load(generate(tmp_path / "run", hostile_job(), 20))
    page = open_page(f"<meta charset=utf-8><link rel=icon href=data:,>{profile._repr_html_()}")
    assert profile.summary["verdict"]["headline"] in page.inner_text(".mlprobe")
    assert SPELLED[SPELLED.rindex("/") + 1 :] in page.inner_text(".mlprobe")
    assert page.locator("script, img").count() == 0
