"""The memory that `lamina.capture` takes beside the model and its own result, at ten times the batches."""

from collections.abc import Iterator

import torch

import lamina
from benchmarks.harness import Figure, peak_memory

ROWS, TOKENS, WIDTH, DEPTH, FEW = 32, 256, 256, 4, 4


def run() -> Iterator[Figure]:
    idle = peak_memory(capture, 0)
    few, many = (peak_memory(capture, count) - idle - count * ROWS * WIDTH * DEPTH * 4 for count in (FEW, 10 * FEW))
    detail = f"{many / 1e6:.0f} MB against {few / 1e6:.0f} MB"
    yield Figure("capture: working memory at ten times the batches", many / few, at_most=1.1, detail=detail)


def capture(count: int) -> None:
    model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True), DEPTH)
    lamina.capture(model, torch.randn(1, 2, WIDTH))
    if count:
        lamina.capture(model, (torch.randn(ROWS, TOKENS, WIDTH) for _ in range(count)))
