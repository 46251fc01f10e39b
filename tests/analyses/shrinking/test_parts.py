"""Choosing and repairing, against plain transformers and NumPy."""

import copy
import functools
import itertools

import numpy as np
import pytest
import torch

from lamina.analyses.shrinking.choosing import WAYS
from lamina.analyses.shrinking.defaults import Costs
from lamina.analyses.shrinking.distilling import distil
from lamina.analyses.shrinking.folding import Ridge, fold_gaps
from lamina.analyses.shrinking.sites import find_site
from lamina.analyses.shrinking.smaller import load_smaller, save_smaller, with_blocks
from lamina.analyses.shrinking.teacher import Teacher
from lamina.analyses.shrinking.within import fewest_within
from lamina.errors import InputError, Notice
from lamina.tasks.examples import Batch
from lamina.training.checkpoint import Checkpoint
from tests.zoo import WORDS

LANGUAGE, TEXT, IMAGES = "language-modelling", "text-classification", "image-classification"
TASKS = {"gpt2": LANGUAGE, "llama": LANGUAGE, "bert": TEXT, "vit": IMAGES, "dinov2": IMAGES}


def teacher_of(zoo, name, **settings):
    network = zoo.network(name, TASKS[name], **{"classes": []} if TASKS[name] == LANGUAGE else {}, **settings)
    network.model.requires_grad_(False)
    return Teacher(network)


def batches(network, count, seed=0, rows=32):
    """Texts differ in length, except a language model's."""
    generator, found = np.random.default_rng(seed), []
    for _ in range(count):
        if network.tokenizer:
            lengths = generator.integers(12 if network.shape.task == LANGUAGE else 3, 13, rows)
            inputs = network.tokenizer([" ".join(generator.choice(WORDS[:-1], length)) for length in lengths])
        else:
            size = network.example()["pixels"].shape[1:]
            inputs = {"pixels": torch.from_numpy(generator.standard_normal((rows, *size), np.float32))}
        found.append(Batch(inputs, torch.zeros(rows), np.arange(rows)))
    return found


def last_state(model, batch):
    state = model.advance(model.embed(batch.inputs))
    return state.hidden[state.context["mask"]] if "mask" in state.context else state.hidden.flatten(0, 1)


@torch.no_grad()
def test_each_way_keeps_the_blocks_that_its_definition_gives(zoo):
    teacher = teacher_of(zoo, "gpt2", args={"n_layer": 6, "initializer_range": 0.3}, pretrained=False)
    rows, library = batches(teacher.network, 2), copy.deepcopy(teacher.model.network)
    tokens, blocks = torch.cat([batch.inputs["tokens"] for batch in rows]), list(library.transformer.h)

    def log_p(kept):
        library.transformer.h = torch.nn.ModuleList(blocks[block - 1] for block in kept)
        return library(tokens, use_cache=False).logits.log_softmax(dim=-1)

    greedy, whole = [list(range(1, 7))], log_p(range(1, 7))
    for size in (5, 4, 3, 2):
        rivals = itertools.combinations(greedy[-1], size)
        greedy.append(list(min(rivals, key=lambda kept: (whole.exp() * (whole - log_p(kept))).sum())))
    states = [library.transformer.wte(tokens) + library.transformer.wpe(torch.arange(12))]
    for block in blocks:
        states.append(block(states[-1]))
    cosines = functools.partial(torch.cosine_similarity, dim=-1)
    influence = sorted(range(1, 7), key=lambda block: cosines(states[block - 1], states[block]).mean())
    start = min(range(5), key=lambda layer: cosines(states[layer], states[layer + 2]).arccos().mean())

    found = {name: {len(kept): kept for kept in way(teacher, rows, 2)} for name, way in WAYS.items()}
    assert list(found["greedy"].values()) == greedy[1:]
    assert found["influence"] == {keep: sorted(influence[:keep]) for keep in (2, 3, 4, 5)}
    assert found["span"][4] == [block for block in range(1, 7) if block not in (start + 1, start + 2)]
    assert found["top"][4] == [1, 2, 3, 4]


def test_ridge_finds_a_planted_map_and_ignores_rows_of_no_weight():
    generator = torch.Generator().manual_seed(0)
    features, planted = torch.randn(600, 9, generator=generator) + 3, torch.randn(9, 4, generator=generator)
    features[:, -1], weights = 1, (torch.arange(600) % 3 > 0).float()
    targets = features @ planted + 50 * (1 - weights[:, None])
    ridge = Ridge(600, intercept=True)
    for part in torch.arange(600).split(77):
        ridge.add(features[part], targets[part], weights[part])
    assert torch.allclose(ridge.solve(), planted, atol=0.03)


def test_ridge_fits_next_to_nothing_to_noise_with_fewer_rows_than_features():
    features, targets = torch.randn(2, 50, 80, generator=torch.Generator().manual_seed(0))
    ridge = Ridge(50, intercept=False)
    ridge.add(features, targets, torch.ones(50))
    assert (features @ ridge.solve()).norm() < 0.15 * targets.norm()


