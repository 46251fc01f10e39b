"""The optimiser and its learning rate."""

import math

import torch
from torch import nn

from lamina.models.layered import LayeredModel
from lamina.study.schema.train import Train


def make_optimiser(model: LayeredModel, settings: Train) -> torch.optim.Optimizer:
    exempt: set[str] = getattr(model.network, "no_weight_decay", set)()
    decayed: dict[bool, list[nn.Parameter]] = {True: [], False: []}
    for name, parameter in (*model.network.named_parameters(), *model.inner_classifiers.named_parameters()):
        if parameter.requires_grad:
            decayed[parameter.ndim > 1 and name not in exempt].append(parameter)
    groups = [
        {"params": decayed[True], "weight_decay": settings.weight_decay},
        {"params": decayed[False], "weight_decay": 0.0},
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, lr=settings.lr, momentum=0.9, fused=True)
    return torch.optim.AdamW(groups, lr=settings.lr, fused=True)


def learning_rate(step: int, steps: int, settings: Train) -> float:
    """At `step`, counted from 0, of `steps`."""
    warmup = int(settings.warmup * steps)
    if step < warmup:
        return settings.lr * (step + 1) / warmup
    if settings.schedule == "step":
        return settings.lr * 0.1 ** sum(step >= round(drop * steps) for drop in settings.drops)
    done = (step - warmup) / (steps - warmup)
    share = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1.0}
    return settings.lr * share[settings.schedule]
