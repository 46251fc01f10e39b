"""Images from class folders, Parquet, IDX, CIFAR's batches, lists of paths and COCO."""

import gzip
import io
import json
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lamina.errors import InputError
from tests.data.bench import images_of, labels_of
from tests.lab import ROOT, bars, png

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 256, (6, 4, 3), dtype=np.uint8)


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.astype("u1").tobytes()


def test_class_folders_pass_over_litter_and_tell_of_other_files(bench):
    for name in ("dog/b.PNG", "cat/a.png", "dog/deep/c.png"):
        bench.file(f"pets/{name}", png(COLOUR))
    for name in (
        ".DS_Store",
        "cat/._a.png",
        "cat/Thumbs.db",
        "__MACOSX/cat/a.png",
        "@eaDir/a.png/thumb.jpg",
        "README.md",
    ):
        bench.file(f"pets/{name}", "litter")
    assert (labels_of(bench.read("pets")), bench.notices) == (["cat", "dog", "dog"], [])
    bench.file("pets/cat/a.heic", "the same picture as the camera saved it")
    bench.file("pets/cat/sources.xml", "<list/>")
    assert len(bench.read("pets")) == 3
    assert bench.said("a.heic (2 in all)")


def test_every_colour_mode_and_rotation_gives_the_upright_picture(bench):
    image, exif = Image.fromarray(COLOUR), Image.Exif()
    exif[0x0112] = 6
    grey = COLOUR[:, :, 0]
    forms = {
        "a-rgba.png": saved(image.convert("RGBA")),
        "b-cmyk.tiff": saved(image.convert("CMYK"), "TIFF"),
        "c-rotated.png": saved(Image.fromarray(np.rot90(COLOUR)), exif=exif),
        "d-grey.png": png(grey),
        "e-16-bit.png": png(grey.astype(np.uint16) * 257),
    }
    for name, content in forms.items():
        bench.file(f"set/one/{name}", content)
    np.testing.assert_array_equal(images_of(bench.read("set")), [COLOUR] * 3 + [np.stack([grey] * 3, axis=2)] * 2)


def test_threads_change_neither_the_rows_nor_their_order(bench):
    pixels = [RANDOM.integers(0, 256, (3 + row % 4, 5, 3), dtype=np.uint8) for row in range(300)]
    table = pa.table({"img": list(map(png, pixels)), "label": np.arange(300) % 7})
    pq.write_table(table[:280], bench.folder / "part-2.parquet", row_group_size=100)
    pq.write_table(table[280:], bench.folder / "part-10.parquet")
    split = bench.read("part-*.parquet", threads=3)
    assert all(np.array_equal(*pair) for pair in zip(images_of(split), pixels, strict=True))
    assert (split.column("label").tolist(), split.summary.image_size) == (table["label"].to_pylist(), None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("set/a/bad.png", b"", r"bad.png: the image is broken \(it is empty or not in a known format"),
        ("set/a/bad.png", png(COLOUR)[:60], r"bad.png: the image is broken \(.*truncated"),
        ("set/a/bad.tif", saved(Image.new("F", (2, 2), 0.5), "TIFF"), r"float32 values.*pixel_range: .0, 1."),
        ("set/a/more.heic", b"unknown", "more.heic is of a kind that is not read"),
        ("set/b/no-suffix", png(COLOUR), "no-suffix is of a kind that is not read"),
        ("set/labels.csv", b"file,label", "the only class, and labels.csv"),
        ("set/loose.png", png(COLOUR), "loose.png is in no class's folder"),
    ],
)
def test_a_bad_file_in_class_folders_is_named(bench, name, content, message):
    bench.file("set/a/good.png", png(COLOUR))
    bench.file(name, content)
    with pytest.raises(InputError, match=message):
        bench.read("set")


@pytest.mark.parametrize("files", ["set", "set/train/*", "set/train/*/*.png"])
def test_a_path_above_or_below_the_class_folders_is_refused(bench, files):
    for name in ("train/cat/a.png", "train/dog/b.png", "val/cat/c.png"):
        bench.file(f"set/{name}", png(COLOUR))
    with pytest.raises(InputError, match=r"give the folder that holds the classes|in no class's folder"):
        bench.read(files)


def test_declared_classes_keep_their_order_even_if_two_share_a_name(bench):
    features = {"info": {"features": {"label": {"names": ["tench", "crane", "crane", "abacus"]}}}}
    table = pa.table({"image": [png(COLOUR)] * 3, "label": [2, 1, 3]}, metadata={"huggingface": json.dumps(features)})
    pq.write_table(table, bench.folder / "a.parquet")
    split = bench.read("a.parquet")
    assert (split.summary.classes, split.column("label").tolist()) == (
        ["tench", "crane", "crane (2)", "abacus"],
        [2, 1, 3],
    )