@pytest.mark.parametrize("name", TASKS)
@torch.no_grad()
def test_a_fold_helps_on_new_rows_wherever_the_gap_is_and_leaves_the_full_model_alone(zoo, tmp_path, name):
    teacher = teacher_of(zoo, name, **{"args": {"scale_attn_by_inverse_layer_idx": True}} if name == "gpt2" else {})
    full, (new,) = teacher.model, batches(teacher.network, 1, seed=1)
    wanted = last_state(full, new)
    for blocks in ([2, 3], [1, 3], [1, 2], [2]):
        smaller = with_blocks(teacher.network, blocks)
        before, size = (last_state(smaller, new) - wanted).norm(), smaller.network.num_parameters()
        fold_gaps(teacher, smaller, blocks, batches(teacher.network, 3), tmp_path)
        save_smaller(smaller, full, blocks, tmp_path)
        again, _ = load_smaller(teacher.network, tmp_path)
        assert (last_state(again, new) - wanted).norm() < 0.9 * before
        assert again.network.num_parameters() == size
        assert torch.equal(again.own_output(new.inputs), smaller.own_output(new.inputs))
    assert torch.equal(last_state(full, new), wanted)


@pytest.mark.parametrize(("name", "last"), [("gpt2", "mlp.c_proj"), ("dinov2", "mlp.fc2")])
@torch.no_grad()
def test_a_block_that_adds_a_constant_is_replaced_exactly(zoo, tmp_path, name, last):
    """GPT-2's weights are transposed, and DINOv2 scales each channel after them."""
    teacher = teacher_of(zoo, name)
    for weights in teacher.model.blocks[1].parameters():
        weights *= weights.ndim == 1
    (new,), smaller = batches(teacher.network, 1, seed=1), with_blocks(teacher.network, [1, 3])
    wanted = teacher.model.own_output(new.inputs)
    assert not torch.allclose(smaller.own_output(new.inputs), wanted, atol=0.05)
    fold_gaps(teacher, smaller, [1, 3], batches(teacher.network, 1), tmp_path)
    assert torch.allclose(smaller.own_output(new.inputs), wanted, atol=1e-4)
    assert find_site(smaller, 1, smaller.embed(new.inputs)).linear is smaller.blocks[0].get_submodule(last)


def test_a_block_whose_last_linear_layer_does_not_simply_add_is_refused_by_name(zoo, tmp_path):
    teacher = teacher_of(zoo, "llama")
    smaller = with_blocks(teacher.network, [1, 3])
    smaller.blocks[0].mlp = torch.nn.Sequential(smaller.blocks[0].mlp, torch.nn.RMSNorm(16))
    with pytest.raises(InputError, match="block 1 of LlamaForCausalLM"):
        fold_gaps(teacher, smaller, [1, 3], batches(teacher.network, 1), tmp_path)


def distilled(teacher, rows, lr, folder):
    smaller = with_blocks(teacher.network, [1, 3])
    distil(teacher, smaller, [1, 3], rows, rows[:1], lr, Checkpoint(folder / "checkpoint", "", ""))
    return smaller


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_distillation_brings_the_output_nearer_on_new_rows_or_is_undone(zoo, tmp_path, name):
    teacher = teacher_of(zoo, name)
    rows, (new,) = batches(teacher.network, 30, rows=8), batches(teacher.network, 1, seed=1)
    wanted, cut = teacher.model(new.inputs), with_blocks(teacher.network, [1, 3])(new.inputs)
    assert (distilled(teacher, rows, 0.02, tmp_path)(new.inputs) - wanted).norm() < 0.8 * (cut - wanted).norm()
    with pytest.warns(Notice, match="was undone"):
        assert torch.equal(distilled(teacher, rows[:3], 100, tmp_path)(new.inputs), cut)
    assert torch.equal(teacher.model(new.inputs), wanted)


def test_a_distillation_that_is_cut_short_goes_on_to_the_same_weights(zoo, tmp_path, monkeypatch):
    teacher = teacher_of(zoo, "bert")
    rows = batches(teacher.network, 6, rows=8)
    whole = distilled(teacher, rows, 1e-3, tmp_path)
    monkeypatch.setattr("lamina.analyses.shrinking.distilling.CHECKPOINT_SECONDS", -1)
    with pytest.raises(AttributeError):
        distilled(teacher, [*rows[:3], None, None, None], 1e-3, tmp_path)
    resumed = distilled(teacher, [rows[0], None, None, *rows[3:]], 1e-3, tmp_path)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("costs", "keep", "way"),
    [
        (Costs(6, 14e6, 0, 32, by_token=False, folds=True), 3, ["greedy", "distil"]),  # DistilBERT
        (Costs(6, 14e6, 0, 32, by_token=False, folds=True), None, ["greedy", "linear"]),
        (Costs(12, 14e6, 77e6, 32, by_token=True, folds=True), 9, ["greedy", "linear"]),  # GPT-2
        (Costs(32, 4e8, 26e7, 32, by_token=True, folds=False), 24, ["influence", "none"]),
    ],
)
def test_the_default_way_gets_cheaper_as_the_model_gets_dearer(costs, keep, way):
    found = costs.best_way(keep)
    assert found["choose"] + found["repair"] == way


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("fewest", range(1, 13))
def test_the_search_finds_the_fewest_blocks_that_are_good_enough(fewest, at_once):
    asked = set()

    def losses(depths):
        asked.update(depths)
        # 0.91 - 0.90 is a little more than 0.01 in floating point.
        return {keep: 0.91 - 0.90 if keep >= fewest else [0.02, np.nan][keep % 2] for keep in depths}

    assert fewest_within(0.01, 12, losses, at_once) == fewest
    assert len(asked) == 11 if at_once else len(asked) <= 4
