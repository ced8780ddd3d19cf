"""A run's curves as a TensorBoard event file."""

import io
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from mlprobe.analyzers.summary import Analysis
from mlprobe.views.exports.curves import points
from mlprobe.views.files import write_whole


def write_events(analysis: Analysis, folder: Path, first_step: int = 0) -> None:
    """Other event files in the folder are left as they are. An earlier export is replaced."""
    started_s = analysis.summary.started_unix_s or 0
    # Without this version, a reader drops the user's own points when our steps start again.
    events = [Event(wall_time=started_s, file_version="brain.Event:2")]
    for name, step, unix_s, value in points(analysis, first_step):
        summary = Summary(value=[Summary.Value(tag=name, simple_value=value)])
        events.append(Event(wall_time=unix_s, step=step, summary=summary))
    records = RecordWriter(content := io.BytesIO())
    for event in events:
        records.write(event.SerializeToString())
    # TensorBoard's Python reader follows only the last file by name, which must stay the user's.
    name = f"events.out.tfevents.0.mlprobe.{started_s * 1e3:.0f}"
    write_whole(folder / name, content.getvalue())
