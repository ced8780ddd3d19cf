"""A small job that does what its argument names, prints what came of it, and exits with 3."""

import os
import signal
import subprocess
import sys
import threading
import time


def compute(seconds=1.0):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        sum(range(20_000))
        time.sleep(0.004)


def files():
    compute()
    with open(os.path.join(os.environ["TMPDIR"], "scratch"), "wb") as file:
        file.write(bytes(40_000))
    os.remove(file.name)
    opened = []
    try:
        while len(opened) < 200:
            opened.append(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        pass
    print(len(opened), "files opened")


def threads(count, pause_s=0):
    """With a pause, mlprobe can see the last eight coming."""
    done = threading.Event()
    compute(1.5 if float(pause_s) else 0.3)
    for started in range(int(count)):
        threading.Thread(target=done.wait, daemon=True).start()
        if started == int(count) - 9:
            _await_room(float(pause_s))
    compute(0.3)
    print(threading.active_count(), "threads")


def _await_room(most_s):
    """However busy the machine is, mlprobe gets time to give way. Bare, there is no wait."""
    deadline, parent = time.monotonic() + most_s, os.getppid()
    while time.monotonic() < deadline:
        with open(f"/proc/{parent}/cmdline") as command:
            wrapped = "mlprobe" in command.read().split("\0")
        with open(f"/proc/{parent}/task/{parent}/children") as children:
            if not wrapped or len(children.read().split()) == 1:
                return
        time.sleep(0.05)


def forks(count):
    children = []
    for _ in range(int(count)):
        children.append(os.fork() or time.sleep(3) or os._exit(0))
        time.sleep(0.04)
    print(sum(os.waitpid(child, 0)[1] == 0 for child in children), "children")


def signals(*names):
    """A child sends them to the whole group, as a scheduler's warning is sent."""
    numbers = {signal.Signals[f"SIG{name}"] for name in names}
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    if not (sender := os.fork()):
        for number in numbers:
            os.killpg(0, number)
        os._exit(0)
    os.waitpid(sender, 0)
    compute()
    while received := signal.sigtimedwait(numbers, 0):
        print(received.si_signo)


def then(*command):
    compute()
    sys.stdout.flush()
    print("status", subprocess.call(command))


globals()[sys.argv[1]](*sys.argv[2:])
print("done")
sys.exit(3)
