"""Images cross to the device in 8 bits, and come out there as the libraries make them."""

import io
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image, ImageOps
from timm.data import create_transform
from torch.testing import assert_close

from lamina.data.prepared import PreparedSplit
from lamina.models.hf_images import ProcessedImages
from lamina.models.preprocess import ImagePreprocess
from lamina.registry import AUGMENTATIONS, TASKS
from lamina.store.records import write_record
from lamina.study.schema.train import Train
from lamina.tasks.ahead import ahead
from lamina.tasks.task import in_order
from lamina.training.batches import Feed

CPU, ROWS, TASK = torch.device("cpu"), np.arange(7), TASKS.load("image-classification")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
AS_TIMM = ImagePreprocess((28, 28), 3, MEAN, STD, 0.875)
GPU = pytest.param("cuda", id="gpu", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"))


def encoded(row, width, height, mode, kind="JPEG", turn=1):
    coarse = np.random.default_rng(row).integers(0, 256, (9, 9, 3), np.uint8)
    buffer, exif = io.BytesIO(), Image.Exif()
    exif[274] = turn
    Image.fromarray(coarse).resize((width, height)).convert(mode).save(buffer, kind, exif=exif)
    return buffer.getvalue()


FILES = [
    encoded(row, *about)
    for row, about in enumerate(
        [
            (100, 76, "RGB"),
            (70, 96, "RGB"),
            (90, 70, "L"),
            (100, 76, "RGB", "JPEG", 6),
            (80, 80, "CMYK"),
            (96, 66, "RGB", "PNG"),
            (20, 24, "RGB"),
        ]
    )
]
OPENED = [ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB") for content in FILES]


@pytest.fixture
def split(tmp_path):
    table = pa.table({"sample_id": ROWS, "label": ROWS % 2, "image": pa.array(FILES, pa.large_binary())})
    with pa.ipc.new_file(str(tmp_path / "rows.arrow"), table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    about = {"task": "image-classification", "split": "train", "rows": 7, "classes": ["a", "b"], "channels": 3}
    write_record(tmp_path / "summary.json", about | {"class_counts": [4, 3]})
    return PreparedSplit(tmp_path)


def examples_of(split, preprocess):
    return TASK.examples(split, SimpleNamespace(preprocess=preprocess, shape=SimpleNamespace(classes=["a", "b"])))


def test_cells_are_read_from_the_file_in_any_order_and_from_any_view(split):
    assert list(split.contents("image", np.array([6, 0, 4, 4]))) == [FILES[row] for row in (6, 0, 4, 4)]
    view = split.without(np.array([0, 1, 4, 6]))
    assert list(view.contents("image", np.arange(3))) == [FILES[row] for row in (2, 3, 5)]


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_evaluation_gives_exactly_the_pixels_of_timm(split, device):
    theirs = create_transform(28, crop_pct=0.875, interpolation="bicubic", mean=MEAN, std=STD)
    examples = examples_of(split, AS_TIMM)
    assert examples.batch(ROWS).inputs["pixels"].dtype == torch.uint8
    ours = torch.cat([batch.inputs["pixels"] for batch in in_order(examples, 2, torch.device(device), threads=3)])
    assert torch.equal(ours.cpu(), torch.stack([theirs(image) for image in OPENED]))


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 16, "width": 16}}),
        ("CLIP", {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}),
        ("Detr", {"size": {"shortest_edge": 16, "longest_edge": 32}}),
    ],
)
def test_a_models_own_processor_gives_exactly_its_own_pixels(split, device, kind, settings):
    import transformers

    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    batch, theirs = examples_of(split, ProcessedImages(processor)).batch(ROWS), processor(OPENED, return_tensors="pt")
    assert {value.element_size() for value in batch.inputs.values()} == {1}
    ours = {name: value.cpu() for name, value in batch.to(torch.device(device)).inputs.items()}
    assert_close({"pixel_values": ours.pop("pixels"), **ours}, dict(theirs), atol=0, rtol=0)