def test_captions_are_not_taken_for_classes_when_the_task_is_left_out(bench):
    captions = [f"A picture of thing {row}" for row in range(4)]
    pq.write_table(pa.table({"image": [png(COLOUR)] * 4, "caption": captions}), bench.folder / "a.parquet")
    with pytest.raises(InputError, match="cannot tell which column is the label; check `task`"):
        bench.read("a.parquet")
    assert bench.read("a.parquet", task="image-text").texts() == captions


def test_text_is_refused_when_the_task_is_left_out(bench):
    with pytest.raises(InputError, match=r"no column of images.*set `task`"):
        bench.read(bench.file("a.csv", "text,label\nsome words,1\n"))


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_finds_its_labels_and_they_are_in_the_id(bench, suffix):
    pixels, labels = bars(5, 0)
    pack = gzip.compress if suffix else bytes
    name = bench.file(f"t10k-images-idx3-ubyte{suffix}", pack(idx(pixels)))
    bench.file(f"t10k-labels-idx1-ubyte{suffix}", pack(idx(labels)))
    split = bench.read(name)
    np.testing.assert_array_equal(images_of(split), pixels[..., None])
    assert split.column("label").tolist() == labels.tolist()
    assert bench.read("t10k-*").id == split.id
    bench.file(f"t10k-labels-idx1-ubyte{suffix}", pack(idx(labels[::-1])))
    assert bench.read(name).column("label").tolist() == labels[::-1].tolist()


@pytest.mark.parametrize(
    ("cut", "labels", "message"),
    [
        (None, None, "1 IDX files of images and 0 of labels"),
        (None, 4, "has 5 images, and .* 4 labels"),
        (-1, 5, "promises"),
    ],
)
def test_idx_files_that_do_not_fit_are_refused(bench, cut, labels, message):
    if labels:
        bench.file("a-labels-idx1-ubyte", idx(np.arange(labels)))
    with pytest.raises(InputError, match=message):
        bench.read(bench.file("a-images-idx3-ubyte", idx(bars(5, 0)[0])[:cut]))


def test_cifar_batches_give_planes_as_channels_and_the_listed_names(bench):
    planes = RANDOM.integers(0, 256, (2, 3, 32, 32), dtype=np.uint8)
    ten = bench.file("ten/test_batch.bin", b"".join(bytes([3 + row]) + planes[row].tobytes() for row in range(2)))
    bench.file("ten/batches.meta.txt", "\n".join("jihgfedcba") + "\n\n")
    split = bench.read(ten)
    np.testing.assert_array_equal(images_of(split), np.moveaxis(planes, 1, 3))
    assert labels_of(split) == ["g", "f"]
    hundred = bench.file("hundred/test.bin", bytes([19, 99]) + planes[0].tobytes())
    assert (labels_of(bench.read(hundred)), labels_of(bench.read(hundred, label="coarse_label"))) == (["99"], ["19"])
    with pytest.raises(InputError, match="not a whole binary batch"):
        bench.read(bench.file("cut.bin", bytes(5_000)))


def test_images_that_a_table_names_must_be_in_the_id(bench):
    bench.file("photos/a.png", png(COLOUR))
    name = bench.file("labels.csv", "file,label\nphotos\\a.png,cat\n")
    with pytest.raises(InputError, match=r"line 2: a change to .*a.png would go unnoticed; list its folder"):
        bench.read(name)
    np.testing.assert_array_equal(images_of(bench.read([name, "photos"])), [COLOUR])
    bench.file(
        "photos/metadata.jsonl", '{"file_name": "a.png", "label": "cat"}\n{"file_name": "b.png", "label": "dog"}'
    )
    with pytest.raises(InputError, match=r"line 2: the image 'b.png' is not in"):
        bench.read("photos")


def coco(bench, kind="instances", **changes):
    images = [{"id": id_, "file_name": f"{id_}.png", "height": 6, "width": 4} for id_ in (7, 3)]
    for image in images:
        bench.file(f"coco/val/{image['file_name']}", png(COLOUR + image["id"]))
    boxes = [
        {"image_id": 3, "category_id": 90, "bbox": [0, 1, 2, 3], "area": 5.5, "iscrowd": 1},
        {"image_id": 3, "category_id": 1, "bbox": [1, 1, 2, 2]},
    ]
    categories = [{"id": 90, "name": "brush"}, {"id": 1, "name": "person"}]
    content = {"images": images, "annotations": boxes, "categories": categories} | changes
    return bench.file(f"coco/annotations/{kind}_val.json", json.dumps(content))


