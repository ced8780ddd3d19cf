"""`mlprobe try` from end to end."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.harness import mlprobe

PACED = [sys.executable, str(Path(__file__).with_name("jobs") / "paced.py")]


def test_a_variant_is_measured_through_a_shell_and_beside_the_users_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.OWN = 'own hook ran'")
    script = f"{sys.executable} -c 'print(OWN)'; {shlex.join(PACED)} 0.05; echo done"
    against = f"{shlex.join(PACED)} 0.001 </dev/null"
    flags = ["-o", tmp_path / "out", "--time", "2min", "--rounds", "2", "--against", against]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = mlprobe("try", *flags, "--json", "--", "sh", "-c", script, env=environment)
    assert done.returncode == 0, done.stderr

    outcome = json.loads(done.stdout)
    assert outcome["baseline"]["step_s"] >= 0.05
    (trial,) = outcome["trials"]
    assert trial["low"] < trial["speedup"] < trial["high"]
    assert trial["speedup"] > 1
    assert (trial["remedies"], trial["result"]) == ([], "same")
    assert outcome["best"] in (None, trial)
    logs = sorted((tmp_path / "out/runs").iterdir())
    assert [log.name[3:7] for log in logs] == ["base", "your", "your", "base"]
    assert "own hook ran" in (logs[0] / "output.log").read_text()
    page = (tmp_path / "out/trials.html").read_text()
    assert page.count("<circle") == 4
    assert "&lt;/dev/null" in page


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--time", "soon"], "is not a time"),
        (["--only", "magic"], "'magic' is none of"),
        (["--bandwidth", "fast"], "cannot read the bandwidth"),
    ],
)
def test_bad_input_is_named(tmp_path, flags, said):
    done = mlprobe("try", *flags, "--", "true", cwd=tmp_path)
    assert done.returncode == 2
    assert said in done.stderr
    assert list(tmp_path.iterdir()) == []
