"""A shell in a private tmux server: a real pseudo-terminal whose screen can be read."""

import itertools
import os
import shlex
import subprocess
import time

from tests.harness import MLPROBE

PROMPT = "ready>"


class Terminal:
    def __init__(self, socket, folder, columns=80, rows=24):
        self._socket = socket
        self._asked = itertools.count()
        shell = f"env PS1='{PROMPT} ' HISTFILE= COLORTERM=truecolor bash --norc --noprofile"
        self._tmux("start-server", ";", "set", "-g", "status", "off", ";", *(
            "new-session", "-d", "-x", columns, "-y", rows, "-c", folder, shell
        ))  # fmt: skip
        self.wait_for(PROMPT)

    def _tmux(self, *arguments):
        environment = {k: v for k, v in os.environ.items() if k not in ("TMUX", "NO_COLOR")}
        return subprocess.run(
            ["tmux", "-u", "-f", os.devnull, "-S", self._socket, *map(str, arguments)],
            env=environment | {"LC_ALL": "C.UTF-8"},
            capture_output=True,
            check=True,
            encoding="utf-8",
        ).stdout

    def close(self):
        self._tmux("kill-server")

    def enter(self, line):
        self._tmux("send-keys", "-l", "--", line + "\n")

    def mlprobe(self, *arguments, before=""):
        self.enter(f"clear; {before} {shlex.join(map(str, [*MLPROBE, *arguments]))}")

    def press(self, key):
        self._tmux("send-keys", key)

    def resize(self, columns, rows):
        self._tmux("resize-window", "-x", columns, "-y", rows)

    def screen(self, *options):
        return self._tmux("capture-pane", "-p", *options)

    def everything(self):
        """The scrollback and the screen, with wrapped lines joined."""
        return self.screen("-J", "-S", "-")

    def ask(self, template):
        return self._tmux("display", "-p", template).strip()

    def wait_for(self, wanted):
        """Return the screen once it holds this text, or passes this check."""
        check = wanted if callable(wanted) else lambda screen: wanted in screen
        deadline = time.monotonic() + 60
        while not check(screen := self.screen()):
            assert time.monotonic() < deadline, f"{wanted!r} never showed on:\n{screen}"
            time.sleep(0.1)
        return screen

    def exit_status(self):
        """Wait for the prompt, and check that the terminal is as a shell expects it."""
        self.wait_for(lambda screen: screen.rstrip().endswith(PROMPT))
        modes = "#{alternate_on} #{cursor_flag} #{scroll_region_upper} #{scroll_region_lower}"
        assert self.ask(modes) == f"0 1 0 {int(self.ask('#{pane_height}')) - 1}"
        mark = f"\nstatus{next(self._asked)}="
        self.enter(f"echo {mark.strip()}$? $(stty -a | grep -cE -- '-(icanon|echo) ') modes off")
        status, off, *_ = self.wait_for(mark).rpartition(mark)[2].split()
        assert off == "0"
        return int(status)
