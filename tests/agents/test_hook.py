import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mlprobe.agents.launch import yama
from tests.harm import conditions
from tests.harness import require

SHOW = "import sys; print(getattr(sys, 'mine', None), sys.path)"
_PYTHON_3_ONLY = ("returns", "annotation", "kwonlyargs", "cause")


def run(environment, python=sys.executable):
    return subprocess.run([python, "-c", SHOW], env=environment, capture_output=True, text=True)


def test_the_hook_leaves_the_users_sitecustomize_and_path_as_they_were(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.mine = 1")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    bare, hooked = run(environment), run(yama.with_hook(environment, os.getpid()))
    assert (hooked.stdout, hooked.stderr) == (bare.stdout, "")
    assert bare.stdout.startswith("1 ")


def test_the_hook_is_silent_when_it_cannot_work():
    hooked = run(yama.with_hook(dict(os.environ), 1) | {"MLPROBE_AGENT_PID": "nonsense"})
    assert (hooked.stdout, hooked.stderr) == (run(os.environ).stdout, "")


def test_the_hook_uses_no_syntax_that_python_2_lacks():
    source = Path(yama.with_hook({}, 1)["PYTHONPATH"], "sitecustomize.py").read_text("ascii")
    nodes = list(ast.walk(ast.parse(source, feature_version=(3, 4))))
    assert not any(getattr(node, field, None) for node in nodes for field in _PYTHON_3_ONLY)
    assert not any(isinstance(node, ast.JoinedStr | ast.Nonlocal) for node in nodes)


@pytest.mark.parametrize("version", ["2.7", "3.10", "3.15"])
def test_the_hook_is_silent_on_other_pythons(tmp_path, version):
    require(python := conditions.python(version), f"Python {version}")
    for own in ("", "import sys; sys.mine = 1"):
        if own:
            (tmp_path / "sitecustomize.py").write_text(own)
        environment = {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        hooked = run(yama.with_hook(environment, os.getpid()), python)
        assert (hooked.stdout, hooked.stderr) == (run(environment, python).stdout, "")
