"""Early exit against the count of layers, and self-speculation against plain decoding, with published models.

It reads SST-2 and WikiText-2 from the folder that LAMINA_SHARED names, and downloads two models.
"""

import functools
from collections.abc import Iterator

import torch

from benchmarks.caching import DATA
from benchmarks.harness import Figure, interleaved
from lamina.analyses.exits.inference import run_with_exits
from lamina.analyses.exits.rules import Policy
from lamina.analyses.generation.decoding import plain_greedy, speculate
from lamina.models.build import Network, Origin, Shape, build_network
from lamina.models.readout import Readout
from lamina.study.schema.model import Model

ENCODER, DECODER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "distilbert/distilgpt2"


def run() -> Iterator[Figure]:
    if not DATA.is_dir():
        print(f"  skipped, since {DATA} is absent")
        return
    yield from batched_exits()
    yield from speculation()


def published(name: str, task: str, classes: list[str]) -> Network:
    return build_network(Model(hf=name), Shape(classes, 0, None, task), 0, Origin(commit="main"))


@torch.no_grad()
def batched_exits() -> Iterator[Figure]:
    network = published(ENCODER, "text-classification", ["negative", "positive"])
    texts = [line.split("\t")[0] for line in (DATA / "glue/SST-2/dev.tsv").read_text().splitlines()[1:]]
    # Texts of about the median length, so that exits gain next to nothing by shedding padding.
    texts = sorted(texts, key=lambda text: len(network.tokenizer.library.tokenize(text)))[372:500]
    batches, readout = [network.tokenizer(texts[at : at + 64]) for at in (0, 64)], Readout(network.model)

    def exiting(policy: Policy) -> torch.Tensor:
        return torch.cat([run_with_exits(readout, batch, policy).layers for batch in batches])

    policies = {"confidence 0.9": Policy("confidence", 0.9), "patience 2": Policy("patience", 2)}
    rivals = {name: functools.partial(exiting, policy) for name, policy in policies.items()}
    timings = interleaved({"full": lambda: [network.model.own_output(b) for b in batches], **rivals}, 3, warm_up=False)
    for name in policies:
        counted, measured = network.model.depth / timings.results[name].double().mean(), timings.ratio("full", name)
        detail = f"{measured:.2f}x measured, {counted:.2f}x counted; {timings.describe('full', name)}"
        yield Figure(f"DistilBERT, {name}: measured / counted speed-up", float(measured / counted), 0.85, detail=detail)


def speculation() -> Iterator[Figure]:
    network, length = published(DECODER, "language-modelling", []), 48
    tokens = torch.tensor(network.tokenizer.stream((DATA / "wikitext-2/wiki.test.raw").read_text(), 10_000)).long()
    prompts, readout = [tokens[at : at + 32] for at in (1000, 5000)], Readout(network.model)
    decoders = {
        "generate": functools.partial(plain_greedy, readout, length=length),
        "no drafts": functools.partial(speculate, readout, layer=6, length=length, draft=0),
        "layer 3, 4 drafts": functools.partial(speculate, readout, layer=3, length=length, draft=4),
        "layer 5, 4 drafts": functools.partial(speculate, readout, layer=5, length=length, draft=4),
    }
    rivals = {name: lambda decode=decode: [*map(decode, prompts)] for name, decode in decoders.items()}
    timings = interleaved(rivals, 3, warm_up=False)
    for name in list(decoders)[1:]:
        texts = timings.results[name]
        same = [text.tokens for text in texts] == [text.tokens for text in timings.results["generate"]]
        counts = f"{sum(text.accepted for text in texts)} of {sum(text.drafted for text in texts)} accepted"
        detail = f"{counts}, {'the same' if same else 'OTHER'} text; {timings.describe('generate', name)}"
        yield Figure(f"DistilGPT2, {name}: speed / generate", timings.ratio("generate", name), detail=detail)
