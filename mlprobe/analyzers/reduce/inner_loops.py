"""The user's loops whose turns were counted."""

from typing import NamedTuple

from mlprobe.analyzers.reduce.stacks import Frame
from mlprobe.recording.reader import Recording


class Loop(NamedTuple):
    function: str
    file: str
    line: int
    last_line: int
    recurs: bool  # a turn may depend on the last

    @property
    def frame(self) -> Frame:
        """Of its own line, whose text may not have been recorded."""
        return Frame(self.function, self.file, self.line, "", "", "", True)

    def holds(self, frame: Frame) -> bool:
        is_its_function = (frame.function, frame.file) == (self.function, self.file)
        return is_its_function and self.line <= frame.line <= self.last_line


def loop_turns(recording: Recording) -> dict[Loop, int]:
    """Each makes at least so many."""
    if recording["inner_loops"].empty:
        return {}
    rows = recording["inner_loops"].merge(recording["frames"], on="frame").sort_values("turns")
    columns = ["function", "file", "line", "last_line", "recurs", "turns"]
    return {
        Loop(function, file, line, last_line, bool(recurs)): turns
        for function, file, line, last_line, recurs, turns in rows[columns].to_numpy()
    }
