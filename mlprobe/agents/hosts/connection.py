"""What the two ends of a `--hosts` connection say to each other.

    collector: a line of shell, which starts `mlprobe.agents.hosts.remote`
    remote:  GREETING, and which host it is
    collector: the brief, as a line of JSON; then a BEAT each second, and END
    remote:  the recording

The remote shell is given no arguments, so ssh, which joins them into a command line, and `kubectl
exec`, which does not, behave alike. Nothing that the user typed passes through it.
"""

import shlex
import sys
from dataclasses import dataclass

GREETING = b"mlprobe remote agent 1 on "
BEAT, END = b"\n", b"end\n"
BEAT_S = 1.0
# Both ends speak every second. A cut cable closes nothing, so silence has to stand for that.
SILENCE_S = 15.0
DEFAULT_SSH = "ssh -T -o BatchMode=yes -o ConnectTimeout=10"
_PLACEHOLDER = "{host}"


@dataclass
class Hosts:
    names: list[str]
    ssh: list[str]
    match: str | None

    def command(self, host: str) -> list[str]:
        words = self.ssh if any(_PLACEHOLDER in w for w in self.ssh) else [*self.ssh, _PLACEHOLDER]
        return [*(word.replace(_PLACEHOLDER, host) for word in words), "sh"]


def opening_line(python: str = sys.executable, module: str = "mlprobe.agents.hosts.remote") -> str:
    """Tries our own interpreter's path, the one beside the host's `mlprobe`, and `python3`."""
    beside = '"$(dirname "$(readlink -f "$(command -v mlprobe)")")/python3"'
    return (
        f"for python in {shlex.quote(python)} {beside} python3; do"
        " for options in '-E -Xmlprobe -P' -P; do"  # see `interpreter`
        ' "$python" $options -c "import mlprobe.agents.hosts.connection" </dev/null 2>/dev/null'
        f' && exec "$python" $options -m {module}; done; done;'
        " echo 'mlprobe is not installed there. Put it on the PATH, or at the same path as here.'"
        " >&2; exit 127\n"
    )
