"""The device that a job works on."""

import torch

from lamina.errors import InputError
from lamina.steps.job import Job


def device_of(job: Job) -> torch.device:
    if job.gpus and (found := torch.cuda.device_count()) < job.gpus:
        key = job.kind.asks_as or job.step.kind
        problem = f"`resources.{key}.gpus` asks for {job.gpus}, and torch finds {found} CUDA devices"
        raise InputError(f"{problem}; lower it (0 is the CPU), or check the driver")
    # By default, convolutions in float32 keep only 10 bits on a GPU.
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]
    return torch.device("cuda" if job.gpus else "cpu")
