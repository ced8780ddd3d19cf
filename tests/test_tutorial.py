"""Follows docs/tutorial.md as a reader would: its commands and its edits, in the page's order."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

from tests.harness import mlprobe, require_module, summary_in

ROOT = Path(__file__).parents[1]
BLOCKS = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text())
FEWER_EPOCHS = "-for epoch in range(20):\n+for epoch in range(6):\n"


def edited(source, diff):
    lines = diff.splitlines(keepends=True)
    before, after = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert source.count(before) == 1
    return source.replace(before, after)


def test_the_tutorial_works_as_written(tmp_path):
    require_module("torch")
    script = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "train.py"
    # Fewer epochs show the same, sooner.
    script.write_text(edited(script.read_text(), FEWER_EPOCHS))
    printed = []
    for language, block in BLOCKS:
        if language == "diff":
            script.write_text(edited(script.read_text(), block))
            continue
        command, _, shown = block.partition("\n")
        words = shlex.split(command.removeprefix("$ mlprobe "))
        if words[0] == "try":  # one pair of runs shows that it works
            words.insert(words.index("--"), "--rounds=1")
        done = mlprobe(*(sys.executable if w == "python" else w for w in words), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        printed.append(done.stdout)
        if words[0] == "run":
            source = script.read_text().splitlines()
            for number, quoted in re.findall(r"train\.py:(\d+)  (\S+)", shown):
                assert source[int(number) - 1].lstrip().startswith(quoted.rstrip("…"))

    first_loss, tried, *later_losses, comparison = printed
    losses = [first_loss, *later_losses]
    assert len(losses) == 3
    assert len(set(losses)) == 1, "a fix changed what the job learns"
    assert "train.py" in comparison
    assert "more_loaders" in tried
    (trial,) = json.loads((tmp_path / "reports/tried/trials.json").read_text())["trials"]
    assert (trial["failure"], trial["result"]) == (None, "same")
    assert "train.py:34:\nnum_workers=" in trial["change"]
    slow, better = (summary_in(tmp_path / "reports" / name) for name in ("slow", "better"))
    assert "slow_input" in [finding["kind"] for finding in slow["findings"]]
    assert any("quantile" in line["source"] for line in better["lines"])
