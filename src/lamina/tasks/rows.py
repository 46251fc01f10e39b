"""Rows that are each one sample, whatever their kinds of input."""

import copy
from collections.abc import Iterator
from typing import Any, Self, cast

import torch
from torch import Tensor

from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.errors import InputError
from lamina.inputs.kind import Input
from lamina.models.layered import Inputs
from lamina.models.network import Network
from lamina.models.preprocess import Preprocess
from lamina.models.tokens import Tokenizer
from lamina.registry import INPUTS
from lamina.tasks.examples import Batch, SplitExamples


class RowExamples(SplitExamples):
    """The first input decides the batches."""

    def __init__(self, split: PreparedSplit, network: Network) -> None:
        super().__init__(split, network)
        task, self.preprocess = split.summary.traits, cast(Preprocess, network.preprocess)
        self.inputs: list[Input] = [INPUTS.load(kind)(split, preparing(network, kind)) for kind in task.inputs]
        self.most_rows = self.inputs[0].most_rows
        if task.has_row_labels:
            self.labels = torch.tensor(split.column("label"), dtype=torch.long if task.has_classes else torch.float32)

    def batch(self, rows: Indices) -> Batch:
        inputs = {name: values for part in self.inputs for name, values in part(rows).items()}
        return self.batch_of(rows, inputs, self.labels[torch.tensor(rows)])

    def batch_of(self, rows: Indices, inputs: Inputs, labels: Tensor) -> Batch:
        return Batch(inputs, labels, self.ids[rows], finish=tuple(part.finish for part in self.inputs if part.finish))

    def for_training(self) -> Self:
        quick = copy.copy(self)
        quick.inputs = [part.for_training() for part in self.inputs]
        return quick

    def groups(self, scale: int = 1) -> Iterator[list[Indices]]:
        return self.inputs[0].groups(self.rows, scale)


def preparing(network: Network, kind: str) -> Any:
    """The part of the network that turns this kind of input into tensors."""
    about = INPUTS.entries[kind]
    if (part := getattr(network, about.prepared_by)) is None:
        raise InputError(f"the data is {about.noun}, which the model does not read; choose another model")
    return part


def preprocess_of(network: Network) -> Preprocess:
    return cast(Preprocess, preparing(network, "image"))


def tokenizer_of(network: Network) -> Tokenizer:
    return cast(Tokenizer, preparing(network, "text"))
