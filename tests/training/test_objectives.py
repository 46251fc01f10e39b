"""Each objective against its formula, written out on the library's own modules."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy, mse_loss, one_hot
from torch.testing import assert_close

from lamina.models.build import build_network
from lamina.models.network import Shape
from lamina.registry import TASKS
from lamina.study.schema.model import Model
from lamina.study.schema.train import Train
from lamina.tasks import language
from lamina.tasks.softening import Softening
from lamina.tasks.task import Batch
from lamina.training.batches import Feed, Pass
from lamina.training.host import Host
from lamina.training.objectives import aligned, cosine
from lamina.training.update import Update
from tests.lab import TINY_VIT
from tests.zoo import CLASSES, scramble

WEIGHTS = [0.2, 0.3, 0.5]
IMAGES, TEXT, LANGUAGE = "image-classification", "text-classification", "language-modelling"
FAMILIES = {"timm": IMAGES, "bert": TEXT, "roberta": "regression", "gpt2": LANGUAGE, "llama": LANGUAGE}


def setting(zoo, name):
    """A model in evaluation mode, its task, and a batch of two rows. The shorter text has padding."""
    task = (FAMILIES | {"detr": "detection"})[name]
    if name == "timm":
        network = build_network(Model(**TINY_VIT), Shape(CLASSES, 3, [8, 8]), 0)
        scramble(network.model.network)
    elif task == "regression":
        network = zoo.network(name, task, [], head="new")
    else:
        network = zoo.network(name, task, [] if task == LANGUAGE else CLASSES)
    inputs, labels = network.example(), torch.tensor([0.5, 2.0] if task == "regression" else [0, 2])
    if task == LANGUAGE:
        labels = inputs["tokens"].flip(0).masked_fill(~inputs["mask"], language.IGNORED)
    if task == "detection":
        labels = torch.tensor([[[1, 0, 0.5, 0.5, 0.2, 0.3]], [[2, 0, 0.3, 0.6, 0.4, 0.1]]])
    return network.model, TASKS.load(task), Batch(inputs, labels, np.arange(2))


def gradient(model, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)])


def by_hand(model, batch):
    """The features and logits of each layer, and the labels, for the samples alone."""
    kept = batch.labels != language.IGNORED
    states = list(model.states(model.embed(batch.inputs)))
    return [model.feature(s)[kept] for s in states], [model.readout(s)[kept] for s in states], batch.labels[kept]


@pytest.fixture(autouse=True)
def _several_chunks(monkeypatch):
    monkeypatch.setattr(language, "CHUNK_TOKENS", 3)


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("share", [0.0, 0.4])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_aligned_gradient_is_that_of_the_sum_with_blended_targets(zoo, name, share, separate):
    model, task, batch = setting(zoo, name)
    if separate:
        model.separate_classifiers()
        scramble(model.inner_classifiers)
    _, logits, labels = by_hand(model, batch)
    if name == "roberta":
        loss, target, last = mse_loss, labels[:, None], logits[-1].detach()
    else:
        classes, last = logits[0].shape[-1], logits[-1].detach().softmax(dim=-1)
        loss, target = cross_entropy, 0.9 * one_hot(labels, classes) + 0.1 / classes
        batch = replace(batch, softening=Softening(smoothing=0.1))
    targets = [(1 - share) * target + share * last] * 2 + [target]
    expected = sum(weight * loss(*pair) for weight, *pair in zip(WEIGHTS, logits, targets, strict=True))
    found = aligned(model, task, batch, WEIGHTS, distillation=share)
    assert_close(found, expected)
    assert_close(gradient(model, found), gradient(model, expected), atol=1e-5, rtol=1e-4)


def test_a_mixed_image_s_loss_is_against_both_labels(zoo):
    model, task, batch = setting(zoo, "timm")
    mixed = replace(batch, softening=Softening(other_labels=torch.tensor([1, 2]), other_share=0.25))
    expected = cross_entropy(model(batch.inputs), torch.tensor([[0.75, 0.25, 0], [0, 0, 1]]))
    assert_close(aligned(model, task, mixed, [0, 0, 1]), expected)


@pytest.mark.parametrize("name", ["timm", "gpt2"])
def test_the_cosine_regulariser_is_the_paper_s(zoo, name):
    model, task, batch = setting(zoo, name)
    features, logits, labels = by_hand(model, batch)
    apart = sum(w * (1 - cosine_similarity(h, features[-1])).mean() for w, h in zip(WEIGHTS, features, strict=True))
    found, expected = (
        cosine(model, task, batch, WEIGHTS, cosine_weight=3),
        cross_entropy(logits[-1], labels) + 3 * apart,
    )
    assert_close(gradient(model, found), gradient(model, expected), atol=1e-5, rtol=1e-4)


def test_detr_s_aligned_loss_with_uniform_weights_is_its_own_auxiliary_loss_over_the_depth(zoo):
    model, task, batch = setting(zoo, "detr")
    model.network.config.auxiliary_loss = model.body.decoder.config.auxiliary_loss = True
    # In this mode the library norms the last layer twice and the others once, which only a plain norm hides.
    model.body.decoder.layernorm.reset_parameters()
    targets = [{"class_labels": rows[:, 0].long(), "boxes": rows[:, 2:]} for rows in batch.labels]
    own = model.network(batch.inputs["pixels"], pixel_mask=batch.inputs["pixel_mask"], labels=targets).loss
    found = aligned(model, task, batch, [0.5, 0.5])
    assert_close(found, own / 2, atol=0, rtol=1e-4)


@pytest.mark.parametrize("share", [0.0, 0.4])
@pytest.mark.parametrize("weights", [WEIGHTS, [0.0, 0.7, 0.3], [0.6, 0.4, 0.0]])
def test_the_sampled_gradient_is_the_exact_one_in_expectation(zoo, weights, share):
    """The loss is a sum over tokens, so the mean is exact if each token meets each tenth of the range once."""
    model, task, batch = setting(zoo, "gpt2")
    offsets = torch.randint(10, batch.labels.shape, generator=torch.Generator().manual_seed(0))
    batches = (replace(batch, chance=((offsets + turn) % 10 + 0.5) / 10) for turn in range(10))
    draws = torch.stack(
        [gradient(model, aligned(model, task, b, weights, estimator="sampled", distillation=share)) for b in batches]
    )
    exact = gradient(model, aligned(model, task, batch, weights, distillation=share))
    assert_close(draws.mean(dim=0), exact, atol=1e-5, rtol=1e-4)
    assert not torch.allclose(draws[0], exact, atol=1e-3)


def test_each_token_of_each_step_draws_a_uniform_number_of_its_own():
    class Blank(list):
        def batch(self, rows):
            return Batch({}, torch.zeros(len(rows), 50, dtype=torch.long), rows)

    settings = Train(objective="aligned", estimator="sampled", batch_size=8, accumulate=2, steps=10)
    steps = Feed(Blank(range(8)), TASKS.load(LANGUAGE), settings, 0).batches(0, torch.device("cpu"))
    numbers = torch.cat([batch.chance.flatten() for passes in steps for batch, _ in passes])
    assert len(numbers.unique()) > 3990
    assert (numbers.sort().values - torch.linspace(0, 1, 4000)).abs().max() < 0.03


@pytest.mark.parametrize(("estimator", "rows"), [("sampled", 8), ("exact", 24)])
def test_the_head_sees_a_chunk_at_a_time_and_no_logits_wait_for_the_backward_pass(zoo, estimator, rows):
    model, task, batch = setting(zoo, "gpt2")
    batch, seen, saved = replace(batch, chance=torch.rand(batch.labels.shape)), [], []
    model.network.lm_head.register_forward_hook(lambda _, __, logits: seen.append(len(logits)))
    with torch.autograd.graph.saved_tensors_hooks(
        lambda kept: saved.append(kept.shape[-1:]) or kept, lambda kept: kept
    ):
        aligned(model, task, batch, WEIGHTS, estimator=estimator)
    assert (max(seen), sum(seen)) == (3, rows)
    assert saved
    assert (model.network.config.vocab_size,) not in saved


@pytest.mark.parametrize("name", ["timm", "gpt2"])
def test_distillation_in_bfloat16_still_trains_the_head_from_every_layer(zoo, name):
    model, task, batch = setting(zoo, name)
    full = gradient(model, aligned(model, task, batch, WEIGHTS, distillation=0.5))
    with torch.autocast("cpu", torch.bfloat16):
        loss = aligned(model, task, batch, WEIGHTS, distillation=0.5)
    assert (gradient(model, loss) - full).norm() < 0.05 * full.norm()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("timm", {"objective": "per-layer", "distillation": 0.5}),
        ("bert", {"objective": "alternating"}),
        ("gpt2", {"objective": "cosine"}),
        ("gpt2", {"objective": "aligned", "estimator": "sampled", "distillation": 0.5}),
    ],
)
def test_a_step_reads_no_value_from_the_device(zoo, monkeypatch, name, settings):
    """The meta device has no values, so whatever would make the host wait for a GPU raises there."""
    model, task, batch = setting(zoo, name)
    batch = replace(batch.to(torch.device("meta")), chance=torch.rand(batch.labels.shape, device="meta"))
    # transformers looks at a batch once as it builds its mask, unless it is being traced.
    monkeypatch.setattr("transformers.masking_utils.is_tracing", lambda *_: True)
    # It has no fused optimiser either, and no clipping of many tensors at once.
    monkeypatch.setattr("lamina.training.update.make_optimiser", lambda m, _: torch.optim.SGD(m.parameters()))
    update = Update(model.train().to("meta"), task, Train(**settings, clip=None), 2, Host())
    assert update([Pass(batch, 0.5)] * 2, 1).is_meta


@pytest.mark.parametrize("objective", ["aligned", "alternating", "cosine", "per-layer"])
@pytest.mark.parametrize("name", ["bert", "llama", "detr"])
def test_every_objective_lowers_the_last_layer_s_loss_and_aligned_ones_the_first_s(zoo, name, objective):
    model, task, batch = setting(zoo, name)

    def losses():
        return [task.loss(model, state, batch).item() for state in model.states(model.embed(batch.inputs))]

    before, update = losses(), Update(model, task, Train(objective=objective, lr=3e-3), 6, Host())
    for step in range(6):
        update([Pass(batch, 1.0)], step)
    assert losses()[-1] < before[-1]
    assert objective == "cosine" or losses()[0] < before[0]
