import os
import subprocess
import sys

from mlprobe.agents import yama

SHOW = "import sys; print(getattr(sys, 'mine', None), sys.path)"


def run(environment):
    return subprocess.run(
        [sys.executable, "-c", SHOW], env=environment, capture_output=True, text=True
    )


def test_the_hook_leaves_the_users_sitecustomize_and_path_as_they_were(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.mine = 1")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    bare, hooked = run(environment), run(yama.with_hook(environment, os.getpid()))
    assert (hooked.stdout, hooked.stderr) == (bare.stdout, "")
    assert bare.stdout.startswith("1 ")


def test_the_hook_is_silent_when_it_cannot_work():
    hooked = run(yama.with_hook(dict(os.environ), 1) | {"MLPROBE_AGENT_PID": "nonsense"})
    assert (hooked.stdout, hooked.stderr) == (run(os.environ).stdout, "")
