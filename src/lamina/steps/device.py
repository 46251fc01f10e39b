"""The device that a job works on."""

import torch

from lamina.errors import InputError
from lamina.steps.job import Job


def device_of(job: Job) -> torch.device:
    if job.gpus and (found := torch.cuda.device_count()) < job.gpus:
        key = job.kind.asks_as or job.step.kind
        problem = f"`resources.{key}.gpus` asks for {job.gpus}, and torch finds {found} CUDA devices"
        raise InputError(f"{problem}; lower it (0 is the CPU), or check the driver")
    # By default, convolutions in float32 keep only 10 bits on a GPU. After the newer switch,
    # `conv.fp32_precision`, torch refuses to read this one, and so `torch.export` and `cudnn.flags` raise.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda" if job.gpus else "cpu")


def memory_of(gpu: torch.device) -> int:
    """In bytes."""
    return int(torch.cuda.get_device_properties(gpu).total_memory)
