"""The full model, and how far a smaller one is from it. Nothing here reads a label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, kl_div
from torch.utils.checkpoint import checkpoint

from lamina.analyses.shrinking.rows import real
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.registry import TASKS
from lamina.steps.job import Job
from lamina.steps.subject import load_subject
from lamina.study.specs import SubjectSpec
from lamina.tasks.examples import SplitExamples
from lamina.tasks.language import CHUNK_TOKENS

TEMPERATURE = 2.0
"""For classes, of which a sure model would otherwise tell little more than its prediction."""


@dataclass(frozen=True)
class Teacher:
    """Smaller models share its readout."""

    network: Network

    @property
    def model(self) -> LayeredModel:
        return self.network.model

    @property
    def embeds(self) -> bool:
        """Whether its output is a pooled feature, and no prediction."""
        return self.network.shape.traits.embeds or not self.network.has_trained_head

    def last(self, state: State, hidden: Tensor) -> State:
        """That batch, with `hidden` as the last layer."""
        return replace(state.holding(hidden), layer=self.model.depth)

    def divergences(self, own: State, others: Sequence[Tensor]) -> tuple[Tensor, int]:
        """From its output at its last layer, for each of other values of that layer: sums, and how many they are of."""
        if not self.network.shape.traits.predicts_next_token:
            wanted = self.output(own)
            return torch.stack([self._apart(wanted, self.output(own.holding(one))) for one in others]), len(wanted)

        def of_tokens(*layers: Tensor) -> Tensor:
            logits = (self.model.readout(State(hidden, layer=own.layer)) for hidden in layers)
            wanted = next(logits).log_softmax(dim=-1)
            return torch.stack([_kl(wanted, found) for found in logits])

        # Logits are large, so they exist for a few tokens at a time, also in a backward pass.
        chunks = zip(*(hidden[real(own)].split(CHUNK_TOKENS) for hidden in (own.hidden, *others)), strict=True)
        sums = [checkpoint(of_tokens, *chunk, use_reentrant=False) for chunk in chunks]
        return torch.stack(sums).sum(dim=0), int(real(own).sum())

    def output(self, last: State) -> Tensor:
        """`[samples, outputs]`."""
        has_head = self.network.has_trained_head
        output = self.model.readout(last) if has_head else self.model.pool(self.to_pool(last), "readout")
        return output[real(last)] if output.ndim == 3 else output

    def to_pool(self, last: State) -> State:
        """A model's own pooling applies the final norm itself."""
        return last if self.model.own_pooling else self.model.normed(last)

    def _apart(self, wanted: Tensor, found: Tensor) -> Tensor:
        if self.embeds:
            return (1 - cosine_similarity(wanted, found)).sum()
        if self.network.shape.traits.label == "number":
            return (wanted - found).square().sum()
        return TEMPERATURE**2 * _kl((wanted / TEMPERATURE).log_softmax(dim=-1), found / TEMPERATURE)

    def shares(self, state: State) -> Tensor:
        """`[rows, positions]`: how much each position counts, with a mean of 1 outside the padding.

        Those that the readout reads, such as a class token, count as much again as all together.
        """
        every = real(state).float()
        if self.network.shape.traits.scores_each_token:
            return every
        with torch.enable_grad():
            probe = self.last(state, state.hidden.detach().requires_grad_())
            output = self.output(probe)
            (gradient,) = torch.autograd.grad(output, probe.hidden, output.detach().cos())
        read = every * state.holding(gradient).positions.ne(0).any(dim=-1)
        return (every + read * every.sum() / read.sum().clamp(min=1)) / 2


def as_teacher(network: Network) -> Teacher:
    """In place: frozen, and with its last layer's classifier alone."""
    network.model.inner_classifiers = nn.ModuleList()
    network.model.requires_grad_(False)
    return Teacher(network)


def load_teacher(job: Job, spec: SubjectSpec, split: PreparedSplit) -> tuple[Teacher, SplitExamples]:
    teacher = as_teacher(load_subject(job, "subject", spec, split))
    if len({weights.device for weights in teacher.model.parameters()}) > 1:
        raise InputError("shrinking needs the model on one GPU, and it is spread over several; ask for a larger one")
    return teacher, TASKS.load(split.summary.task).examples(split, teacher.network)


def _kl(log_wanted: Tensor, logits: Tensor) -> Tensor:
    return kl_div(logits.log_softmax(dim=-1), log_wanted, reduction="sum", log_target=True)


def stand_ins(blocks: Sequence[int], depth: int) -> list[int]:
    """For each kept block, the layer of the full model that its output should equal: the one that the next expects."""
    return [*(block - 1 for block in blocks[1:]), depth]
