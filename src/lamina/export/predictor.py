"""An exported model in use."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn.functional import cosine_similarity

from lamina.analyses.exits.inference import run_with_exits
from lamina.analyses.generation.decoding import speculate
from lamina.data.source import Indices
from lamina.errors import InputError
from lamina.export.format import Export
from lamina.export.items import check_text, pixels_of, wave_of, words_of
from lamina.inputs.audio import BATCH_SECONDS
from lamina.inputs.kind import by_length
from lamina.models.general.text import NextToken
from lamina.models.layered import Inputs
from lamina.models.readout import Readout
from lamina.models.waves import Waves
from lamina.models.words import encode_words
from lamina.tasks.rows import preprocess_of, tokenizer_of

_Batches = Iterator[tuple[Indices, Inputs]]
"""Each with the numbers of its inputs."""
_DRAFT = 4
_MOST_CHANNELS = 4


@dataclass(frozen=True)
class Predictions:
    labels: list[Any]
    """What `predict` gives."""
    logits: NDArray[np.float32]
    """`[inputs, outputs]`, each from the layer at which the input left. A tagger's have a row for each word."""
    layers: NDArray[np.int64]
    """`[inputs]`: that layer."""


class Predictor:
    """What `lamina.load` returns."""

    def __init__(self, export: Export) -> None:
        self._export, self._network = export, export.network
        self._task = export.network.shape.traits
        self._readout = Readout(export.network.model, next_token=self._task.predicts_next_token)

    @property
    def classes(self) -> list[str]:
        """The names of the logits' columns; none for a language model."""
        return list(self._network.outputs)

    def to(self, device: str | torch.device) -> Self:
        """Move the model, as to `"cuda"`."""
        self._network.model.to(device)
        return self

    def predict(self, inputs: Any, *, batch_size: int = 64) -> list[Any]:
        """For each input its class or value, a sentence's tags, a pair's cosine, or a language model's next token.

        `inputs` is a list of texts, of pairs of texts, of lists of words, of images (paths, PIL images or arrays of
        uint8), or of clips (paths, or `(samples, rate)`). One text, image or path alone is a list of one.
        """
        return self.infer(inputs, batch_size=batch_size).labels

    def infer(self, inputs: Any, *, batch_size: int = 64) -> Predictions:
        """As `predict`, with each input's logits and the layer at which it left."""
        if not (items := self._listed(inputs, batch_size)):
            return Predictions([], np.empty((0, len(self.classes)), np.float32), np.empty(0, np.int64))
        all_layers = np.full(len(items), self._network.model.depth)
        if self._task.has_tags:
            return Predictions(*self._tagged(items, batch_size), all_layers)
        if self._task.embeds:
            cosines = self._cosines(items, batch_size)
            return Predictions(list(cosines.tolist()), cosines[:, None], all_layers)
        logits, layers = self._run(self._batches(items, batch_size))
        return Predictions(self._labels(logits), logits, layers)

    def embed(self, texts: Any, *, batch_size: int = 64) -> NDArray[np.float32]:
        """`[texts, width]`, for a model of embeddings."""
        if not self._task.embeds:
            raise InputError(
                f"embed needs a model of embeddings, and this one's task is {self._task.name}; use predict"
            )
        if not (items := self._listed(texts, batch_size)):
            return self.embed("a")[:0]
        return self._run(self._texts(items, batch_size, pairs=False))[0]

    def generate(self, prompt: str, *, length: int = 128, draft_layer: int | None = None) -> str:
        """A language model's greedy continuation, of up to `length` tokens. `draft_layer` changes only its speed."""
        if not self._task.predicts_next_token:
            raise InputError(
                f"generate needs a language model, and this model's task is {self._task.name}; use predict"
            )
        tokenizer, depth = tokenizer_of(self._network), self._network.model.depth
        if draft_layer is not None and not 1 <= draft_layer < depth:
            raise InputError(f"draft_layer must be from 1 to {depth - 1}, not {draft_layer}")
        tokens = torch.tensor(tokenizer.stream(prompt), dtype=torch.long, device=self._device)
        if not len(tokens) or not 1 <= length <= tokenizer.longest - len(tokens):
            problem = f"the prompt has {len(tokens)} tokens and length is {length}"
            raise InputError(f"{problem}; each must be at least 1, and together at most {tokenizer.longest}")
        model, stop = cast(NextToken, self._network.model), tokenizer.library.eos_token_id
        if draft_layer:
            model.require("generation")
            text = speculate(Readout(model), tokens, draft_layer, length, _DRAFT, stop).tokens
        else:
            text = model.own_greedy(tokens, length, stop)
        return str(tokenizer.library.decode([token for token in text if token != stop]))

    @property
    def _device(self) -> torch.device:
        return next(self._network.model.parameters()).device

    def _listed(self, inputs: Any, batch_size: int) -> list[Any]:
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}")
        hears = isinstance(self._network.preprocess, Waves)
        if isinstance(inputs, str | os.PathLike | Image.Image):
            return [inputs]
        if self._network.preprocess and not hears and isinstance(inputs, np.ndarray | torch.Tensor):
            # A stack of grey images has three dimensions too, and is told apart by images wider than any pixel.
            if inputs.ndim == 2 or (inputs.ndim == 3 and inputs.shape[2] <= _MOST_CHANNELS):
                return [inputs]
            if inputs.ndim == 3 and len(inputs) == 3 == self._network.shape.channels:
                problem = (
                    f"an array of {list(inputs.shape)} may be one image with its channels first, or three grey ones"
                )
                raise InputError(f"{problem}; put the channels last, or give a list of images")
        # Going through a mapping or a data frame would give its keys.
        unfit = isinstance(inputs, Mapping | Set | bytes) or hasattr(inputs, "columns")
        if unfit or not isinstance(inputs, Iterable) or getattr(inputs, "ndim", None) == 0:
            wanted = "images" if self._network.preprocess else "pairs of texts" if self._export.pairs else "texts"
            wanted = "clips" if hears else "sentences" if self._task.has_tags else wanted
            raise InputError(f"inputs must be a list of {wanted}, not {type(inputs).__name__}")
        return list(inputs)

    def _labels(self, logits: NDArray[np.float32]) -> list[Any]:
        if self._task.label == "number":
            return list(logits[:, 0].tolist())
        best = logits.argmax(axis=1).tolist()
        if self._task.predicts_next_token:
            return [tokenizer_of(self._network).library.decode([token]) for token in best]
        return [self._network.outputs[place] for place in best]

    def _run(self, batches: _Batches) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Outputs and layers, in the order of the inputs."""
        order, parts = [], []
        for rows, batch in batches:
            order.append(rows)
            parts.append(self._through(batch))
        back = np.argsort(np.concatenate(order))
        logits, layers = (np.concatenate(part)[back] for part in zip(*parts, strict=True))
        return logits, layers

    def _through(self, batch: Inputs) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        batch = {name: value.to(self._device) for name, value in batch.items()}
        exited = run_with_exits(self._readout, batch, self._export.policy)
        return exited.logits.float().numpy(), exited.layers.numpy()

    def _cosines(self, pairs: Sequence[Any], size: int) -> NDArray[np.float32]:
        for number, pair in enumerate(pairs):
            check_text(pair, number, pair=True)
        first, second = (torch.from_numpy(self.embed(texts, batch_size=size)) for texts in zip(*pairs, strict=True))
        return cosine_similarity(first, second).numpy()

    def _tagged(self, items: Sequence[Any], size: int) -> tuple[list[Any], NDArray[np.float32]]:
        """Each sentence's tags, and all words' logits. A long sentence is read in windows, as in the run."""
        tokenizer = tokenizer_of(self._network)
        sentences = (words_of(item, number) for number, item in enumerate(items))
        pieces = encode_words(tokenizer, sentences, self._export.max_length)
        places, parts = np.split(pieces.places, np.cumsum(pieces.owned)[:-1]), list[NDArray[np.float32]]()
        for windows in _in_lots(np.arange(len(places)), size):
            found = self._through(tokenizer.pad(pieces.windows, windows))[0]
            parts += [tokens[places[window]] for window, tokens in zip(windows, found, strict=True)]
        logits = np.concatenate(parts)
        return [self._labels(words) for words in np.split(logits, pieces.word_starts[1:-1])], logits

    def _batches(self, items: Sequence[Any], size: int) -> _Batches:
        if self._network.preprocess is None:
            return self._texts(items, size, pairs=self._export.pairs)
        if isinstance(self._network.preprocess, Waves):
            return self._clips(items, size, self._network.preprocess)
        return self._images(items, size)

    def _images(self, items: Sequence[Any], size: int) -> _Batches:
        for rows in _in_lots(np.arange(len(items)), size):
            images = [pixels_of(items[row], row, self._export.pixel_range) for row in rows]
            yield rows, preprocess_of(self._network)(images)

    def _clips(self, items: Sequence[Any], size: int, waves: Waves) -> _Batches:
        for lot in _in_lots(np.arange(len(items)), size):
            clips = [wave_of(items[row], row, waves, self._export.max_seconds) for row in lot]
            lengths = np.array([waves.window or len(clip) for clip in clips])
            for batches in by_length(np.arange(len(lot)), lengths, BATCH_SECONDS * waves.rate, 1):
                yield from ((lot[places], waves([clips[place] for place in places])) for places in batches)

    def _texts(self, items: Sequence[Any], size: int, *, pairs: bool) -> _Batches:
        tokenizer = tokenizer_of(self._network)
        for number, item in enumerate(items):
            check_text(item, number, pair=pairs)
        if self._task.predicts_next_token:
            encoded = tokenizer.endings(items, self._export.max_length)
        else:
            first, second = zip(*items, strict=True) if pairs else (items, None)
            encoded = tokenizer.encode(first, second, self._export.max_length)
        if len(empty := np.flatnonzero(encoded.lengths == 0)):
            raise InputError(f"input {empty[0]} gives this model no token; give it a text")
        for rows in _in_lots(np.argsort(encoded.lengths, kind="stable"), size):
            yield rows, tokenizer.pad(encoded, rows)


def _in_lots(rows: Indices, size: int) -> list[Indices]:
    return np.split(rows, range(size, len(rows), size))
