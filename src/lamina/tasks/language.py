"""Predicting each next token of running text.

The text is tokenised as one string without special tokens, and cut into windows that do not overlap. A window of n
tokens predicts its last n - 1, and each of those predictions is a sample. Its id is the place, in the whole text, of
the token at which it is made.
"""

import copy
import hashlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.errors import InputError
from lamina.inputs.kind import in_batches
from lamina.inputs.text import BATCH_TOKENS
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.tasks.classification import score_logits
from lamina.tasks.corpus import DEFAULT_WINDOW, tokens_of
from lamina.tasks.examples import GPU_BATCH_SCALE, SplitExamples
from lamina.tasks.rows import tokenizer_of
from lamina.tasks.softening import taught, teaching
from lamina.tasks.task import Batch, Task

IGNORED = -100
"""The label of a position that is no sample."""
CHUNK_TOKENS = 256
"""Logits exist for this many tokens of one layer at a time: 51 MB for GPT-2."""


class Windows(SplitExamples):
    """A row is a window. The last may be shorter than the others."""

    def __init__(self, split: PreparedSplit, network: Network) -> None:
        super().__init__(split, network)
        about, tokenizer = split.summary, tokenizer_of(network)
        self.length = tokenizer.length(about.max_length or min(tokenizer.longest, DEFAULT_WINDOW))
        wanted = about.windows and about.windows * self.length
        self.tokens = tokens_of(split, network)[:wanted]
        """The whole text."""
        if min(self.length, len(self.tokens)) < 2:
            found = f"the {about.split} text has {len(self.tokens)}, and `max_length` is {self.length}"
            raise InputError(f"predicting the next token takes at least two; {found}")
        self.ids = np.arange(0, len(self.tokens) - 1, self.length)
        self.rows = np.arange(len(self.ids))
        self.name = f"{split.id}/{self.length}-token windows of {hashlib.sha256(self.tokens.data).hexdigest()[:16]}"
        self._skip, self._end = 0, len(self.tokens) - 1

    def batch(self, rows: Indices) -> Batch:
        starts, last = self.ids[rows], len(self.tokens) - 1
        positions = np.arange(min(self.length - 1, last - starts.min()))
        places = starts[:, None] + positions
        tokens, following = (self.tokens[np.minimum(at, last)].astype(np.int64) for at in (places, places + 1))
        labels = np.where((places < self._end) & (positions >= self._skip), following, IGNORED)
        inputs = {"tokens": torch.from_numpy(tokens), "mask": torch.from_numpy(places < last)}
        return Batch(inputs, torch.from_numpy(labels), starts)

    def groups(self, scale: int = 1) -> Iterator[list[Indices]]:
        return in_batches(self.rows, max(1, scale * BATCH_TOKENS // self.length))

    @property
    def samples(self) -> int:
        return int((np.minimum(self.length - 1, self._end - self.ids[self.rows]) - self._skip).sum())

    def narrowed(self, max_rows: int | None, skip_first: int = 0) -> Self:
        """Its first `max_rows` samples, of those that are not among the `skip_first` of their window."""
        narrow, each = copy.copy(self), self.length - 1 - skip_first
        if each < 1 or skip_first >= self._end:
            raise InputError(f"`cache.skip_first` leaves nothing of windows of {self.length} tokens; lower it")
        starts = self.ids[self.rows]
        if max_rows and max_rows <= each * len(starts):
            whole, rest = divmod(max_rows - 1, each)
            narrow._end = min(self._end, int(starts[whole]) + skip_first + rest + 1)
        narrow._skip, narrow.rows = skip_first, self.rows[starts + skip_first < narrow._end]
        return narrow


class LanguageModelling(Task):
    examples = Windows

    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        """Each chunk's logits are made again in the backward pass, or a sum over layers would hold them all."""
        soft, kept = batch.softening, batch.labels != IGNORED

        def total(hidden: Tensor, labels: Tensor, teacher: Tensor | None = None, share: Tensor | None = None) -> Tensor:
            logits = model.readout(State(hidden, layer=state.layer)).float()
            if teacher is None or share is None:
                return cross_entropy(logits, labels, reduction="sum", label_smoothing=soft.smoothing)
            losses = cross_entropy(logits, labels, reduction="none", label_smoothing=soft.smoothing)
            return taught(losses, logits, teaching(model, State(teacher, layer=model.depth)), share).sum()

        parts = [state.hidden, batch.labels]
        if soft.teacher is not None and soft.teacher_share is not None:
            parts += [soft.teacher.hidden, soft.teacher_share * kept]
        # Picking out the samples makes the host wait for a GPU, so there the rest go through the head and are ignored.
        pieces = (_chunked(part[kept] if kept.is_cpu else part.flatten(0, 1)) for part in parts)
        totals = [checkpoint(total, *chunk, use_reentrant=False) for chunk in zip(*pieces, strict=True)]
        return torch.stack(totals).sum() / kept.sum()

    def count(self, batch: Batch) -> int:
        return int((batch.labels != IGNORED).sum())

    def mean(self, values: Tensor, batch: Batch) -> Tensor:
        kept = batch.labels != IGNORED
        return values.masked_fill(~kept, 0).sum() / kept.sum()

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        parts = [score_logits(model.readout(State(h, layer=state.layer)), y) for h, y in chunks(state, batch)]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def samples(self, batch: Batch) -> tuple[Indices, NDArray[Any]]:
        labels = batch.labels.cpu().numpy()
        rows, positions = np.nonzero(labels != IGNORED)
        return batch.sample_ids[rows] + positions, labels[rows, positions]

    def features(self, model: LayeredModel, state: State, batch: Batch, pooling: str) -> Tensor:
        return model.feature(state)[batch.labels != IGNORED]

    def columns(self, model: LayeredModel, batch: Batch) -> dict[str, NDArray[Any]]:
        return {**super().columns(model, batch), "position": np.nonzero(batch.labels.cpu().numpy() != IGNORED)[1]}


def chunks(state: State, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
    """The batch's samples as `[tokens, width]` and their labels, a few at a time."""
    kept = batch.labels != IGNORED
    return zip(_chunked(state.hidden[kept]), _chunked(batch.labels[kept]), strict=True)


def _chunked(tokens: Tensor) -> tuple[Tensor, ...]:
    """A GPU would finish a small chunk sooner than the host could send it the next."""
    return torch.split(tokens, CHUNK_TOKENS * (GPU_BATCH_SCALE if tokens.is_cuda else 1))
