"""`mlprobe top`, in a real terminal."""

import os
import re
import signal
import threading

import psutil
import pytest

from benchmarks.generate import Job, SyntheticNode, generate
from tests.harness import mlprobe
from tests.views.samples import SPELLED, hostile_job

APPENDING = threading.Lock()


@pytest.fixture
def growing(tmp_path):
    """Starts a run whose nodes append a second each second, until they are taken off the list."""
    nodes, stopping = [], threading.Event()

    def keep_up():
        while not stopping.wait(1):
            with APPENDING:
                for node in nodes[:]:
                    node.advance(1)

    def start(job):
        for rank in range(job.nodes):
            node = SyntheticNode(tmp_path / "reports/now", job, rank)
            node.advance(20)
            nodes.append(node)
        return nodes

    thread = threading.Thread(target=keep_up)
    thread.start()
    yield start
    stopping.set()
    thread.join()


def top_in(terminal):
    [process] = psutil.Process(int(terminal.ask("#{pane_pid}"))).children()
    return process


def test_it_follows_the_newest_run_through_a_resize_a_silence_and_a_suspension(
    terminal, growing, tmp_path
):
    older = generate(tmp_path / "reports/old", Job(host="older", started_at=1e9), 2)
    for path in older.iterdir():
        os.utime(path, (1e9, 1e9))
    nodes = growing(Job(nodes=3))
    terminal.mlprobe("top")
    # One at a time, since the screen can be read while it is half drawn.
    terminal.wait_for("Network-bound")
    row = r"node2 rank 2 +▇{10,} +[▁-▇]+ +[\d.]+ +[▁-▇]+ +[\d.]+ .?bit/s"
    terminal.wait_for(re.compile(row).search)
    terminal.wait_for("node0:40000 → node1:29500")
    terminal.wait_for("dist.all_reduce(gradients)")
    assert "38;2;0;158;115" in terminal.screen("-e")

    nodes.pop(1)
    terminal.resize(120, 30)
    terminal.wait_for(lambda screen: len(screen.partition("\n")[0]) == 120)

    terminal.press("C-z")
    assert terminal.exit_status() == 128 + signal.SIGTSTP
    terminal.enter("fg")
    screen = terminal.wait_for("silent for")
    assert re.findall(r"(node\d) rank \d +silent", screen) == ["node1"]
    terminal.press("q")
    assert terminal.exit_status() == 0


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_it_gives_the_terminal_back_after_a_signal(terminal, growing, ending):
    growing(Job())
    terminal.mlprobe("top")
    terminal.wait_for("node1")
    top_in(terminal).send_signal(ending)
    assert terminal.exit_status() == 128 + ending


def test_without_colour_bars_are_letters_and_names_stay_text(terminal, growing):
    nodes = growing(hostile_job())
    terminal.resize(200, 24)
    title = terminal.ask("#{pane_title}")
    terminal.mlprobe("top", before="NO_COLOR=1")
    terminal.wait_for("Network-bound")
    terminal.wait_for(re.compile("c+s+x+").search)
    terminal.wait_for(SPELLED)
    assert not re.search(r"\x1b\[(\d+;)*(3[0-8]|9\d)[;m]", terminal.screen("-e"))
    assert terminal.ask("#{pane_title}") == title

    with APPENDING:
        ended, nodes[:] = nodes[:], []
    for node in ended:
        node.close()
    terminal.wait_for("The run is over")
    assert terminal.exit_status() == 0


def test_off_a_terminal_it_prints_plain_lines(tmp_path):
    done = mlprobe("top", generate(tmp_path, Job(), 20))
    assert done.returncode == 0
    assert done.stdout.startswith("20.0 s, 2 nodes. Network-bound")
    assert "\x1b" not in done.stdout


def test_it_says_why_there_is_nothing_to_follow(tmp_path):
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut/a.mlprobe").write_bytes(b"something else")
    for arguments, cause in (
        ([], "no run under reports/"),
        (["absent"], "absent is not a run's folder"),
        (["cut"], "not an mlprobe recording"),
    ):
        done = mlprobe("top", *arguments, cwd=tmp_path)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
