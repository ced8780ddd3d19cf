#!/usr/bin/env python3
"""Draws the README's two pictures and the published study's page, and prints the README's verdict.

The README's three come from one recording of the corpus, which names no real machine or path.
It needs the extra `dev`, and Chromium on PATH.
"""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from rich.console import Console
from rich.terminal_theme import MONOKAI

from mlprobe.analyzers.live.monitor import Monitor
from mlprobe.study import journal
from mlprobe.study.overview import overview
from mlprobe.views import study
from mlprobe.views.live.frame import frame

ROOT = Path(__file__).resolve().parents[1]
RUN = ROOT / "tests/corpus/recordings/accumulation"
IMAGES = ROOT / "docs/images"
STUDY = ROOT / "reports/published-study"
# Cut here, the recordings look as they did while the job was training.
PART_WRITTEN = 0.97
TERMINAL = (
    '<meta charset="utf-8"><pre style="display: inline-block; padding: 18px; color: {foreground};'
    " background: {background}; font: 14px/18px 'DejaVu Sans Mono', monospace\">{code}</pre>"
)


def draw_report(page: Page, folder: Path) -> None:
    subprocess.run([sys.executable, "-P", "-m", "mlprobe", "report", RUN, "-o", folder], check=True)
    page.goto((folder / "report.html").as_uri(), wait_until="networkidle")
    page.screenshot(path=IMAGES / "report.png")


def draw_live_view(page: Page, folder: Path) -> None:
    for recording in RUN.glob("*.mlprobe"):
        whole = recording.read_bytes()
        (folder / recording.name).write_bytes(whole[: int(len(whole) * PART_WRITTEN)])
    console = Console(file=io.StringIO(), record=True, width=100, color_system="truecolor")
    for line in frame(Monitor(folder).refresh(), console, console.width, 30):
        console.print(line, soft_wrap=True)
    page.set_content(console.export_html(theme=MONOKAI, code_format=TERMINAL, inline_styles=True))
    page.locator("pre").screenshot(path=IMAGES / "live.png")


(STUDY / "index.html").write_text(study.render(overview(journal.load(STUDY)), has_run_pages=False))
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    for draw in (draw_report, draw_live_view):
        with tempfile.TemporaryDirectory() as scratch:
            draw(browser.new_page(viewport={"width": 1200, "height": 880}), Path(scratch))