def test_coco_gives_each_image_its_objects_and_keeps_images_without_any(bench):
    split = bench.read(coco(bench), task="detection")
    assert (split.summary.classes, split.summary.class_counts) == (["person", "brush"], [1, 1])
    assert split.objects(np.arange(2)) == [
        [],
        [
            {"bbox": [0, 1, 2, 3], "label": 1, "area": 5.5, "iscrowd": 1},
            {"bbox": [1, 1, 2, 2], "label": 0, "area": 4, "iscrowd": 0},
        ],
    ]
    np.testing.assert_array_equal(images_of(split), [COLOUR + 7, COLOUR + 3])


def test_a_changed_coco_image_is_prepared_again(bench):
    name = coco(bench)
    bench.read(name, task="detection")
    bench.file("coco/val/7.png", png(COLOUR))
    np.testing.assert_array_equal(images_of(bench.read(name, task="detection"))[0], COLOUR)


def test_a_coco_folder_gives_the_annotations_that_the_task_needs(bench):
    captions = [{"image_id": id_, "caption": text} for id_, text in ((3, "first"), (7, "only"), (3, "second"))]
    coco(bench)
    coco(bench, "captions", annotations=captions)
    assert bench.read("coco", task="image-text").texts() == ["only", "first"]
    assert bench.read("coco", task="detection").has("objects")


@pytest.mark.parametrize(
    ("changes", "task", "message"),
    [
        ({}, "image-classification", "holds COCO boxes.*set `task: detection`"),
        (
            {"annotations": [{"image_id": 3, "caption": "a"}]},
            "image-text",
            r"image 7 \(7.png\): the caption is missing",
        ),
        ({"annotations": [{"image_id": 4, "category_id": 1, "bbox": []}]}, "detection", "no image has the id 4"),
        ({"annotations": [{"image_id": 3, "category_id": 2, "bbox": []}]}, "detection", "category 2, which is not in"),
        ({"annotations": [{"image_id": 3, "category_id": 1, "bbox": [1, 1, -2, 2]}]}, "detection", "is not .left, top"),
        ({"images": [{"id": 3, "file_name": "3.png", "height": 4, "width": 6}]}, "detection", "upright it is 4 by 6"),
        ({"images": [{"id": 3, "file_name": "gone.png"}]}, "detection", "the image 'gone.png' is not in"),
    ],
)
def test_coco_that_does_not_fit_is_refused(bench, changes, task, message):
    with pytest.raises(InputError, match=message):
        bench.read(coco(bench, **changes), task=task)


