"""Loading the network that a step works on. `lamina.study.plan.subjects` is the other end."""

from collections.abc import Mapping
from typing import Any

import torch

from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.models.build import Network, Origin, Shape, build_network, load_trained
from lamina.models.transfer import for_testing, for_training
from lamina.steps.job import Job
from lamina.study.schema.model import Model


def device_of(job: Job) -> torch.device:
    if job.gpus and (found := torch.cuda.device_count()) < job.gpus:
        problem = f"`resources.{job.step.kind}.gpus` asks for {job.gpus}, and torch finds {found} CUDA devices"
        raise InputError(f"{problem}; lower it (0 is the CPU), or check the driver")
    # By default, convolutions in float32 keep only 10 bits on a GPU.
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]
    return torch.device("cuda" if job.gpus else "cpu")


def load_subject(job: Job, role: str, settings: Mapping[str, Any], split: PreparedSplit) -> Network:
    """The trained network in the input `role`, if there is one; or else the model as it comes, shaped to `split`."""
    torch.set_num_threads(job.threads)
    device, model = device_of(job), Model.model_validate(settings["model"])
    origin = Origin(lambda digest: job.locate(digest)[0], settings.get("commit"))
    data, seed, trains = split.summary, settings["seed"], job.step.kind == "train"
    shape = Shape(data.classes, data.channels or 0, data.image_size, data.task)
    if role in job.step.inputs:
        network = load_trained(model, job.input(role), origin)
        network = for_training(network, model, shape, seed, origin) if trains else for_testing(network, data.classes)
    else:
        network = build_network(model, shape, seed, origin, random=settings.get("random", False), trains=trains)
    network.model.to(device)
    return network
