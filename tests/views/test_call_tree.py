"""`report --tree`, on a job that was made with known shares."""

import re

import pytest

from benchmarks.generate import Job, generate
from tests.harness import mlprobe


def test_the_tree_has_the_users_lines_largest_first_and_modules_beneath_them(tmp_path):
    generate(tmp_path, Job(model_stacks=1, insides_per_stack=2), 600)
    done = mlprobe("report", "--tree", tmp_path)
    assert done.returncode == 0, done.stderr
    lines = re.findall(r"^ *(\d+)% (\w+) +train\.py:(\d+)", done.stdout, re.MULTILINE)
    assert [line for _, _, line in lines] == ["23", "21", "22", "20"]
    assert [int(share) for share, _, _ in lines] == pytest.approx([60, 25, 10, 5], abs=3)
    assert [cause for _, cause, _ in lines][:2] == ["network", "CPU"]
    forward = done.stdout.partition("train.py:21")[2].partition("train.py:22")[0]
    assert len(re.findall(r"blocks\.\d+\.[\w.]+ \(\w+\)", forward)) == 2
