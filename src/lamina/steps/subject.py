"""Loading the network that a step works on. `lamina.study.plan.subjects` is the other end."""

import sys
from dataclasses import replace
from typing import Any

import torch

from lamina.data.prepared import PreparedSplit
from lamina.models.build import build_empty, build_network, load_trained
from lamina.models.hf import load_tokenizer
from lamina.models.network import Blueprint, Network, Origin, Shape
from lamina.models.tokens import Tokenizer
from lamina.models.transfer import for_testing, for_training, take_ends
from lamina.steps.device import device_of
from lamina.steps.job import Job
from lamina.steps.placement import place
from lamina.store.layout import snapshot_folder
from lamina.study.schema.model import Model
from lamina.study.schema.prepare import Prepare
from lamina.study.specs import SubjectSpec, TrainSpec
from lamina.study.step import Step
from lamina.tasks.rows import tokenizer_of


def load_subject(job: Job, role: str, spec: SubjectSpec, split: PreparedSplit) -> Network:
    """The trained network in the input `role`, if there is one; or else the model as it comes, shaped to `split`."""
    device_of(job)  # Refuses before a long load.
    loader, shape = _Loader(job, spec), _shape(split)
    trained = job.step.inputs.get(role)
    if spec.headless:
        network = replace(loader.adapted(trained, shape, spec.seed or 0), has_trained_head=False)
    elif trained:
        network = for_testing(loader.trained(trained, spec.snapshot), shape.classes)
    else:
        network = build_network(loader.model, shape, spec.seed, loader.origin, random=spec.random)
    place(network.model, job)
    return _with_corpora(job, network)


def load_start(job: Job, split: PreparedSplit) -> Network:
    """The network that a `train` step starts from, on the CPU."""
    return _with_corpora(job, _Loader(job, job.spec(TrainSpec)).start_of(job.step, _shape(split)))


def load_tokenizer_alone(job: Job, spec: SubjectSpec, split: PreparedSplit) -> Tokenizer:
    """Whether the model takes its tokens is left to the steps that load the model. Only a plug-in has to be built."""
    loader = _Loader(job, spec)
    if loader.model.family:
        return tokenizer_of(build_empty(loader.model, _shape(split), None, loader.origin))
    return load_tokenizer(Blueprint(loader.model, _shape(split), loader.origin), sys.maxsize, sys.maxsize)


def origin_of(job: Job, spec: SubjectSpec) -> Origin:
    return Origin(lambda digest: job.locate(digest)[0], spec.commit, **spec.reading)


def _with_corpora(job: Job, network: Network) -> Network:
    frozen = job.frozen
    keys = (key for key in frozen.plan.after.get(job.step.key, ()) if key.startswith("tokenise/"))
    stored = (key for key in keys if frozen.stored(frozen.plan.steps[key]).state == "done")
    return replace(network, corpora=[frozen.results.step(key).path for key in stored])


def _shape(split: PreparedSplit) -> Shape:
    data = split.summary
    return Shape(data.classes, data.channels or 0, data.image_size, data.task)


class _Loader:
    """One model, at any point along a chain of trainings."""

    def __init__(self, job: Job, spec: SubjectSpec) -> None:
        torch.set_num_threads(job.threads)
        self.steps, self.results = job.frozen.plan.steps, job.frozen.results
        self.model = Model.model_validate(spec.model.identity() | ({"head": "new"} if spec.headless else {}))
        self.origin = origin_of(job, spec)

    def trained(self, key: str, snapshot: int | None = None) -> Network:
        folder = snapshot_folder(self.results.step(key).path, snapshot)
        return load_trained(self.model, folder, self.origin, lambda shape: self.start_of(self.steps[key], shape))

    def start_of(self, training: Step, shape: Shape) -> Network:
        source, spec = training.inputs.get("start"), training.spec(TrainSpec)
        seed = spec.seed or 0
        same_files = not source or self._files(self.steps[source]) == self._files(training)
        network = self.adapted(source, shape, seed, same_files=same_files)
        if (frozen := spec.train.frozen_layers) is None:
            return network
        fresh = self.adapted(None, network.shape, seed)
        take_ends(fresh.model, network.model, frozen, spec.train.frozen_last)
        return fresh

    def adapted(self, source: str | None, shape: Shape, seed: int, *, same_files: bool = True) -> Network:
        """The weights of the training `source`, or else the model's own, with a head for this data."""
        if source is None:
            return build_network(self.model, shape, seed, self.origin, trains=True)
        return for_training(self.trained(source), self.model, shape, seed, self.origin, same_files=same_files)

    def _files(self, training: Step) -> Any:
        return self.steps[training.inputs["train"]].spec(Prepare).source
