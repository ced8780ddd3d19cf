"""What every sensor has in common."""

from mlprobe.recording.writer import Writer


class Unavailable(Exception):
    """The sensor cannot work here. The message gives the cause and the fix."""


class Sensor:
    """The agent calls `tick` many times a second, `survey` about once, and `finish` at the end.

    Its state comes from what it `delivered`, set against its `shortfall`:

                            no shortfall          a shortfall
        delivered           ok                    partial
        delivered nothing   no state: this job    off
                            had nothing for it
    """

    name: str

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.has_delivered = False
        self._reported: set[str] = set()

    def start(self) -> None:
        """Get ready, or raise `Unavailable`."""

    def tick(self, t_us: int) -> None:
        """Take an instant's sample."""

    def survey(self, t_us: int) -> None:
        """Read the slow counters."""

    def finish(self, t_us: int) -> None:
        """Collect what is outstanding."""

    def shortfall(self) -> str | None:
        """After `finish`: what the job visibly did and this sensor has no data on, if anything."""
        return None

    def delivered(self) -> None:
        """Call where data about the job reaches the recording. Nothing else makes a sensor `ok`."""
        if not self.has_delivered:
            self.has_delivered = True
            self.report("ok")

    def fell_short(self, reason: str) -> None:
        """For a loss that is final. The worst state that a sensor reports is the one that stays."""
        self.report("partial" if self.has_delivered else "off", reason)

    def report_lowered(self, what: str) -> None:
        self.report("partial", f"To keep to the CPU budget, {what}. A higher --budget gives more.")

    def report(self, state: str, reason: str = "") -> None:
        if reason not in self._reported:
            self._reported.add(reason)
            self.writer.add("sensors", self.writer.now_us(), self.name, state, reason)
