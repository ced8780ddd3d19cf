"""Copies recordings with changes, for facts that this machine cannot make true."""

import msgspec

from mlprobe.recording.chunks import ChunkFile
from mlprobe.recording.writer import Writer


def rewrite(path, folder, edit=lambda t_us, chunk: None, **header):
    file = ChunkFile(path)
    folder.mkdir(exist_ok=True)
    writer = Writer(
        folder / path.name, msgspec.structs.replace(file.header, tables=file.layouts, **header)
    )
    for t_us, chunk in file.timed_chunks():
        edit(t_us, chunk)
        for table, cells in chunk.items():
            writer.add(table, *cells)
        writer.flush(t_us)
    writer.close(file.end_us)
