"""Stitchers, their fits and their scores, against plain PyTorch and NumPy."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, interpolate

from lamina.analyses.stitching.alignment import WHOLE, Layout, aligned, views_of
from lamina.analyses.stitching.evaluation import evaluate
from lamina.analyses.stitching.least_squares import Fitting, least_squares
from lamina.analyses.stitching.pair import Cut, Pair, all_cuts, matched_cuts, reads_ahead
from lamina.analyses.stitching.rows import PairedRows
from lamina.analyses.stitching.settings import FITS, StitchOptions
from lamina.analyses.stitching.stitchers import Fitted
from lamina.data.prepared import PreparedSplit
from lamina.errors import Notice
from lamina.models.build import build_network
from lamina.models.layered import State
from lamina.models.network import Shape
from lamina.models.preprocess import ImagePreprocess
from lamina.registry import TASKS
from lamina.steps.runner import run_step
from lamina.study.schema.model import Model
from lamina.tasks.task import Batch
from tests.hsic import debiased_cka
from tests.lab import TINY_VIT, Lab, bars
from tests.zoo import scramble

pytestmark = pytest.mark.filterwarnings("ignore:a stitcher is fitted on only")

TASK = TASKS.load("image-classification")
MODELS = {
    "vit": TINY_VIT,
    "fine-vit": TINY_VIT | {"args": TINY_VIT["args"] | {"patch_size": 2, "embed_dim": 8, "depth": 2, "reg_tokens": 2}},
    "cnn": {"family": "myrtle", "args": {"width": 1 / 16}},
    "deep-cnn": {"family": "resnet164", "args": {"width": 1 / 8, "blocks": 2}},
    "mlp": {"family": "mlp", "args": {"width": 8, "depth": 2}},
}


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("fits"))
    frozen = lab.freeze(lab.write())
    key = next(key for key in frozen.plan.steps if key.startswith("prepare") and "-train-" in key)
    assert run_step(frozen, key) == 0
    return PreparedSplit(lab.results.step(key).path)


def network(name, seed):
    built = build_network(Model(**MODELS[name]), Shape(["0", "1", "2"], 1, [8, 8]), seed)
    scramble(built.model)
    return built


def fitting(split, bottom, top, cuts=None, kernel=1, **options):
    rows = PairedRows.of(TASK, split, bottom, top, torch.device("cpu"))
    return Fitting(Pair(bottom.model, top.model, cuts), rows, StitchOptions(batch_size=16, **options), kernel)


def outcomes(job, fit="least-squares"):
    return evaluate(job.pair, FITS.load(fit)(job), TASK, job.rows.in_order())


def on_new_images(job):
    pixels, labels = bars(30, seed=5)
    batch = Batch(job.rows.above.preprocess(list(pixels[..., None])), torch.tensor(labels), np.arange(30))
    return evaluate(job.pair, FITS.load("least-squares")(job), TASK, [(batch, batch)])


def everything(job):
    return job.rows.above.batch(job.rows.above.rows).to(torch.device("cpu"))


def at(model, batch, layer):
    return model.advance(model.embed(batch.inputs), until=layer)


@pytest.mark.parametrize("name", ["vit", "cnn", "mlp"])
def test_a_network_stitched_to_itself_has_no_penalty_and_no_distance(split, name):
    for outcome in on_new_images(fitting(split, network(name, 0), network(name, 0))).values():
        assert (outcome.penalty, outcome.cka) == pytest.approx((0, 1), abs=1e-6)
        # A channel that no fitting row woke is lost.
        assert outcome.distance < (0.05 if name == "cnn" else 1e-3)


def test_a_copy_with_permuted_channels_has_no_penalty(split):
    top, bottom = network("cnn", 0), network("cnn", 0)
    order = torch.arange(4)
    for convolution, norm, *_ in bottom.model.blocks:
        inputs, order = order, torch.arange(len(norm.bias)).roll(3)
        convolution.weight.data = convolution.weight[:, inputs]
        for tensor in (*convolution.parameters(), *norm.parameters(), norm.running_mean, norm.running_var):
            tensor.data = tensor[order]
    job = fitting(split, bottom, top)
    for cut, outcome in on_new_images(job).items():
        below, above = (at(one.model, everything(job), cut.top).hidden for one in (bottom, top))
        assert not torch.allclose(below, above, atol=0.1)
        assert (outcome.penalty, outcome.cka) == pytest.approx((0, 1), abs=1e-6)
        assert outcome.distance < 0.05


@pytest.mark.parametrize("fit", ["task", "fine-tune"])
def test_weights_and_batch_norm_statistics_stay_the_same_bit_for_bit(split, fit):
    bottom, top = network("cnn", 0), network("cnn", 1)
    models = nn.ModuleList([bottom.model, top.model]).train()
    before = copy.deepcopy(models.state_dict())
    outcomes(fitting(split, bottom, top, steps=3), fit)
    assert any("running_var" in name for name in before)
    assert all(torch.equal(value, before[name]) for name, value in models.state_dict().items())
    assert all(weight.grad is None for weight in models.parameters())


def test_each_cut_of_the_matrix_has_the_error_distance_and_cka_of_a_plain_computation(split):
    bottom, top = network("deep-cnn", 0), network("cnn", 1)
    job = fitting(split, bottom, top, all_cuts(6, 3))
    found, batch = outcomes(job), everything(job)
    assert len(found) == 18
    for cut, outcome in found.items():
        own = at(top.model, batch, cut.top).hidden
        source = interpolate(at(bottom.model, batch, cut.bottom).hidden, own.shape[2:], mode="bilinear", antialias=True)
        x, y = (maps.movedim(1, -1).flatten(0, 2).double().numpy() for maps in (source, own))
        x, mean = x - x.mean(axis=0), y.mean(axis=0)
        estimate = x @ np.linalg.lstsq(x, y - mean, rcond=1e-6)[0] + mean
        stitched = torch.tensor(estimate).float().reshape(own.movedim(1, -1).shape).movedim(-1, 1)
        logits = top.model.readout(top.model.advance(State(stitched), after=cut.top))
        grams = [(z @ z.T).ravel() for z in (x, y - mean)]
        assert outcome.error == pytest.approx((logits.argmax(1) != batch.labels).float().mean())
        assert outcome.top_error == pytest.approx((top.model(batch.inputs).argmax(1) != batch.labels).float().mean())
        assert outcome.distance == pytest.approx(np.linalg.norm(estimate - y) / np.linalg.norm(y - mean), abs=1e-3)
        assert outcome.cka == pytest.approx(grams[0] @ grams[1] / np.prod(np.linalg.norm(grams, axis=1)), abs=1e-4)
        assert outcome.cka_debiased == pytest.approx(debiased_cka(x, y), abs=1e-4)


@pytest.mark.parametrize("pass_size", [16, 5])
def test_the_task_fit_is_adam_with_cosine_decay_from_least_squares(split, pass_size, monkeypatch):
    monkeypatch.setattr(PairedRows, "pass_size", lambda _: pass_size)
    bottom, top = network("vit", 0), network("vit", 1)
    job, cut = fitting(split, bottom, top, steps=5, lr=0.01), Cut(2, 2)
    linear = least_squares(job.pair, job.rows.in_order())[cut]
    optimiser = torch.optim.Adam(linear.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 5)
    plain = top.model.network
    for _, batch in job.rows.shuffled(5, 16):
        logits = plain.forward_head(plain.norm(plain.blocks[2](linear(at(bottom.model, batch, 2).hidden))))
        optimiser.zero_grad()
        cross_entropy(logits, batch.labels).backward()
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(FITS.load("task")(job).stitchers[cut].weight, linear.weight, atol=1e-4, rtol=0)


def test_a_cut_is_fitted_alike_alone_and_among_the_others_which_share_the_bottoms_pass(split):
    bottom, top, passes = network("cnn", 0), network("cnn", 1), []
    alone = FITS.load("task")(fitting(split, bottom, top, [Cut(2, 2)], steps=4))
    job = fitting(split, bottom, top, steps=4)
    bottom.model.blocks[0].register_forward_hook(lambda _, __, output: passes.append(len(output)))
    together = FITS.load("task")(job)
    torch.testing.assert_close(*(fitted.stitchers[Cut(2, 2)].state_dict() for fitted in (alone, together)))
    # One row shows the layout, least squares reads each once, and each step reads a batch.
    assert sum(passes) == 1 + len(split) + 4 * 16


def test_a_larger_kernel_starts_as_the_same_map_and_learns_to_use_its_neighbours(split):
    job = fitting(split, network("cnn", 0), network("cnn", 1), kernel=3, steps=2)
    small, large = (least_squares(job.pair, job.rows.in_order(), kernel)[Cut(1, 1)] for kernel in (1, 3))
    assert all(map(isinstance, large, [nn.BatchNorm2d, nn.Conv2d, nn.BatchNorm2d]))
    source = at(job.pair.bottom, everything(job), 1).hidden
    torch.testing.assert_close(large(source), small(source), atol=1e-4, rtol=1e-4)
    assert FITS.load("task")(job).stitchers[Cut(1, 1)][1].weight[:, :, 0, 0].abs().max() > 0


def test_fine_tuning_trains_a_copy_of_the_layers_above_the_cut(split):
    job = fitting(split, network("vit", 0), network("vit", 1), steps=2)
    tuned, own = FITS.load("fine-tune")(job).tops[Cut(2, 2)].network.state_dict(), job.pair.top.network
    changed = {name for name, value in own.state_dict().items() if not torch.equal(value, tuned[name])}
    assert {name.split(".")[name.startswith("blocks")] for name in changed} == {"2", "norm", "head"}


def test_retraining_starts_from_the_fresh_weights_and_learns_its_own_statistics(split):
    fresh = network("cnn", 2).model
    start = copy.deepcopy(fresh.state_dict())
    job = replace(fitting(split, network("cnn", 0), network("cnn", 1), [Cut(1, 1)], steps=2, lr=1e-30), fresh=fresh)
    top = FITS.load("retrain")(job).tops[Cut(1, 1)]
    assert all(torch.allclose(weight, start[name], atol=1e-20) for name, weight in top.named_parameters())
    norms = [module for block in top.blocks[1:] for module in block.modules() if isinstance(module, nn.BatchNorm2d)]
    assert {(int(norm.num_batches_tracked), norm.training) for norm in norms} == {(2, False)}


@pytest.mark.parametrize(("bottom", "top"), [("fine-vit", "vit"), ("vit", "fine-vit"), ("cnn", "vit"), ("vit", "cnn")])
def test_other_grids_prefix_tokens_and_kinds_of_network_are_stitched_and_learn(split, bottom, top):
    job = fitting(split, network(bottom, 0), network(top, 1), steps=40, lr=0.03)
    job = replace(job, pair=Pair(job.pair.bottom, job.pair.top, job.pair.cuts[-1:]))
    (before,), (after,) = outcomes(job).values(), outcomes(job, "task").values()
    assert before.distance < 1
    assert after.distance > before.distance
    assert after.error < before.error


def test_patches_are_resampled_as_an_image_is_and_the_class_token_stays():
    tokens = torch.randn(2, 3 + 16 * 12, 5, generator=torch.Generator().manual_seed(0))
    found = aligned(State(tokens), Layout((16, 12), prefix=3), Layout((14, 21), prefix=1))
    image = interpolate(tokens[:, 3:].mT.reshape(2, 5, 16, 12), (14, 21), mode="bilinear", antialias=True)
    torch.testing.assert_close(found, torch.cat([tokens[:, :1], image.flatten(2).mT], dim=1))


def test_a_bottom_that_crops_is_lined_up_with_the_part_of_the_image_that_the_top_sees():
    cropping, squashing = ImagePreprocess((16, 16), 3, crop=0.5), ImagePreprocess((24, 24), 3, crop=1.0, squash=True)
    below, above = views_of(cropping, squashing, [100, 200])
    assert np.array(below) == pytest.approx(np.array([[0.25, 0.75], [0.375, 0.625]]), abs=0.005)
    assert np.array(above) == pytest.approx(np.array(WHOLE), abs=0.005)
    assert views_of(ImagePreprocess((8, 8), 1), ImagePreprocess((32, 32), 3, mean=(0.1,)), None) == (WHOLE, WHOLE)
    # Each cell holds where it lies in the image, so after the move it must still do so, as far as the bottom sees.
    places = (0.25 + (torch.arange(4) + 0.5) / 8).expand(1, 1, 1, 4)
    half = Layout((1, 4), is_map=True, view=((0, 1), (0.25, 0.75)))
    moved = aligned(State(places), half, Layout((1, 16), is_map=True))
    torch.testing.assert_close(moved.flatten(), ((torch.arange(16) + 0.5) / 16).clamp(places.min(), places.max()))


def test_layers_are_matched_by_their_share_of_the_depth():
    assert matched_cuts(12, 4) == [(3, 1), (6, 2), (9, 3), (12, 4)]
    assert matched_cuts(2, 6) == [(1, 1), (1, 2), (1, 3), (1, 4), (2, 5), (2, 6)]
    assert all_cuts(12, 4, [1, 4]) == [(3, 1), (3, 4), (12, 1), (12, 4)]


def test_padding_takes_no_part_in_a_stitcher(zoo):
    bottom, top = (zoo.network(name, "text-classification") for name in ("bert", "roberta"))
    texts = [" ".join(np.random.default_rng(n).choice(["cat", "on", "a", "mat", "sat"], n + 1)) for n in range(12)]

    def fitted(groups):
        batches = [Batch(top.tokenizer(group), torch.zeros(len(group)), np.arange(len(group))) for group in groups]
        stitcher = least_squares(Pair(bottom.model, top.model), zip(batches, batches, strict=True))[Cut(1, 1)]
        return stitcher(bottom.model.advance(bottom.model.embed(top.tokenizer(texts[-1:])), until=1).hidden)

    torch.testing.assert_close(fitted([texts]), fitted([[text] for text in texts]), atol=0.02, rtol=0)


def test_a_fit_that_diverges_fails_and_gives_no_error_rate(split):
    with pytest.raises(FloatingPointError, match="lower the stitching experiment's `lr`"):
        outcomes(fitting(split, network("vit", 0), network("vit", 1), steps=3, lr=1e30), "task")


def test_few_samples_for_the_width_are_pointed_out(split):
    job = fitting(split, network("mlp", 0), network("mlp", 1))
    with pytest.warns(Notice, match="only 12 samples for the 8 columns"):
        least_squares(job.pair, job.rows.at_most(12).in_order())


def test_an_encoder_reads_ahead_and_a_decoder_does_not(zoo):
    networks = zoo.network("bert", "text-classification"), zoo.network("llama", "language-modelling", classes=[])
    assert [reads_ahead(one.model, one.tokenizer(["a cat sat on the mat"])) for one in networks] == [True, False]


def test_a_language_models_penalty_is_the_rise_in_its_mean_loss_over_tokens(zoo):
    bottom, top = (zoo.network(name, "language-modelling", classes=[]).model for name in ("llama", "gpt2"))
    text = torch.randint(4, 20, (7, 17), generator=torch.Generator().manual_seed(0))
    tokens, following = text[:, :-1], text[:, 1:]
    batches = [
        Batch({"tokens": tokens[part], "mask": tokens[part] > 0}, following[part], np.arange(7)[part])
        for part in (slice(0, 5), slice(5, 7))
    ]
    pair, paired = Pair(bottom, top, [Cut(2, 2)]), list(zip(batches, batches, strict=True))
    fitted = Fitted(least_squares(pair, paired))
    (outcome,) = evaluate(pair, fitted, TASKS.load("language-modelling"), paired).values()
    own = cross_entropy(top.network(tokens).logits.mT, following)
    source = bottom.network(tokens, output_hidden_states=True).hidden_states[2]
    top.network.transformer.h[1].register_forward_hook(lambda *_: fitted.stitchers[Cut(2, 2)](source))
    stitched = cross_entropy(top.network(tokens).logits.mT, following).item()
    assert (outcome.top_error, outcome.penalty) == pytest.approx((own.item(), stitched - own.item()), abs=1e-5)
