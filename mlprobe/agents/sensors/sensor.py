"""What every sensor has in common."""

from mlprobe.recording.writer import Writer


class Unavailable(Exception):
    """The sensor cannot work here. The message gives the cause and the fix."""


class Sensor:
    """The agent calls `tick` many times a second, `survey` about once, and `finish` at the end."""

    name: str
    # A sensor for one platform reports nothing until it meets that platform.
    applies_to_every_job = True

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self._reported: set[str] = set()

    def start(self) -> None:
        """Get ready, or raise `Unavailable`."""

    def tick(self, t_us: int) -> None:
        """Take an instant's sample."""

    def survey(self, t_us: int) -> None:
        """Read the slow counters."""

    def finish(self, t_us: int) -> None:
        """Collect what is outstanding."""

    def report_lowered(self, what: str) -> None:
        self.report("partial", f"To keep to the CPU budget, {what}. A higher --budget gives more.")

    def report(self, state: str, reason: str = "") -> None:
        if reason not in self._reported:
            self._reported.add(reason)
            self.writer.add("sensors", self.writer.now_us(), self.name, state, reason)
