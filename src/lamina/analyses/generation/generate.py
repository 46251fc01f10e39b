"""Text sampled from one language model's layers, and its quality."""

from typing import Any

import torch
from torch import Tensor

from lamina.analyses.generation.decoding import sample
from lamina.analyses.generation.prompts import read_prompts
from lamina.analyses.generation.settings import GenerateSpec, Generation
from lamina.analyses.generation.text_quality import Embedder, diversity, perplexity
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.models.readout import Readout
from lamina.steps.device import device_of
from lamina.steps.job import Job
from lamina.steps.subject import load_subject
from lamina.tasks.rows import tokenizer_of

PROMPTS_AT_ONCE = 32
"""The same on every machine, since the draws depend on it."""


def run(job: Job) -> None:
    spec = job.spec(GenerateSpec)
    options, split = spec.options, PreparedSplit(job.input("rows"))
    network = load_subject(job, "subject", spec.subject, split)
    network.model.require("generation")
    readout, depth = Readout(network.model, spec.norm), network.model.depth
    layers = options.layers or range(1, depth + 1)
    if max(layers) > depth:
        raise InputError(f"`generation.layers` asks for layer {max(layers)}, and the model has {depth}; remove it")
    prompts, real = read_prompts(split, network, options)
    embedder, decode = _embedder(job), tokenizer_of(network).library.batch_decode
    prefixes = decode(prompts)
    quality: list[dict[str, Any]] = []
    texts: list[dict[str, Any]] = []
    for done, layer in enumerate((None, *layers)):
        tokens = _sampled(readout, prompts, layer, options) if layer else real
        continuations = decode(tokens)
        values = {
            "perplexity": perplexity(readout, layer, prompts, real) if layer else None,
            "generated_perplexity": perplexity(readout, depth, prompts, tokens),
            "diversity": diversity(tokens.tolist()),
            "coherence": embedder.coherence(prefixes, continuations) if embedder else None,
        }
        quality.append({"split": split.summary.split, "layer": layer, "prompts": len(prompts), **values})
        texts += [
            {"layer": layer, "prefix": a, "continuation": b} for a, b in zip(prefixes, continuations, strict=True)
        ]
        if layer:
            job.journal.metrics({f"generation/{name}": v for name, v in values.items() if v is not None}, step=layer)
        job.journal.progress(done, len(layers))
    job.write("generation", quality)
    job.write("generated_text", texts)


def _sampled(readout: Readout, prompts: Tensor, layer: int, options: Generation) -> Tensor:
    generator = torch.Generator(prompts.device).manual_seed(options.seed)
    batches = prompts.split(PROMPTS_AT_ONCE)
    return torch.cat([sample(readout, batch, layer, options.length, options.top_p, generator) for batch in batches])


def _embedder(job: Job) -> Embedder | None:
    if not (source := job.spec(GenerateSpec).embedder):
        return None
    place = str(job.locate(source["folder"])[0]) if "folder" in source else source["hub"]
    return Embedder(place, source.get("commit"), device_of(job))
