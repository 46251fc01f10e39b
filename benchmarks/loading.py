"""The training loader against timm's, on the same JPEG files and with the same augmentation, in CPU time."""

import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from benchmarks._photographs import CROP, SAME_IN_TIMM, Photographs
from benchmarks.harness import Figure, interleaved
from lamina.models.preprocess import ImagePreprocess
from lamina.registry import TASKS
from lamina.study.schema.train import Train
from lamina.training.batches import Feed

IMAGES, BATCH, SIZE, ROUNDS = 128, 64, 224, 5
CPU = torch.device("cpu")


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        photographs = Photographs.made_in(Path(name), IMAGES)
        for augment in SAME_IN_TIMM:
            yield from against_timm(photographs, augment)


def against_timm(photographs: Photographs, augment: tuple[str, ...]) -> Iterator[Figure]:
    """Beside a GPU, a core does only the host's share. Without one, it does the device's too."""
    split, task = photographs.split, TASKS.load("image-classification")
    preprocess = ImagePreprocess((SIZE, SIZE), 3, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, CROP)
    network = SimpleNamespace(preprocess=preprocess, shape=SimpleNamespace(classes=split.summary.classes))
    examples = task.examples(split, network).for_training()
    feed = Feed(examples, task, Train(epochs=1, batch_size=BATCH, augment=list(augment)), 0)
    theirs = photographs.timm_loader(SIZE, BATCH, augment, CPU, workers=0)
    shares = {
        "the host's share": (lambda: (examples.batch(feed.rows(step)) for step in range(feed.steps)), theirs.loader),
        "all on the CPU": (lambda: feed.batches(0, CPU), theirs),
    }
    for share, (ours, loader) in shares.items():
        rivals = {"lamina": lambda ours=ours: deque(ours(), 0), "timm": lambda loader=loader: deque(loader, 0)}
        timings = interleaved(rivals, ROUNDS)
        detail = ", ".join(f"{name} {IMAGES / timings.seconds(name):.0f} images/s" for name in rivals)
        yield Figure(f"{' '.join(augment)}, {share}: over timm", timings.ratio("timm", "lamina"), 1, detail=detail)
