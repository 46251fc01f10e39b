"""Caching a published model's layers, against the loops that one would write by hand.

It reads SST-2 and ImageNet rows from the folder that LAMINA_SHARED names, and downloads three models.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import yaml

from benchmarks.harness import Figure, interleaved, peak_memory
from lamina.activations.extract import cache_layers
from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.launch.folder import freeze
from lamina.models.build import Network, Origin, Shape, build_network
from lamina.registry import TASKS
from lamina.steps.runner import run_step
from lamina.store.layout import Results
from lamina.study.load import load_study
from lamina.study.schema.model import Model
from lamina.study.schema.run import Cache
from lamina.tasks.task import in_order

DATA = Path(os.environ.get("LAMINA_SHARED", Path(__file__).resolve().parents[2] / "shared")) / "data"
BERT, VIT = "google-bert/bert-base-uncased", "google/vit-base-patch16-224"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def run() -> Iterator[Figure]:
    if not DATA.is_dir():
        print(f"  skipped, since {DATA} is absent")
        return
    with tempfile.TemporaryDirectory() as name:
        yield from (measure(Path(name)) for measure in (text, images, memory))


@torch.no_grad()
def text(folder: Path) -> Figure:
    split = PreparedSplit(prepared(folder, BERT, "text-classification", "glue/SST-2/dev.tsv", 872))
    network = loaded(BERT, split)
    # Each round takes the next third of the file. Sorting gains a little less on a third than on the whole.
    thirds = {name: iter(np.split(np.arange(len(split)), [288, 576])) for name in ("lamina", "usual")}

    def usual() -> list[torch.Tensor]:
        texts, kept = split.texts(next(thirds["usual"])), []
        for start in range(0, len(texts), 32):
            batch = network.tokenizer.library(texts[start : start + 32], padding=True, return_tensors="pt")
            states = network.model.body(**batch, output_hidden_states=True).hidden_states
            kept.append(torch.stack([state[:, 0] for state in states]))
        return kept

    contenders = {"lamina": lambda: cache(network, split, folder, next(thirds["lamina"])), "usual": usual}
    timings = interleaved(contenders, rounds=3, warm_up=False)
    ratio, detail = timings.ratio("usual", "lamina"), timings.describe("lamina", "usual")
    return Figure("BERT-base on SST-2 dev: times faster than the usual loop", ratio, at_least=1.6, detail=detail)


@torch.no_grad()
def images(folder: Path) -> Figure:
    split = PreparedSplit(prepared(folder, VIT, "image-classification", "imagenet-val-500/validation.parquet", 16))
    network = loaded(VIT, split)
    examples = TASKS.load(split.summary.task).examples(split, network)
    decoded = [batch.inputs["pixels"] for batch in in_order(examples, 8, torch.device("cpu"))]
    contenders = {
        "lamina": lambda: cache(network, split, folder),
        "bare": lambda: [network.model.network(pixels).logits for pixels in decoded],
    }
    timings = interleaved(contenders, rounds=3, warm_up=False)
    ratio, detail = timings.ratio("bare", "lamina"), timings.describe("lamina", "bare")
    return Figure("ViT-B: speed against the bare forward pass", ratio, at_least=0.9, detail=detail)


def memory(folder: Path) -> Figure:
    splits = [prepared(folder, MINILM, "text-classification", "glue/SST-2/train.tsv", rows) for rows in (1000, 10_000)]
    small, large = (peak_memory(load_and_cache, split, folder) for split in splits)
    detail = f"{large / 1e6:.0f} MB, {small / 1e6:.0f} MB"
    return Figure("MiniLM's peak memory, 10,000 rows over 1,000", large / small, at_most=1.1, detail=detail)


def prepared(folder: Path, model: str, task: str, file: str, rows: int) -> Path:
    data = {"task": task, "files": {"test": str(DATA / file)}, "limit": {"test": rows}}
    (study := folder / "study.yaml").write_text(
        yaml.safe_dump({"datasets": {"d": data}, "models": {"m": {"hf": model}}})
    )
    frozen = freeze([load_study(study)], Results(folder / "results"), (), preview=False)
    key = next(key for key in frozen.plan.steps if key.startswith("prepare"))
    if run_step(frozen, key):
        raise RuntimeError(f"{file} could not be read")
    return frozen.results.step(key).path


def loaded(model: str, split: PreparedSplit) -> Network:
    shape = Shape(split.summary.classes, 3, None, split.summary.task)
    return build_network(Model(hf=model), shape, None, Origin(commit="main"))


def cache(network: Network, split: PreparedSplit, folder: Path, rows: Indices | None = None) -> int:
    task = TASKS.load(split.summary.task)
    examples = task.examples(split, network)
    examples.rows = examples.rows if rows is None else rows
    return cache_layers(network, task, examples, folder, Cache())


def load_and_cache(rows: Path, folder: Path) -> None:
    split = PreparedSplit(rows)
    cache(loaded(MINILM, split), split, folder)