PEAK = """
import sys
from pathlib import Path
from tests.data.bench import Bench
from tests.lab import Lab

Bench(Lab(Path(sys.argv[1]))).read(sys.argv[2])
assert "torch" not in sys.modules
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_grow_with_the_images_of_one_row_group_and_torch_is_not_imported(bench):
    image = saved(Image.fromarray(RANDOM.integers(0, 256, (100, 100, 3), dtype=np.uint8)), "BMP")
    peaks = []
    for rows in (1_000, 10_000):
        table = pa.table({"image": [image] * rows, "label": np.arange(rows) % 2})
        pq.write_table(table, bench.folder / "a.parquet", use_dictionary=False, compression="none", write_batch_size=32)
        command = [sys.executable, "-c", PEAK, bench.folder, "a.parquet"]
        peaks.append(int(subprocess.check_output(command, cwd=ROOT, env=bench.lab.environment())))
    assert peaks[1] - peaks[0] < 9_000 * len(image) / 1_024 / 5


def sites(bench, table, images):
    """Two sites whose images have the same names. Each image is of one shade: 10 and 11, and 200 and 201."""
    for site, shade in (("a", 10), ("b", 200)):
        for row in range(2):
            bench.file(f"{images.format(site)}/{row}.png", png(np.full((6, 4), shade + row, np.uint8)))
        content = "file_name,label\n0.png,cat\n1.png,dog\n"
        if table.endswith(".json"):
            listed = [{"id": row, "file_name": f"{row}.png"} for row in range(2)]
            content = json.dumps({"images": listed, "annotations": [], "categories": [{"id": 1, "name": "cat"}]})
        bench.file(table.format(site), content)


def shades(split):
    return [int(image[0, 0, 0]) for image in images_of(split)]


@pytest.mark.parametrize(
    ("table", "images", "files"),
    [
        ("{}/metadata.csv", "{}", ["a", "b"]),
        ("{}.csv", "{}_img", ["a.csv", "a_img", "b.csv", "b_img"]),
        ("{}.json", "{}_img", ["a.json", "a_img", "b.json", "b_img"]),
        ("{}/notes/instances_val.json", "{}/val", ["a", "b"]),
        ("{}/notes/instances_val.json", "{}/val", ["*/notes/instances_val.json"]),
    ],
)
def test_each_table_gets_its_own_images_and_never_a_namesake(bench, table, images, files):
    sites(bench, table, images)
    task = "detection" if table.endswith(".json") else "image-classification"
    assert shades(bench.read(files, task=task)) == [10, 11, 200, 201]
    (bench.folder / images.format("a") / "0.png").unlink()
    with pytest.raises(InputError, match=r"the image '0.png' is not in"):
        bench.read(files, task=task)


@pytest.mark.parametrize("files", [["a.csv", "b.csv", "a_img", "b_img"], ["a_img", "a.csv", "b_img", "b.csv"]])
def test_an_image_that_two_folders_hold_is_refused(bench, files):
    sites(bench, "{}.csv", "{}_img")
    with pytest.raises(InputError, match=r"line 2: the image '0.png' may be .*a_img.* or .*b_img"):
        bench.read(files, limit={"test": 1})


def test_equal_tables_at_two_places_in_one_folder_are_two_sources(bench):
    sites(bench, "data/{}/labels.csv", "data/{}")
    splits = bench.prepare(files={"train": ["data/a/labels.csv", "data"], "test": ["data/b/labels.csv", "data"]})
    assert (shades(splits["train"]), shades(splits["test"])) == ([10, 11], [200, 201])
    assert bench.ids(files={"test": ["data/a/labels.csv", "data"]}) != bench.ids(
        files={"test": ["data/b/labels.csv", "data"]}
    )


@pytest.mark.parametrize("given", [{}, {"image": "id"}])
@pytest.mark.parametrize(
    ("ids", "names"),
    [
        (["1.2.840", "1.2.841", "b.png"], ["1.2.840.png", "1.2.841.PNG", "b.Png"]),
        ([0, 1, 2], ["0.png", "1.bmp", "2.png"]),
        ([0.0, 1.0, 2.0], ["0.png", "1.png", "2.png"]),
        (["007", "07", "7"], ["007.png", "07.png", "7.png"]),
    ],
)
def test_a_table_may_name_images_without_their_suffix(bench, ids, names, given):
    for shade, name in enumerate(names):
        bench.file(f"pictures/{name}", png(np.full((2, 2), shade, np.uint8)))
    pq.write_table(pa.table({"id": ids, "label": [2, 0, 1]}), bench.folder / "a.parquet")
    bench.file("a.csv", "id,label\n" + "".join(f"{name},{row % 2}\n" for row, name in enumerate(ids)))
    for table in ("a.parquet",) if isinstance(ids[0], float) else ("a.parquet", "a.csv"):
        assert shades(bench.read([table, "pictures"], **given)) == [0, 1, 2]


def test_a_name_that_fits_two_files_is_refused(bench):
    for name in ("a.png", "b.png", "b.jpg"):
        bench.file(f"pictures/{name}", png(COLOUR))
    with pytest.raises(InputError, match=r"line 3: the image 'b' may be .*b.jpg or .*b.png; write the name with its"):
        bench.read([bench.file("a.csv", "id,label\na,cat\nb,dog\n"), "pictures"])


@pytest.mark.parametrize(
    ("other", "task"),
    [("cat/a.png", "image-classification"), ("more.csv", "text-classification"), ("pos/1.txt", "text-classification")],
)
def test_a_parquet_file_never_displaces_other_data(bench, other, task):
    bench.file(f"set/{other}", png(COLOUR))
    pq.write_table(pa.table({"image": [png(COLOUR)], "text": ["a"], "label": [0]}), bench.folder / "set/a.parquet")
    with pytest.raises(InputError, match=rf"both Parquet .a.parquet. and other data .{other}"):
        bench.read("set", task=task)


def test_a_parquet_file_may_name_the_images_beside_it(bench):
    sites(bench, "{}.csv", "set/{}")
    pq.write_table(pa.table({"file": ["a/0.png", "b/1.png"], "label": [0, 1]}), bench.folder / "set/a.parquet")
    assert shades(bench.read("set")) == [10, 201]


def test_no_part_of_a_folder_is_left_out_in_silence(bench):
    sites(bench, "set/{}/metadata.csv", "set/{}")
    with pytest.raises(InputError, match=r"set/b would be left out"):
        bench.read(["set/a/metadata.csv", "set/a", "set/b"])
    (bench.folder / "set/b/metadata.csv").rename(bench.folder / "set/a/metadata.jsonl")
    with pytest.raises(InputError, match="both describe that folder's files"):
        bench.read("set")
    (bench.folder / "set/a/metadata.jsonl").unlink()
    with pytest.raises(InputError, match=r"b/0.png would be left out"):
        bench.read("set")
    for name in ("good/1.txt", "bad/1.txt", "bad/2.eml"):
        bench.file(f"mail/{name}", "some words")
    with pytest.raises(InputError, match=r"2.eml is of a kind that is not read"):
        bench.read("mail", task="text-classification")
