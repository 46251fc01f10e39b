"""Putting a model that is only run on a job's devices. One that is too large for the first is spread over them all."""

from bisect import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import methodcaller

import torch
from torch import nn

from lamina.errors import InputError
from lamina.models.layered import LayeredModel
from lamina.steps.device import device_of
from lamina.steps.job import Job

FULL = 0.7
"""The share of a GPU's free memory beyond which weights leave too little for activations."""


def place(model: LayeredModel, job: Job) -> None:
    if (device := device_of(job)).type == "cpu":
        model.to(device)
        return
    gpus = [torch.device("cuda", number) for number in range(job.gpus)]
    spread(model, homes(model, {gpu: _free_bytes(gpu) for gpu in gpus}, job.kind.asks_as or job.step.kind))


def homes(model: LayeredModel, free: Mapping[torch.device, int], key: str) -> list[torch.device]:
    """The device of all that is no block, and then that of each block. Each is filled to about the same share."""
    devices, total, room = list(free), _bytes(model), sum(free.values())
    if total > room:
        cure = f"raise `resources.{key}.gpus`" + ", or set its `dtype` to bfloat16" * (model.dtype == torch.float32)
        raise InputError(f"the model takes {total / 1e9:.1f} GB, and the job's GPUs have {room / 1e9:.1f} free; {cure}")
    if total <= FULL * free[devices[0]]:
        return devices[:1] * (model.depth + 1)
    # A block that shares a weight, even within itself, stays with the rest.
    uses = Counter(weight for _, weight in model.named_parameters(remove_duplicate=False))
    sizes = [_bytes(block) * all(uses[weight] == 1 for weight in block.parameters()) for block in model.blocks]
    found, filled = devices[:1], total - sum(sizes)
    ends = [total * end / room for end in accumulate(free.values())]
    for size in sizes:
        found.append(devices[bisect(ends, filled + size / 2) if size else 0])
        filled += size
    return found


def spread(model: LayeredModel, devices: Sequence[torch.device]) -> None:
    """A block elsewhere fetches its inputs and sends its output back, so all other code sees the first device alone."""
    first, *others = devices
    away: dict[nn.Module, torch.device] = {}
    for layer, (block, device) in enumerate(zip(model.blocks, others, strict=True), start=1):
        if device != first:
            from accelerate.hooks import AlignDevicesHook, add_hook_to_module

            add_hook_to_module(block, AlignDevicesHook(device, io_same_device=True))
            adapters = [model.adapters[str(layer)]] if str(layer) in model.adapters else []
            away |= {part: device for module in (block, *adapters) for part in module.modules()}
    for part in model.modules():
        part._apply(methodcaller("to", away.get(part, first)), recurse=False)


def _bytes(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))


def _free_bytes(gpu: torch.device) -> int:
    """With what torch holds and does not use."""
    return int(torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu))
