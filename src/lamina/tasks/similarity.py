"""How alike two texts are: the cosine between their embeddings, against a score on any scale.

Each text is encoded alone, so a batch's inputs have two rows for each pair. Scores are cached by pair, and features by
text.
"""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cosine_similarity

from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.errors import InputError
from lamina.inputs.kind import by_length
from lamina.inputs.text import BATCH_TOKENS, encode_rows
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.tasks.examples import SplitExamples
from lamina.tasks.metrics import RANKING_SCALE
from lamina.tasks.rows import tokenizer_of
from lamina.tasks.task import Batch, Task


class Pairs(SplitExamples):
    def __init__(self, split: PreparedSplit, network: Network) -> None:
        super().__init__(split, network)
        self.labels, self._tokenizer = torch.tensor(split.column("label"), dtype=torch.float32), tokenizer_of(network)
        texts = [text for pair in zip(split.texts(), split.texts(column="text_pair"), strict=True) for text in pair]
        self._encoded = encode_rows(split, self._tokenizer, texts)

    def batch(self, rows: Indices) -> Batch:
        return Batch(self._tokenizer.pad(self._encoded, _both(rows)), self.labels[torch.tensor(rows)], self.ids[rows])

    def groups(self, scale: int = 1) -> Iterator[list[Indices]]:
        return by_length(self.rows, 2 * self._encoded.lengths.reshape(-1, 2).max(axis=1), BATCH_TOKENS, scale)

    @property
    def samples(self) -> int:
        return 2 * len(self.rows)

    def for_training(self) -> Self:
        if len(self.labels.unique()) < 2:
            raise InputError("every training pair has the same score, so there is nothing to learn; check `label`")
        return self


class Similarity(Task):
    examples = Pairs

    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        """CoSENT (Su 2022), which reads only the scores' order: log(1 + Σ exp(20 (cos_i - cos_j))) over y_i < y_j."""
        cosines = RANKING_SCALE * _cosines(model, state)
        gaps = (cosines[:, None] - cosines).masked_fill(batch.labels[:, None] >= batch.labels, -torch.inf)
        return torch.cat([gaps.new_zeros(1), gaps.flatten()]).logsumexp(dim=0)

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        return {"cosine": _cosines(model, state)}

    def features(self, model: LayeredModel, state: State, batch: Batch, pooling: str) -> Tensor:
        return model.readout(state) if pooling == "readout" else model.pool(state, pooling)

    def columns(self, model: LayeredModel, batch: Batch) -> dict[str, NDArray[Any]]:
        ids, labels = self.samples(batch)
        return {"sample_id": _both(ids), "label": labels.repeat(2), "row": ids.repeat(2)}


def _both(pairs: Indices) -> Indices:
    """The numbers of their texts."""
    return (2 * pairs[:, None] + np.arange(2)).ravel()


def _cosines(model: LayeredModel, state: State) -> Tensor:
    embeddings = model.readout(state).float()
    return cosine_similarity(embeddings[0::2], embeddings[1::2], dim=-1)
