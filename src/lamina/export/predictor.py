"""An exported model in use."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from lamina.analyses.exits.inference import run_with_exits
from lamina.analyses.generation.decoding import speculate
from lamina.data.images import DEEP_TYPES, PixelRange, decode_image
from lamina.data.sounds import SoundError, Wave, as_wav, decode_clip
from lamina.errors import InputError
from lamina.export.format import Export
from lamina.inputs.audio import BATCH_SECONDS
from lamina.inputs.kind import by_length
from lamina.models.layered import Inputs
from lamina.models.preprocess import Pixels
from lamina.models.readout import Readout
from lamina.models.waves import Waves
from lamina.registry import traits_of
from lamina.tasks.rows import preprocess_of, tokenizer_of

_DRAFT = 4
_MOST_CHANNELS = 4


@dataclass(frozen=True)
class Predictions:
    labels: list[Any]
    """What `predict` gives."""
    logits: NDArray[np.float32]
    """`[inputs, outputs]`, each from the layer at which the input left."""
    layers: NDArray[np.int64]
    """`[inputs]`: that layer."""


class Predictor:
    """What `lamina.load` returns."""

    def __init__(self, export: Export) -> None:
        self._export, self._network = export, export.network
        self._task = traits_of(export.network.shape.task)
        self._readout = Readout(export.network.model, next_token=self._task.predicts_next_token)
        self._noun, self._read = {
            "image": ("images", self._images),
            "text": ("pairs of texts" if export.pairs else "texts", self._texts),
            "audio": ("clips", self._clips),
        }[self._task.inputs[0]]

    @property
    def classes(self) -> list[str]:
        """The names of the logits' columns; none for a language model."""
        return list(self._network.outputs)

    def to(self, device: str | torch.device) -> Self:
        """Move the model, as to `"cuda"`."""
        self._network.model.to(device)
        return self

    def predict(self, inputs: Any, *, batch_size: int = 64) -> list[Any]:
        """For each input, the name of its class; for regression its value; for a language model its next token.

        `inputs` is a list of texts, of pairs of texts, of images (paths, PIL images or arrays of uint8), or of clips
        (paths, or `(samples, rate)` as soundfile reads them). One text, image or path alone counts as a list of one.
        """
        return self.infer(inputs, batch_size=batch_size).labels

    def infer(self, inputs: Any, *, batch_size: int = 64) -> Predictions:
        """As `predict`, with each input's logits and the layer at which it left."""
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}")
        if not (items := self._listed(inputs)):
            return Predictions([], np.empty((0, len(self.classes)), np.float32), np.empty(0, np.int64))
        order, parts = [], []
        for rows, batch in self._read(items, batch_size):
            batch = {name: value.to(self._device) for name, value in batch.items()}
            exited = run_with_exits(self._readout, batch, self._export.policy)
            order.append(rows)
            parts.append((exited.logits.numpy(), exited.layers.numpy()))
        back = np.argsort(np.concatenate(order))
        logits, layers = (np.concatenate(part)[back] for part in zip(*parts, strict=True))
        return Predictions(self._labels(logits), logits, layers)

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
        draft, stop = _DRAFT if draft_layer else 0, tokenizer.library.eos_token_id
        text = speculate(Readout(self._network.model), tokens, draft_layer or depth, length, draft, stop)
        return str(tokenizer.library.decode([token for token in text.tokens if token != stop]))

    @property
    def _device(self) -> torch.device:
        return next(self._network.model.parameters()).device

    def _listed(self, inputs: Any) -> list[Any]:
        if isinstance(inputs, str | os.PathLike | Image.Image):
            return [inputs]
        if self._read == self._images and isinstance(inputs, np.ndarray | torch.Tensor):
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
            raise InputError(f"inputs must be a list of {self._noun}, not {type(inputs).__name__}")
        return list(inputs)

    def _labels(self, logits: NDArray[np.float32]) -> list[Any]:
        if self._task.label == "number":
            return list(logits[:, 0].tolist())
        best = logits.argmax(axis=1).tolist()
        if self._task.predicts_next_token:
            return [tokenizer_of(self._network).library.decode([token]) for token in best]
        return [self._network.outputs[place] for place in best]

    def _images(self, items: Sequence[Any], size: int) -> Iterator[tuple[NDArray[np.int64], Inputs]]:
        for rows in _batches(np.arange(len(items)), size):
            images = [_pixels(items[row], row, self._export.pixel_range) for row in rows]
            yield rows, preprocess_of(self._network)(images)

    def _clips(self, items: Sequence[Any], size: int) -> Iterator[tuple[NDArray[np.int64], Inputs]]:
        waves, most = cast(Waves, self._network.preprocess), self._export.max_seconds
        for rows in _batches(np.arange(len(items)), size):
            clips = [_wave(items[row], row, waves, most) for row in rows]
            padded = np.maximum(list(map(len, clips)), waves.window or 0)
            for places in chain.from_iterable(by_length(rows - rows[0], padded, BATCH_SECONDS * waves.rate, 1)):
                yield rows[places], waves([clips[place] for place in places])

    def _texts(self, items: Sequence[Any], size: int) -> Iterator[tuple[NDArray[np.int64], Inputs]]:
        tokenizer, pairs = tokenizer_of(self._network), self._export.pairs
        for number, item in enumerate(items):
            parts = item if pairs and isinstance(item, tuple | list) else [item]
            if len(parts) != 1 + pairs or not all(isinstance(part, str) for part in parts):
                raise InputError(f"input {number} must be {'a pair of texts' if pairs else 'a text'}, not {item!r:.80}")
        if self._task.predicts_next_token:
            encoded = tokenizer.endings(items, self._export.max_length)
        else:
            first, second = zip(*items, strict=True) if pairs else (items, None)
            encoded = tokenizer.encode(first, second, self._export.max_length)
        if len(empty := np.flatnonzero(encoded.lengths == 0)):
            raise InputError(f"input {empty[0]} gives this model no token; give it a text")
        for rows in _batches(np.argsort(encoded.lengths, kind="stable"), size):
            yield rows, tokenizer.pad(encoded, rows)


