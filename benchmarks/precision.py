"""The memory at its peak while a model is loaded, checked and run on a short text: bfloat16 over float32."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.harness import Figure, peak_memory
from lamina.models.build import build_network
from lamina.models.network import Shape
from lamina.study.schema.model import Model
from tests import zoo

SIZES = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 16, "vocab_size": 32_000}
TINY = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 64}


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        save(folder := Path(scratch), TINY, torch.float32)
        idle = peak_memory(load, folder, "float32")
        weights = save(folder, SIZES, torch.float32)
        full = peak_memory(load, folder, "float32") - idle
        for saved in (torch.float32, torch.bfloat16):
            save(folder, SIZES, saved)
            half = peak_memory(load, folder, "bfloat16") - idle
            name = f"bfloat16 from files in {str(saved).removeprefix('torch.')}: peak over float32's weights"
            detail = f"{half / 1e6:.0f} MB against {weights / 1e6:.0f} MB; float32 peaks at {full / 1e6:.0f} MB"
            yield Figure(name, half / weights, at_most=0.6, detail=detail)


def save(folder: Path, sizes: dict[str, int], dtype: torch.dtype) -> int:
    """Returns the weights' bytes in float32."""
    from transformers import AutoModelForCausalLM, LlamaConfig, logging

    logging.disable_progress_bar()
    config = LlamaConfig(**sizes, num_attention_heads=16, tie_word_embeddings=True)
    model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.save_pretrained(folder)
    zoo.tokenizer(causal=True).save_pretrained(folder)
    return 4 * int(model.num_parameters())


@torch.no_grad()
def load(folder: Path, dtype: str) -> None:
    settings = Model.model_validate({"hf": str(folder), "dtype": dtype})
    network = build_network(settings, Shape([], 0, None, "language-modelling"), 0)
    network.model(network.example())
