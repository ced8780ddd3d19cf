"""Find and read MNIST-format (IDX) files."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlprobe.errors import MlprobeError

# As float32 this is 8 GiB in one process. It also bounds what a small gzip file can unpack to.
MAX_BYTES = 2 << 30
UNSIGNED_BYTE = 0x08
IDX_NAME = re.compile(r"(.*?)[-._]?idx\d[-._]ubyte(\.gz)?", re.IGNORECASE)
HELD_OUT_NAME = re.compile(r"t10k|(?<![a-z])test", re.IGNORECASE)
# Without held-out files, one row in this many is held out.
HOLD_OUT_ONE_IN = 5


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    values: bytes


@dataclass(frozen=True)
class Survey:
    """A data set that was read through and found sound. `rows` counts the training rows."""

    files: list[str]
    rows: int
    features: int
    classes: int


def read(path: Path) -> Array:
    """Read one file. Its first bytes say whether it is gzipped: browsers unpack and keep names."""
    try:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            shape = _shape(path, stream.read(4), stream.read)
            size = math.prod(shape)
            values = stream.read(size + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise MlprobeError(f"{path} is a cut or damaged gzip file. Download it again.") from None
    except OSError as error:
        raise MlprobeError(f"cannot read {path}: {error.strerror}.") from None
    if len(values) < size:
        raise MlprobeError(f"{path} is cut short: it holds {len(values):,} of {size:,} values.")
    if len(values) > size:
        raise MlprobeError(f"{path} holds more than the {size:,} values that its header declares.")
    return Array(shape, values)


def _shape(path: Path, magic: bytes, take: Callable[[int], bytes]) -> tuple[int, ...]:
    if not magic:
        raise MlprobeError(f"{path} is empty.")
    if len(magic) < 4 or magic[:2] != b"\0\0" or not 1 <= magic[3] <= 4:
        raise MlprobeError(f"{path} is not an IDX file.")
    if magic[2] != UNSIGNED_BYTE:
        raise MlprobeError(f"{path} holds IDX type {magic[2]:#04x}, not MNIST's unsigned bytes.")
    header = take(4 * magic[3])
    if len(header) < 4 * magic[3]:
        raise MlprobeError(f"{path} is cut short inside its header.")
    shape = struct.unpack(f">{magic[3]}I", header)
    spelled = " x ".join(map(str, shape))
    if 0 in shape:
        raise MlprobeError(f"{path} holds no values: its shape is {spelled}.")
    if math.prod(shape) > MAX_BYTES:
        raise MlprobeError(f"{path} declares {spelled} values; the limit is {MAX_BYTES >> 30} GiB.")
    return shape


def survey(paths: Sequence[Path]) -> Survey:
    """Check the data set in these files or folders, before any worker starts on it."""
    files = [file for path in paths for file in _files_at(path)]
    arrays = {file: read(file) for file in files}
    held_out = [file for file in arrays if HELD_OUT_NAME.search(file.name)]
    training = [file for file in arrays if file not in held_out]
    groups = [group for group in (training, held_out) if group]
    pairs = [_pair(group, arrays) for group in groups]
    first, last = pairs[0][0], pairs[-1][0]
    rows, *size = arrays[first].shape
    if list(arrays[last].shape[1:]) != size:
        raise MlprobeError(f"the images in {first} and {last} differ in size.")
    classes = len(set().union(*(arrays[labels].values for _, labels in pairs)))
    if classes < 2:
        raise MlprobeError(f"every label in {pairs[0][1]} is the same: there is nothing to learn.")
    if len(pairs) == 1:
        rows -= math.ceil(rows / HOLD_OUT_ONE_IN)
    ordered = [str(file.absolute()) for pair in pairs for file in pair]
    return Survey(ordered, rows, math.prod(size), classes)


def _files_at(path: Path) -> list[Path]:
    try:
        if path.is_file():
            return [path]
        # Sorted so that a file comes after its gzipped twin, and replaces it.
        entries = sorted(path.iterdir(), key=lambda entry: (-len(entry.name), entry.name))
        found = {
            name[1].lower(): entry
            for entry in entries
            if (name := IDX_NAME.fullmatch(entry.name))
            and not entry.name.startswith(".")  # macOS leaves a ._NAME beside each copied file
            and entry.is_file()
        }
    except NotADirectoryError:
        raise MlprobeError(f"{path} is neither a regular file nor a folder.") from None
    except OSError as error:
        raise MlprobeError(f"cannot read {path}: {error.strerror}.") from None
    if not found:
        raise MlprobeError(f"{path} holds no IDX files, such as train-images-idx3-ubyte.gz.")
    return sorted(found.values())


def _pair(group: list[Path], arrays: dict[Path, Array]) -> tuple[Path, Path]:
    labels = [file for file in group if len(arrays[file].shape) == 1]
    images = [file for file in group if file not in labels]
    for kind, files in ("images", images), ("labels", labels):
        if not files:
            raise MlprobeError(f"found no file of {kind} to go with {group[0]}.")
        if len(files) > 1:
            raise MlprobeError(
                f"both {files[0]} and {files[1]} hold {kind}. Give --data the files of one set."
            )
    image_count, label_count = arrays[images[0]].shape[0], arrays[labels[0]].shape[0]
    if image_count != label_count:
        raise MlprobeError(
            f"{images[0]} holds {image_count:,} images, but {labels[0]} {label_count:,} labels."
        )
    return images[0], labels[0]
