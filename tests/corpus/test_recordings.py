"""The corpus stays small, whole and free of the machine that recorded it."""

import hashlib
import re

import msgspec
import pytest
import zstandard

from mlprobe.recording.chunks import ChunkFile
from tests.corpus.case import CASES, RECORDINGS

MOST_BYTES = 16_000_000
# Where checkouts, interpreters and people's files lie. The corpus is recorded under /srv.
OWN_PATH = re.compile(r"(?<![\w.-])/(?:work|root|home|Users|opt|mnt)/[\w./-]*|\.pyenv|\.venv")
KEPT_SHA256 = "2e4a58f307c1eb94615d0c61e246a5353e9b2a31aa4aa54468b72dfcabdb5fb7"


def stored_chunks(path):
    """As they are on disk. mlprobe's own reader masks what it reads."""
    rest = path.read_bytes()
    while (start := rest.find(zstandard.FRAME_HEADER)) >= 0:
        frame = zstandard.ZstdDecompressor().decompressobj()
        yield msgspec.msgpack.decode(frame.decompress(rest[start:]))
        rest = frame.unused_data


def test_each_case_has_a_recording_and_each_recording_a_case():
    assert {path.parent.name for path in RECORDINGS.glob("*/*.mlprobe")} == set(CASES)


def test_it_is_small():
    assert sum(path.stat().st_size for path in RECORDINGS.glob("*/*")) < MOST_BYTES


@pytest.mark.parametrize("name", CASES)
def test_a_recording_opens_whole_and_holds_no_path_or_name_of_its_machine(name):
    for path in CASES[name].folder.glob("*.mlprobe"):
        file = ChunkFile(path)
        text = repr([*stored_chunks(path), CASES[name].clock])
        assert file.closed and "started_at" in text[:200]
        assert OWN_PATH.findall(text) == []
        assert re.fullmatch(r"host0|node\d+", file.header.node)


def test_the_first_releases_recordings_are_never_made_again():
    kept = sorted(path for c in CASES.values() if c.kept for path in c.folder.glob("*.mlprobe"))
    assert hashlib.sha256(b"".join(path.read_bytes() for path in kept)).hexdigest() == KEPT_SHA256
