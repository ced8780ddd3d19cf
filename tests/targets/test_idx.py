import gzip
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from mlprobe.errors import MlprobeError
from mlprobe.targets import data, idx
from tests.targets.jobs import assert_matches_reference, train
from tests.targets.reference import work_of

quick = settings(derandomize=True, deadline=None)
any_array = arrays(np.uint8, array_shapes(max_dims=4, max_side=4))
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def encode(array):
    array = np.asarray(array, np.uint8)
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_set(folder, name="{part}-{kind}-idx{n}-ubyte", pack=bytes, parts=("train", "t10k")):
    """Images of 4 x 4 noise, in which the label says which row is bright."""
    random = np.random.default_rng(0)
    for part, rows in zip(parts, (200, 50), strict=False):
        labels = random.integers(4, size=rows)
        images = random.integers(100, size=(rows, 4, 4))
        images[np.arange(rows), labels] += 150
        for kind, array in ("images", images), ("labels", labels + 1):
            path = folder / name.format(part=part, kind=kind, n=array.ndim)
            path.write_bytes(pack(encode(array)))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("idx") / "file"


@quick
@given(any_array, st.sampled_from([bytes, gzip.compress]), st.data())
def test_a_whole_file_reads_back_and_a_cut_one_is_refused(file, array, pack, draw):
    content = pack(encode(array))
    file.write_bytes(content)
    assert idx.read(file) == idx.Array(array.shape, array.tobytes())
    file.write_bytes(content[: draw.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(MlprobeError):
        idx.read(file)


@quick
@given(st.sampled_from([b"", b"\0\0\x08", b"\0\0\x08\x01\0\0\0", b"\x1f\x8b\x08"]), st.binary())
def test_any_bytes_give_an_array_or_one_line(file, start, rest):
    file.write_bytes(start + rest)
    try:
        array = idx.read(file)
    except MlprobeError as error:
        assert str(file) in str(error) and "\n" not in str(error)
    else:
        assert len(array.values) == np.prod(array.shape)


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("{part}-{kind}-idx{n}-ubyte.gz", gzip.compress),
        ("{part}-{kind}.idx{n}-ubyte", bytes),
        ("{part}-{kind}-idx{n}-ubyte.gz", bytes),
        ("{part}-{kind}-IDX{n}-UBYTE.GZ", gzip.compress),
        ("emnist-digits-{part}-{kind}-idx{n}-ubyte", bytes),
    ],
)
def test_files_are_found_as_users_save_them(tmp_path, name, pack):
    write_set(tmp_path, name, pack, parts=("Train", "TEST"))
    found = idx.survey([tmp_path])
    assert (found.rows, found.features, found.classes, len(found.files)) == (200, 16, 4, 4)
    assert idx.survey(list(tmp_path.iterdir())) == found


def test_gzipped_twins_and_clutter_are_passed_over(tmp_path):
    write_set(tmp_path)
    expected = idx.survey([tmp_path])
    write_set(tmp_path, "{part}-{kind}-idx{n}-ubyte.gz", gzip.compress)
    (tmp_path / f"._{IMAGES}").write_text("resource fork")
    (tmp_path / "README").write_text("hello")
    (tmp_path / "train-images.idx3-ubyte").mkdir()
    assert idx.survey([tmp_path]) == expected


def test_without_held_out_files_a_fifth_is_held_out(tmp_path):
    write_set(tmp_path, parts=["train"])
    training, held_out = data.load(work_of("pmls", "--data", tmp_path, "--workers", 1), 0)
    assert (len(training.y), len(held_out.y)) == (160, 40)
    assert not set(map(tuple, training.x)) & set(map(tuple, held_out.x))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (IMAGES, b"", "is empty"),
        (IMAGES, b"<html>404</html>", "is not an IDX file"),
        (IMAGES, b"\0\0\x0d\x01\0\0\0\x01abcd", "type 0x0d"),
        (IMAGES, b"\0\0\x08\x03" + b"\xff" * 12, "the limit is 2 GiB"),
        (IMAGES, encode(np.zeros((0, 4, 4))), "holds no values"),
        (IMAGES, encode(np.zeros((200, 5, 5))), "differ in size"),
        (LABELS, encode(np.zeros(199)), "200 images, but .* 199 labels"),
        (LABELS, encode(np.zeros(200)) + b"x", "more than the 200 values"),
        (LABELS, None, "no file of labels"),
        ("other-images-idx3-ubyte", encode(np.zeros((2, 2, 2))), "files of one set"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_set_is_refused_with_its_cause(tmp_path, name, content, message):
    write_set(tmp_path)
    if content is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(MlprobeError, match=message):
        idx.survey([tmp_path])


@pytest.mark.parametrize("task", ["logreg", "mlp"])
def test_training_on_idx_files(tmp_path, task):
    write_set(tmp_path, pack=gzip.compress)
    arguments = ["pmls", "--task", task, "--data", tmp_path, "--steps", 50, "--batch", 20]
    result = train(*arguments)
    assert_matches_reference(result, *arguments)
    assert result["accuracy"] == 1
