"""`--markdown`, read back by a Markdown parser."""

import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt
from msgspec.structs import replace

from mlprobe.compare.comparison import compare
from mlprobe.views.markdown.comparison import comparison_text
from mlprobe.views.markdown.report import report_text
from tests.views.samples import HOSTILE, SPELLED, changed, with_advice, with_steps

RECORDINGS = Path(__file__).parents[1] / "corpus" / "recordings"
MARKUP = "![x](http://a.example) | `a` **b** <b>\n# c"


def tokens(text):
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    return [token for block in blocks for token in (block, *(block.children or ()))]


def contents(text, kind):
    return [token.content for token in tokens(text) if token.type == kind]


def printed(*words):
    command = [sys.executable, "-m", "mlprobe", *words, "--markdown"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_report_has_the_answer_its_evidence_the_lines_and_the_remedy(tmp_path):
    text = printed("report", RECORDINGS / "accumulation", "-o", tmp_path)
    assert text.startswith("## Network-bound: ")
    assert {"What to do", "Evidence", "Slowest lines"} <= set(contents(text, "text"))
    assert {"accumulation.py:28", "loss.backward()"} <= set(contents(text, "code_inline"))
    assert "model.no_sync()" in contents(text, "fence")[0]


def test_a_comparison_names_both_runs_and_the_line():
    text = printed("compare", RECORDINGS / "accumulation", RECORDINGS / "accumulation_fixed")
    assert "accumulation_fixed" in contents(text, "text")[0]
    assert "loss.backward()" in contents(text, "code_inline")


def test_the_jobs_words_stay_text(hostile):
    given = replace(with_advice(hostile, HOSTILE), notes=[MARKUP], command=["python", MARKUP])
    before = with_steps(given).summary
    after = changed(with_steps(given), steps=before.steps.as_dict() | {"per_s": 4}).summary
    report = report_text(given)
    for text in report, comparison_text(compare([before], [after])):
        kinds = {token.type for token in tokens(text)}
        assert not kinds & {"html_inline", "html_block", "image", "link_open"}
        assert "\x1b" not in text
    assert any(SPELLED in piece for piece in contents(report, "text"))
