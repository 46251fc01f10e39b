"""Caching through the general adapter, against a family that was written by hand for the same network.

It reads rows from the folder that LAMINA_SHARED names, and downloads two models.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.caching import BERT, DATA, VIT, cache, loaded, prepared
from benchmarks.harness import Figure, interleaved
from lamina.data.prepared import PreparedSplit
from lamina.models.build import Network, Shape, build_network
from lamina.models.hf import HfModel
from lamina.models.layered import Inputs, State
from lamina.study.schema.model import Model

GPT2, DEIT = "distilbert/distilgpt2", "deit_tiny_patch16_224"


class Bert(HfModel):
    blocks_at = "encoder.layer"
    head, classifiers = ("bert.pooler", "classifier"), ("classifier",)

    def embed(self, inputs: Inputs) -> State:
        return State(self.body.embeddings(inputs["tokens"], inputs["segments"]), inputs)

    def block(self, layer: int, state: State) -> State:
        return state.holding(self.blocks[layer - 1](state.hidden, state.context["mask"][:, None, None, :]))

    def readout(self, state: State) -> Tensor:
        return self.network.classifier(self.body.pooler(state.hidden))

    def own_output(self, inputs: Inputs) -> Tensor:
        return self.network(inputs["tokens"], inputs["mask"], inputs["segments"]).logits


class Gpt2(HfModel):
    blocks_at, final_norms, head = "h", ("transformer.ln_f",), ("lm_head",)

    def embed(self, inputs: Inputs) -> State:
        tokens = inputs["tokens"]
        return State(self.body.wte(tokens) + self.body.wpe(torch.arange(tokens.shape[1])), inputs)

    def feature(self, state: State) -> Tensor:
        return state.hidden

    def own_output(self, inputs: Inputs) -> Tensor:
        return self.network(inputs["tokens"]).logits


def run() -> Iterator[Figure]:
    if not DATA.is_dir():
        print(f"  skipped, since {DATA} is absent")
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        split = PreparedSplit(prepared(folder, BERT, "text-classification", "glue/SST-2/dev.tsv", 64))
        general = replace(loaded(BERT, split), has_trained_head=True)
        yield compared("BERT-base on SST-2", general, by_hand(general, Bert), split, folder)
        split = PreparedSplit(prepared(folder, GPT2, "language-modelling", "wikitext-2/wiki.test.raw", 1))
        general = loaded(GPT2, split)
        yield compared("DistilGPT2 on WikiText-2", general, by_hand(general, Gpt2), split, folder)
        split = PreparedSplit(prepared(folder, VIT, "image-classification", "imagenet-val-500/validation.parquet", 32))
        shape = Shape(split.summary.classes, 3, [224, 224])
        both = (build_network(Model(timm=DEIT, family=family, pretrained=False), shape, 0) for family in ("timm", None))
        yield compared("DeiT-Ti on ImageNet", *(replace(one, has_trained_head=True) for one in both), split, folder)


def by_hand(general: Network, kind: Callable[..., HfModel]) -> Network:
    model = kind(general.model.network)
    model.check(general.example(), "the family")
    return replace(general, model=model)


def compared(name: str, general: Network, family: Network, split: PreparedSplit, folder: Path) -> Figure:
    contenders = {"general": lambda: cache(general, split, folder), "family": lambda: cache(family, split, folder)}
    timings = interleaved(contenders, rounds=5, warm_up=False)
    ratio, detail = timings.ratio("general", "family"), timings.describe("general", "family")
    return Figure(f"{name}: the general adapter's time over a family's", ratio, at_most=1.05, detail=detail)
