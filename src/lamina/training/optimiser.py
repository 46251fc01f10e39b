"""The optimiser and its learning rate."""

import math

import torch
from torch import nn

from lamina.models.layered import LayeredModel
from lamina.study.schema.train import Train


def make_optimiser(model: LayeredModel, settings: Train) -> torch.optim.Optimizer:
    exempt: set[str] = getattr(model.network, "no_weight_decay", set)()
    decayed: dict[bool, list[nn.Parameter]] = {True: [], False: []}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            learnt_tokens = parameter.ndim == 3 and len(parameter) == 1
            spared = parameter.ndim < 2 or learnt_tokens or name.removeprefix("network.") in exempt
            decayed[not spared].append(parameter)
    groups = [
        {"params": decayed[True], "weight_decay": settings.weight_decay},
        {"params": decayed[False], "weight_decay": 0.0},
    ]
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, lr=settings.lr, fused=True)
    optimiser = torch.optim.SGD(groups, lr=settings.lr, momentum=0.9, fused=True)
    # The fused step fails if some weights get their first gradient later than others, as under a ramp.
    for parameter in (*decayed[True], *decayed[False]):
        optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimiser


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
