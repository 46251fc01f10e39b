from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as vision

from lamina.models.preprocess import ImagePreprocess
from lamina.registry import TASKS
from lamina.study.schema.train import Train
from lamina.tasks.task import Batch
from lamina.training import augment
from lamina.training.batches import Feed

CPU = torch.device("cpu")
PREPROCESS = ImagePreprocess((8, 8), 3, mean=(0.2, 0.5, 0.7), std=(0.1, 0.2, 0.3))


class Greys:
    """Row r is an image of the grey 30 r, and has the label r."""

    preprocess = PREPROCESS

    def __len__(self):
        return 7

    def batch(self, rows):
        return Batch(PREPROCESS([np.full((8, 8, 3), 30 * row, np.uint8) for row in rows]), torch.tensor(rows), rows)


def test_a_crop_is_a_shift_and_a_flip_is_a_mirror():
    pixels = torch.arange(1.0, 129).reshape(2, 1, 8, 8)
    chance = torch.tensor([[0.9, 0.5], [0.4, 0.0]])
    cropped, flipped = augment.crop(pixels, chance, None), augment.flip(pixels, chance, None)
    assert torch.equal(cropped[0, :, :-1], pixels[0, :, 1:])
    assert torch.equal(cropped[1, :, :, 1:], pixels[1, :, :, :-1])
    assert not cropped[0, :, -1].any()
    assert torch.equal(flipped, torch.stack([pixels[0], pixels[1].flip(-1)]))


def test_a_rotation_is_torchvision_s_also_of_an_image_that_is_not_square():
    pixels = torch.rand(3, 3, 10, 16, generator=torch.Generator().manual_seed(0))
    turned = augment.rotate(pixels, torch.tensor([[0.0], [0.5], [0.75]]), None)
    for found, image, degrees in zip(turned, pixels, (-15, 0, 7.5), strict=True):
        assert_close(found, vision.rotate(image, degrees, InterpolationMode.BILINEAR), atol=1e-5, rtol=0)


def test_randaugment_gives_each_image_its_own_operation_in_its_true_colours():
    image = torch.rand(3, 16, 16, generator=torch.Generator().manual_seed(0)) * 0.8
    mean, std = torch.tensor([0.2, 0.5, 0.7])[:, None, None], 0.25
    chance = torch.stack([(torch.arange(28) + 0.5) / 28, torch.zeros(28)], dim=1)
    span = augment.Range(-mean / std, (1 - mean) / std)
    changed = augment.randaugment(((image - mean) / std).expand(28, -1, -1, -1), chance, span) * std + mean
    assert_close(changed[0], image)
    assert_close(changed[6, :, :, :-2], image[:, :, 2:])
    assert_close(changed[12], (1.27 * image).clamp(max=1))
    assert_close(changed[13], 0.73 * image)
    assert_close(changed[22], torch.where(image >= 0.7, 1 - image, image))
    assert all(not torch.allclose(other, image, atol=1e-3) for other in changed[2:])


def test_an_augmentation_is_told_what_black_and_white_are(monkeypatch):
    told = SimpleNamespace()
    monkeypatch.setattr(augment, "flip", lambda pixels, chance, span: setattr(told, "span", span) or pixels)
    next(Feed(Greys(), TASKS.load("image-classification"), Train(augment=["flip"]), 0).batches(0, CPU))
    assert told.span.black.flatten().tolist() == pytest.approx([-2, -2.5, -7 / 3])
    assert told.span.white.flatten().tolist() == pytest.approx([8, 2.5, 1])


def test_mixup_blends_images_and_labels_in_the_same_shares():
    shares = set()
    for passes in Feed(Greys(), TASKS.load("image-classification"), Train(mixup=1, accumulate=2, steps=3), 0).batches(
        0, CPU
    ):
        for batch, _ in passes:
            soft = batch.softening
            blend = batch.labels * (1 - soft.other_share) + soft.other_labels * soft.other_share
            assert_close(batch.inputs["pixels"][:, 1, 0, 0], (30 * blend / 255 - 0.5) / 0.2)
            shares.add(soft.other_share)
        assert sum((batch.labels == batch.softening.other_labels).sum() for batch, _ in passes) == 1
    assert len(shares) == 3
