"""Fitting the translators: least squares, and then steps down the KL divergence from the last layer.

A tenth of the rows is kept out of both. It chooses each layer's ridge, and the step at which to stop.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from lamina.analyses.lens.head import Head
from lamina.analyses.lens.least_squares import Moments, Regression, Translator
from lamina.analyses.lens.settings import Lens
from lamina.errors import InputError
from lamina.progress import counted
from lamina.steps.batches import batches_of
from lamina.tasks.examples import SplitExamples
from lamina.tasks.folds import Folds
from lamina.tasks.language import CHUNK_TOKENS

_CHECKED, _CHECKS = 512, 4
"""The most samples that choose among translators, and how often they do so in the course of the steps."""
_RATE, _DAMPING = 0.03, 0.1


def divergence(last: Tensor, log_p: Tensor) -> Tensor:
    """KL(last ‖ p) of each sample, from log-probabilities. A class that the last layer rules out adds nothing."""
    return (last - log_p).masked_fill_(last.isneginf(), 0).mul_(last.exp()).sum(dim=-1)


@torch.no_grad()
def fit(head: Head, examples: SplitExamples, options: Lens, device: torch.device, threads: int) -> list[Translator]:
    """One for each layer but the last. Memory grows with the steps, and not with the rows."""
    aside = Folds(examples).by_row % 10 == 0
    if aside.all():
        problem = f"a lens needs at least two rows, groups or windows, and the {examples.split.summary.split} data has"
        raise InputError(f"{problem} {min(len(aside), 1)}; add some, or for running text lower `max_length`")
    fitted, checked = (examples.among(examples.rows[part]) for part in (~aside, aside))
    drawn, checks = _Draw(options.steps * options.batch_size, fitted.samples), _Draw(_CHECKED, checked.samples)
    moments: list[Moments] = []
    for features in map(head.features, batches_of(fitted, device, threads, "least squares")):
        moments = moments or [Moments(layer, rescale=head.ignores_scale()) for layer in features[:-1]]
        for own, layer in zip(moments, features[:-1], strict=True):
            own.add(layer, features[-1])
        drawn.add(features)
    for features in map(head.features, batches_of(checked, device, threads, "rows set aside")):
        checks.add(features)
    judge, starts = _Judge(head, checks.features), []
    for layer in counted(range(len(moments)), "ridge"):
        regression = moments.pop(0).solved()
        for translator in regression.translators():
            judge.consider(layer, translator)
        starts.append(_Refined(judge.best[layer], regression))
    if options.steps and starts:
        _refine(head, starts, drawn.features, judge, options)
    return list(judge.best.values())


class _Draw:
    """A random `most` of the `total` samples that stream past, as `[layers, samples, width]` on the CPU."""

    features: Tensor

    def __init__(self, most: int, total: int) -> None:
        self._places = np.sort(np.random.default_rng(0).choice(total, min(most, total), replace=False))
        self._seen = 0

    def add(self, features: Tensor) -> None:
        layers, samples, width = features.shape
        if not self._seen:
            self.features = torch.empty(layers, len(self._places), width)
        start, stop = np.searchsorted(self._places, [self._seen, self._seen + samples])
        self.features[:, start:stop] = features[:, self._places[start:stop] - self._seen].cpu()
        self._seen += samples


class _Judge:
    """Keeps each layer's translator with the least divergence on the rows set aside. Layers count from 0."""

    def __init__(self, head: Head, features: Tensor) -> None:
        self._head, self._chunks = head, features.to(head.like.device).split(CHUNK_TOKENS, dim=1)
        self._last = [head.log_p(chunk[-1]) for chunk in self._chunks]
        self._least: dict[int, float] = {}
        self.best: dict[int, Translator] = {}

    def consider(self, layer: int, translator: Translator) -> None:
        ours = (self._head.log_p(translator(chunk[layer])) for chunk in self._chunks)
        total = sum(float(part.sum()) for part in map(divergence, self._last, ours))
        if layer not in self.best or total < self._least[layer]:
            self.best[layer], self._least[layer] = translator, total


class _Refined(nn.Module):
    """A translator plus a change, which reads whitened features and is in units of the translator's own error.

    So one learning rate suits any model. `gain` lets a few steps undo the ridge's shrinking of the whole map.
    """

    def __init__(self, start: Translator, regression: Regression) -> None:
        super().__init__()
        self.start, self.unit = start, regression.residuals(start)
        self.white = regression.whitening(_DAMPING).float()
        self.change, self.shift = (nn.Parameter(torch.zeros_like(like)) for like in (start.weight, start.centre))
        self.gain = nn.Parameter(start.centre.new_zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        centred = features - self.start.origin
        change = (centred @ self.white @ self.change + self.shift) * self.unit
        return self.gain.exp() * (centred @ self.start.weight) + self.start.centre + change

    @torch.no_grad()
    def translator(self) -> Translator:
        weight = self.gain.exp() * self.start.weight + self.white @ self.change * self.unit
        return Translator(self.start.origin, weight, self.start.centre + self.shift * self.unit)

    def rates(self) -> list[dict[str, object]]:
        shares = {self.change: len(self.shift) ** -0.5, self.shift: 0.5, self.gain: 1.0}
        return [{"params": parameter, "lr": _RATE * share} for parameter, share in shares.items()]


@torch.enable_grad()
def _refine(head: Head, layers: list[_Refined], features: Tensor, judge: _Judge, options: Lens) -> None:
    steps, samples = options.steps, features.shape[1]
    optimiser = torch.optim.Adam([group for layer in layers for group in layer.rates()], betas=(0.5, 0.99))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
    size, random = min(options.batch_size, samples), np.random.default_rng(0)
    order = np.concatenate([random.permutation(samples) for _ in range(math.ceil(steps * size / samples))])
    for step, rows in enumerate(counted(order[: steps * size].reshape(steps, size), "steps"), start=1):
        for chunk in features[:, rows].to(head.like.device).split(CHUNK_TOKENS, dim=1):
            last = head.log_p(chunk[-1]).exp()
            for layer, own in zip(layers, chunk[:-1], strict=True):
                # The gradient of the mean divergence, with no need to compute that.
                head.log_p(layer(own)).backward(last / -size)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if (steps - step) % math.ceil(steps / _CHECKS) == 0:
            for at, layer in enumerate(layers):
                judge.consider(at, layer.translator())
