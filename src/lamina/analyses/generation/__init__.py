"""Text from a language model's inner layers: sampled from one, or drafted by one and verified by the rest."""

from functools import partial

from lamina.analyses.generation.plan import plan
from lamina.analyses.generation.settings import Generation, Speculation
from lamina.study.analysis import Analysis, Section
from lamina.study.step import Kind

_decoding = partial(Kind, runs_model=True, costly=True, asks_as="cache")

ANALYSIS = Analysis(
    settings={"generation": Generation, "speculation": Speculation},
    plan=plan,
    steps={
        "generate": _decoding("Sample and score text from each layer.", "lamina.analyses.generation.generate:run"),
        "speculate": _decoding("Time self-speculative decoding.", "lamina.analyses.generation.speculate:run"),
    },
    tables={
        "generation": dict(run=str, split=str, layer=int, prompts=int)
        | dict.fromkeys(("perplexity", "generated_perplexity", "diversity", "coherence"), float),
        "generated_text": dict(run=str, layer=int, prefix=str, continuation=str),
        "speculation": dict(run=str, split=str, layer=int, draft=int, prompts=int, acceptance=float, identical=float)
        | dict(seconds_plain=float, seconds=float, speedup_measured=float, hardware=str),
    },
    sections={
        "Generated text": Section(
            "generation", "lamina.analyses.generation.report:charts", ["perplexity", "diversity", "coherence"]
        )
    },
    findings="lamina.analyses.generation.report:findings",
)
