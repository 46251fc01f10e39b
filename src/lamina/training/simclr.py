"""SimCLR (Chen et al. 2020): features that are learnt without labels, and a linear head that is fitted afterwards."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from lamina.errors import InputError
from lamina.models.layered import LayeredModel
from lamina.tasks.task import Batch, Examples, Task, in_order

AUGMENT = ("zoom", "flip", "colour")
PROJECTION = 128
HEAD_ROWS, HEAD_DECAY, HEAD_ITERATIONS = 100_000, 1e-4, 200


def simclr(
    model: LayeredModel, task: Task, batch: Batch, weights: Sequence[float], *, temperature: float = 0.5
) -> Tensor:
    """The batch holds each row's first view, and then each row's second."""
    return contrastive_loss(model.scaffolding["projector"](_features(model, batch)[0]), temperature)


def _features(model: LayeredModel, batch: Batch) -> list[Tensor]:
    return model.classifier_inputs(model.advance(model.embed(batch.inputs)))


def contrastive_loss(views: Tensor, temperature: float) -> Tensor:
    """NT-Xent, on `[2 × rows, width]`: each view must find its partner among all the others."""
    with torch.autocast(views.device.type, enabled=False):
        unit = normalize(views.float(), dim=1)
        logits = (unit @ unit.T / temperature).fill_diagonal_(-torch.inf)
        return cross_entropy(logits, torch.arange(len(views), device=views.device).roll(len(views) // 2))


def add_projector(model: LayeredModel, seed: int) -> None:
    if not model.classifiers:
        raise InputError("`simclr` fits the model's `classifiers`, and it names none; use another objective")
    classifier = model.linears[0]
    width, hidden = classifier.in_features, max(classifier.in_features, PROJECTION)
    torch.manual_seed(seed)
    layers = nn.Linear(width, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, PROJECTION)
    model.scaffolding["projector"] = nn.Sequential(*layers).to(classifier.weight.device)


def fit_head(model: LayeredModel, examples: Examples, batch_size: int, threads: int = 1) -> None:
    """Each classifier, by logistic regression on what reaches it from the training rows as they are."""
    device = next(model.parameters()).device
    rows = np.linspace(0, len(examples) - 1, min(len(examples), HEAD_ROWS)).round().astype(np.int64)
    features, labels = [], []
    model.eval()
    with torch.no_grad():
        for batch in in_order(examples, batch_size, device, rows, threads):
            # A class token is a view, which would keep all tokens alive.
            features.append([part.clone() for part in _features(model, batch)])
            labels.append(batch.labels)
    model.train()
    for linear, parts in zip(model.linears, zip(*features, strict=True), strict=True):
        _regress(linear, torch.cat(parts), torch.cat(labels))


def _regress(linear: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """On standardised features, which suit L-BFGS. The weights then take the standardisation in."""
    biased = linear.bias is not None
    mean, spread = features.mean(dim=0) * biased, features.std(dim=0, correction=0)
    spread = spread.clamp(min=1e-3 * float(spread.max()) or 1.0)
    scaled = (features - mean) / spread
    weight = torch.zeros_like(linear.weight, requires_grad=True)
    bias = weight.new_zeros(len(weight), requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=HEAD_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = cross_entropy(scaled @ weight.T + bias * biased, labels) + HEAD_DECAY / 2 * weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    with torch.no_grad():
        linear.weight.copy_(weight / spread)
        if biased:
            linear.bias.copy_(bias - linear.weight @ mean)