@pytest.mark.parametrize("shape", [(5, 8, 8, 1), (1, 8, 6, 1), (5, 8, 8, 3), (1, 8, 8, 3)])
def test_pixels_keep_the_layout_on_which_the_rounding_of_stored_trainings_rests(shape):
    images, half = torch.randint(256, shape, dtype=torch.uint8), torch.full((1, 1, 1), 0.5)
    expected = (images.permute(0, 3, 1, 2).contiguous() / 255 - half) / half
    found = ImagePreprocess(shape[1:3], shape[3])(list(images.numpy()))["pixels"]
    assert_close(found, expected, atol=0, rtol=0, check_stride=True)


def test_preprocessing_that_does_more_than_the_two_stages_is_done_whole(split):
    class Negative(ImagePreprocess):
        def __call__(self, images):
            return {"pixels": -super().__call__(images)["pixels"]}

    plain, negative = (examples_of(split, kind((8, 8), 3)).batch(ROWS).to(CPU) for kind in (ImagePreprocess, Negative))
    assert torch.equal(negative.inputs["pixels"], -plain.inputs["pixels"])


@pytest.mark.parametrize(
    "preprocess",
    [
        AS_TIMM,
        ImagePreprocess((28, 28), 3),
        ImagePreprocess((20, 30), 1, crop=0.9, interpolation="bilinear", squash=True),
        ImagePreprocess((28, 28), 3, crop=1.0, interpolation="nearest"),
    ],
)
def test_training_sees_the_pixels_of_evaluation_but_for_rounding(split, preprocess):
    examples = examples_of(split, preprocess)
    exact, quick = (one.batch(ROWS).inputs["pixels"].int() for one in (examples, examples.for_training()))
    # Without `crop`, Pillow's filter reads past the edge of the part that is kept.
    inner = slice(None) if preprocess.crop else slice(2, -2)
    assert (exact - quick)[..., inner, inner].abs().max() <= 2


def test_an_image_too_large_for_pillow_to_share_is_resized_alike():
    image = OPENED[0].resize((2400, 1800))
    exact, quick = (AS_TIMM.fit([image], quick=quick)["pixels"].int() for quick in (False, True))
    assert (exact - quick).abs().max() <= 2


@pytest.mark.parametrize("device", ["meta", GPU])
def test_every_augmentation_runs_where_the_model_is(split, device):
    """Nothing can be read back from `meta`, so nothing here makes the host wait for a device."""
    settings = Train(augment=list(AUGMENTATIONS.entries), mixup=0.8, batch_size=6, steps=1)
    feed = Feed(examples_of(split, AS_TIMM).for_training(), TASK, settings, 0)
    ((there,),), ((here,),) = (feed.batches(0, torch.device(name), threads=2) for name in (device, "cpu"))
    pixels = there.batch.inputs["pixels"]
    assert (pixels.device.type, pixels.shape, pixels.dtype) == (device, (6, 3, 28, 28), torch.float32)
    if device == "cuda":
        assert (pixels.cpu() - here.batch.inputs["pixels"]).abs().mean() < 1e-3


@pytest.mark.parametrize("settings", [{"augment": list(AUGMENTATIONS.entries)}, {"objective": "simclr"}])
def test_a_cpu_that_augments_a_batch_in_parts_gives_the_same_pixels(split, monkeypatch, settings):
    feed = Feed(examples_of(split, AS_TIMM), TASK, Train(batch_size=7, steps=1, **settings), 0)
    ((whole,),) = feed.batches(0, CPU)
    monkeypatch.setattr("lamina.training.batches._CPU_VALUES", 2 * 3 * 28 * 28)
    ((parts,),) = feed.batches(0, CPU)
    assert_close(parts.batch.inputs, whole.batch.inputs)


def test_workers_take_one_thread_each_and_leave_the_job_its_own():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        counts = [(theirs, torch.get_num_threads()) for theirs in ahead(lambda _: torch.get_num_threads(), range(4), 2)]
        assert counts == [(1, 3)] * 4
    finally:
        torch.set_num_threads(before)
