"""JPEG files of ImageNet's usual size, as lamina and timm each read them for training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import timm.data
import torch
import yaml
from PIL import Image

from lamina.data.prepared import PreparedSplit
from lamina.launch.folder import freeze
from lamina.steps.runner import run_step
from lamina.store.layout import Results
from lamina.study.load import load_study
from lamina.training.augment import LEAST_AREA

CROP = 0.875
SAME_IN_TIMM = {("zoom", "flip"): None, ("zoom", "flip", "randaugment"): "rand-m3-n2-p1"}
"""Both resize a random crop and mirror it. timm's magnitudes go up to 10, and lamina's 9 is of 30."""


@dataclass(frozen=True)
class Photographs:
    folder: Path
    split: PreparedSplit

    @classmethod
    def made_in(cls, folder: Path, count: int, threads: int = 1) -> "Photographs":
        """500 × 375 pixels of noise at several scales, which take about 106 kB, as ImageNet's do."""
        random = np.random.default_rng(0)
        scales = ((6, 50), (48, 25), (500, 9))
        noise = (random.normal(0, size, (side, side, 3)).astype(np.float32) for side, size in scales)
        layers = (torch.from_numpy(values).permute(2, 0, 1)[None] for values in noise)
        canvas = 128 + sum(torch.nn.functional.interpolate(layer, 640, mode="bicubic") for layer in layers)
        whole = Image.fromarray(canvas[0].permute(1, 2, 0).clamp(0, 255).byte().numpy())
        for number in range(count):
            (path := folder / "files" / f"class {number % 2}" / f"{number}.jpg").parent.mkdir(
                parents=True, exist_ok=True
            )
            top, left = divmod(number, 140)
            whole.crop((left, top, left + 500, top + 375)).save(path, quality=96)
        study = {"datasets": {"d": {"files": {"test": "files"}}}, "models": {"m": {"family": "mlp"}}}
        (folder / "study.yaml").write_text(yaml.safe_dump(study))
        frozen = freeze([load_study(folder / "study.yaml")], Results(folder / "results"), (), preview=False)
        key = next(key for key in frozen.plan.steps if key.startswith("prepare"))
        if run_step(frozen, key, threads):
            raise RuntimeError("the photographs could not be prepared")
        return cls(folder / "files", PreparedSplit(frozen.results.step(key).path))

    def timm_loader(
        self, size: int, batch_size: int, augment: tuple[str, ...], device: torch.device, workers: int, repeats: int = 1
    ) -> Any:
        """As timm's train.py makes it: the workers give 8 bits, and its prefetcher normalises on the device."""
        files = timm.data.ImageDataset(str(self.folder))
        files.reader.samples *= repeats
        return timm.data.create_loader(
            files,
            (3, size, size),
            batch_size,
            is_training=True,
            scale=(LEAST_AREA, 1.0),
            color_jitter=None,
            auto_augment=SAME_IN_TIMM[augment],
            interpolation="bicubic",
            num_workers=workers,
            pin_memory=device.type == "cuda",
            device=device,
        )
