import numpy as np
import pytest

from lamina.errors import InputError
from tests.data.bench import images_of, labels_of, rows_of

READERS = """
import itertools
import numpy as np

def lines(path):
    for line in path.read_text().splitlines():
        yield {"text": line, "label": path.stem}

def arrays(path):
    for pixels in np.load(path):
        yield {"image": pixels, "label": pixels[0, 0]}

calls = itertools.count()

def restless(path):
    return list(arrays(path))[:: -1 if next(calls) else 1]
"""


def read(bench, function, files, **keys):
    plugins = {"mine": f"{bench.file('mine.py', READERS)}:{function}"}
    return bench.read(files, reader="mine", plugins=plugins, **keys)


def test_a_reader_is_called_for_each_path_and_a_renamed_file_is_read_again(bench):
    bench.file("good.dat", "fine\nnice")
    bench.file("bad.dat", "poor")
    rows = rows_of(read(bench, "lines", "*.dat", task="text-classification"))
    assert rows == [("poor", "bad"), ("fine", "good"), ("nice", "good")]
    (bench.folder / "bad.dat").rename(bench.folder / "awful.dat")
    assert labels_of(read(bench, "lines", "*.dat", task="text-classification"))[0] == "awful"


@pytest.mark.parametrize("side", [4, 70])
def test_a_reader_may_give_arrays(bench, side):
    pixels = np.random.default_rng(0).integers(0, 256, (5, side, side), dtype=np.uint8)
    np.save(bench.folder / "a.npy", pixels)
    split = read(bench, "arrays", "a.npy", limit={"test": 4})
    np.testing.assert_array_equal(images_of(split), pixels[:4, :, :, None])
    assert labels_of(split) == [str(value) for value in pixels[:4, 0, 0]]


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [("arrays", np.int64, "row 1: the image is int64"), ("restless", np.uint8, "row 1 differs between two calls")],
)
def test_rows_that_would_be_misread_are_refused(bench, function, kind, message):
    np.save(bench.folder / "a.npy", np.arange(12, dtype=kind).reshape(3, 2, 2))
    with pytest.raises(InputError, match=message):
        read(bench, function, "a.npy")


def test_a_reader_may_give_objects_of_its_own(bench):
    source = """def read(path):
    class Label:
        def __str__(self):
            return "mine"

    yield {"text": "some words", "label": Label(), "unread": lambda: 0}
"""
    plugins = {"own": f"{bench.file('own.py', source)}:read"}
    split = bench.read(bench.file("a.dat", "x"), reader="own", plugins=plugins, task="text-classification")
    assert split.summary.classes == ["mine"]
