"""Self-speculative decoding with one language model, against the library's own greedy decoding."""

import functools
import math

from lamina.analyses.generation.decoding import plain_greedy, speculate
from lamina.analyses.generation.prompts import read_prompts
from lamina.analyses.generation.settings import SpeculateSpec
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError, notify
from lamina.models.readout import Readout
from lamina.steps.device import device_of
from lamina.steps.job import Job
from lamina.steps.stopwatch import describe_clock, race
from lamina.steps.subject import load_subject


def run(job: Job) -> None:
    spec = job.spec(SpeculateSpec)
    options, split = spec.options, PreparedSplit(job.input("rows"))
    network, device = load_subject(job, "subject", spec.subject, split), device_of(job)
    network.model.require("generation")
    readout, depth = Readout(network.model, spec.norm), network.model.depth
    layers = options.layers or [math.ceil(depth / 2)]
    if max(layers) >= depth:
        raise InputError(
            f"drafting from layer {max(layers)} of {depth} leaves none to verify; lower `speculation.layers`"
        )
    prompts, _ = read_prompts(split, network, options)
    plain = functools.partial(plain_greedy, readout, length=options.length)
    drafting = functools.partial(speculate, readout, length=options.length, draft=options.draft)
    timed = race([plain, *(functools.partial(drafting, layer=layer) for layer in layers)], list(prompts), device)
    table = []
    for place, layer in enumerate(layers, start=1):
        texts = timed.results[place]
        same = sum(ours.tokens == theirs.tokens for ours, theirs in zip(texts, timed.results[0], strict=True))
        if same < len(texts):
            problem = f"{len(texts) - same} of {len(texts)} texts drafted by layer {layer} differ from plain decoding's"
            notify(f"{problem}, which rounding can cause where two tokens all but tie")
        values = {
            "acceptance": sum(text.accepted for text in texts) / sum(text.drafted for text in texts),
            "identical": same / len(texts),
            "seconds_plain": timed.seconds(0),
            "seconds": timed.seconds(place),
            "speedup_measured": timed.speedup(place),
        }
        job.journal.metrics({f"speculation/{name}": value for name, value in values.items()}, step=layer)
        setting = {"split": split.summary.split, "layer": layer, "draft": options.draft, "prompts": len(prompts)}
        table.append({**setting, **values, "hardware": describe_clock(device)})
    job.write("speculation", table)