def _batches(rows: NDArray[np.int64], size: int) -> list[NDArray[np.int64]]:
    return np.split(rows, range(size, len(rows), size))


def _wave(item: Any, number: int, waves: Waves, max_seconds: float | None) -> Wave:
    try:
        content = Path(item).read_bytes() if isinstance(item, str | os.PathLike) else as_wav(item)
        wave = decode_clip(content, max_seconds).at(waves.rate)
    except (SoundError, OSError) as error:
        raise InputError(f"input {number}: {error}") from None
    if not waves.takes(np.array(len(wave))):
        raise InputError(f"input {number}: {waves.refusal(len(wave))}")
    return wave


def _pixels(item: Any, number: int, pixel_range: PixelRange | None) -> Pixels:
    try:
        if isinstance(item, str | os.PathLike):
            return decode_image(Path(item).read_bytes(), pixel_range)
        if isinstance(item, Image.Image):
            return decode_image(item, pixel_range)
        return decode_image(_array(item, number, deep=bool(pixel_range)), pixel_range)
    except OSError as error:
        raise InputError(f"input {number} cannot be read as an image: {error}") from error


def _array(item: Any, number: int, *, deep: bool) -> NDArray[Any]:
    pixels, kinds = np.asarray(item), (np.uint8, *(DEEP_TYPES if deep else ()))
    if pixels.dtype not in kinds or not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)):
        wanted = "a path, a PIL image, or uint8 of [height, width] or [height, width, 1 or 3]"
        problem = f"input {number} is {pixels.dtype} of {list(pixels.shape)}"
        raise InputError(f"{problem}; give a list of images, each {wanted}. They are scaled and normalised for you")
    return np.atleast_3d(pixels)
