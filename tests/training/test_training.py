import math
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from lamina.errors import InputError
from lamina.registry import OBJECTIVES
from lamina.store.journal import Journal, JournalReader
from lamina.study.dotted import merged
from lamina.study.schema.train import Train
from lamina.training import objectives
from lamina.training.batches import Feed
from lamina.training.optimiser import learning_rate, make_optimiser
from lamina.training.resident import ResidentImages, fits_on_device
from tests.lab import TINY_VIT
from tests.zoo import WORDS

NOISY = {"train": {"augment": ["crop", "flip"]}, "model_args": {"drop_rate": 0.1, "drop_path_rate": 0.1}}
NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
SGD = {"optimizer": "sgd", "lr": 0.1}
RICH = {"accumulate": 3, "mixup": 0.8, "label_smoothing": 0.1, "keep": "best", "validate_every": 1}
UNEVEN = SGD | {"batch_size": 52, "epochs": 3, "objective": "aligned", "augment": ["crop", "randaugment"]}


def language(lab, zoo, **train):
    """8 steps on 7 windows of 8 tokens and one of 3."""
    for name, words in {"train": 59, "validation": 20, "test": 9}.items():
        (lab.folder / f"{name}.txt").write_text(" ".join(np.random.default_rng(words).choice(WORDS[:-1], words)))
    files = {"train": "train.txt", "validation": "validation.txt", "test": "test.txt"}
    train = {"objective": "aligned", "estimator": "sampled", "epochs": 4, "batch_size": 4, "accumulate": 2} | train
    return {
        "datasets": {"words": {"task": "language-modelling", "files": files, "max_length": 8}},
        "models": {"gpt2": {"hf": str(zoo.folder("gpt2"))}},
        "run": {"dataset": "words", "model": "gpt2", "train": train},
    }


def weights_of(lab, study, **options):
    lab.run(study, **options)
    return [(folder / "model.safetensors").read_bytes() for folder in lab.folders(study, "train")]


def test_the_rate_warms_up_and_then_follows_its_schedule():
    def rates(schedule):
        return [learning_rate(step, 6, Train(lr=2, warmup=0.34, schedule=schedule)) for step in range(6)]

    assert rates("linear") == [1, 2, 2, 1.5, 1, 0.5]
    assert rates("step") == pytest.approx([1, 2, 2, 0.2, 0.02, 0.02])
    assert rates("cosine") == pytest.approx([1, 2, 2, 1 + math.sqrt(0.5), 1, 1 - math.sqrt(0.5)])


def test_the_same_seed_gives_the_same_weights_and_another_seed_does_not(lab):
    study = lab.write({"run": NOISY, "grid": {"seed": [0, 1]}})
    first = weights_of(lab, study)
    assert weights_of(lab, study, refresh=["train"]) == first
    assert first[0] != first[1]


def test_runs_that_differ_only_in_objective_start_alike_and_see_the_same_batches(lab, monkeypatch):
    seen = {}
    for name, real in {"standard": objectives.standard, "aligned": objectives.aligned}.items():

        def spy(model, task, batch, *rest, name=name, real=real, **options):
            first = seen.setdefault(name, [torch.cat([p.detach().flatten() for p in model.parameters()])])
            first.append(batch.inputs["pixels"])
            return real(model, task, batch, *rest, **options)

        monkeypatch.setattr(objectives, name, spy)
    standard, aligned = weights_of(lab, lab.write({"run": NOISY, "grid": {"train.objective": ["standard", "aligned"]}}))
    assert len(seen["standard"]) == 1 + 8
    assert all(torch.equal(one, other) for one, other in zip(seen["standard"], seen["aligned"], strict=True))
    assert standard != aligned


def test_each_epoch_shows_every_training_row_once_and_no_held_out_row(lab, monkeypatch):
    shown, real = [], objectives.standard
    monkeypatch.setattr(
        objectives, "standard", lambda m, t, batch, *r: shown.append(batch.sample_ids) or real(m, t, batch, *r)
    )
    lab.run(lab.write())
    first, second = np.concatenate(shown[:4]).tolist(), np.concatenate(shown[4:]).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == sorted(set(first))
    assert len(first) == 54


def test_the_aligned_loss_is_the_weighted_sum_of_the_shared_classifier_s_losses(lab, monkeypatch):
    pairs, real = [], OBJECTIVES.load("aligned")

    def spy(model, task, batch, *rest, **options):
        net, outputs = model.network, []
        hooks = [block.register_forward_hook(lambda _, __, out: outputs.append(out)) for block in net.blocks]
        net(batch.inputs["pixels"])
        for hook in hooks:
            hook.remove()
        losses = [cross_entropy(net.head(net.norm(out)[:, 0]), batch.labels).item() for out in outputs]
        loss = real(model, task, batch, *rest)
        pairs.append((loss.item(), (losses[0] + 2 * losses[1] + 3 * losses[2]) / 6))
        return loss

    monkeypatch.setattr(objectives, "aligned", spy)
    lab.run(lab.write({"run": {"train": {"objective": "aligned"}}}))
    assert [found for found, _ in pairs] == pytest.approx([expected for _, expected in pairs], rel=1e-5)
    assert len(pairs) == 8


@pytest.mark.parametrize(
    "changes",
    [
        lambda lab, zoo: {"run": NOISY},
        lambda lab, zoo: {"run": merged(NOISY, {"train": RICH | {"optimizer": "sgd", "objective": "per-layer"}})},
        lambda lab, zoo: language(lab, zoo, objective="alternating", ramp="down", keep="best", validate_every=1),
    ],
    ids=["plain", "the whole recipe", "sampled layers"],
)
def test_sigterm_in_mid_epoch_saves_and_a_rerun_gives_the_same_weights_and_curves(lab, zoo, monkeypatch, changes):
    study = lab.write(changes(lab, zoo))
    unbroken, curves = weights_of(lab, study), lab.table(study, "training")
    with monkeypatch.context() as patch:
        patch.setattr(
            Journal, "progress", lambda _, done, total: (done, total) == (6, 8) and os.kill(os.getpid(), signal.SIGTERM)
        )
        with pytest.raises(RuntimeError, match="stopped after step 6 of 8"):
            lab.run(study, refresh=["train"])
    assert weights_of(lab, study) == unbroken
    assert lab.table(study, "training").equals(curves)
    (folder,) = lab.folders(study, "train")
    assert "resuming after step 6 of 8" in (folder / "log.txt").read_text()
    assert not (folder / "checkpoint.safetensors").exists()
    points = JournalReader(folder / "journal.jsonl").attempts()[-1].points
    assert [point.step for point in points if point.key == "train/loss"] == list(range(1, 9))


@pytest.mark.parametrize("task", ["images", "language"])
def test_accumulation_gives_the_weights_of_whole_batches(lab, zoo, task):
    images = {"run": {"train": RICH | SGD | {"batch_size": 25, "augment": ["flip", "randaugment", "rotate"]}}}
    changes = images if task == "images" else merged(language(lab, zoo, **SGD), {"run": {"model_args": NO_DROPOUT}})
    study = lab.write(changes | {"grid": {"train.accumulate": [1, 3]}})
    lab.run(study)
    whole, parts = (load_file(folder / "model.safetensors") for folder in lab.folders(study, "train"))
    torch.testing.assert_close(parts, whole, atol=1e-5, rtol=1e-4)


def test_the_best_weights_are_those_of_the_best_validation_also_after_a_resume(lab, monkeypatch):
    """Training is spoilt from the fifth step on, by an objective that climbs the loss."""
    (lab.folder / "mine.py").write_text(
        "from lamina.training.objectives import standard\n"
        "def spoilt(model, task, batch, weights):\n"
        "    return standard(model, task, batch, weights) * (1 if weights[0] > 0.09 else -1)\n"
    )
    train = {"objective": "spoilt", "ramp": "down", "keep": "best", "validate_every": 1, "schedule": "constant"}
    run = {"train": train, "cache": {"splits": ["validation", "test"]}}
    study = lab.write({"plugins": {"spoilt": "mine.py:spoilt"}, "run": run})
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "progress", lambda _, *at: at == (7, 8) and os.kill(os.getpid(), signal.SIGTERM))
        with pytest.raises(RuntimeError, match="stopped after step 7"):
            lab.run(study)
    lab.run(study)
    curves = lab.table(study, "training").pivot("metric", index="step", values="value")
    best = curves.sort("validation/accuracy", "validation/loss", descending=[True, False]).row(0, named=True)
    assert lab.table(study, "runs")["kept_step"].item() == best["step"] < 7
    kept = lab.table(study, "layers").filter(split="validation", metric="loss", layer=3)["value"].item()
    assert kept == pytest.approx(best["validation/loss"], abs=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda loss: loss * math.inf, "the loss is inf at step 8"), (lambda loss: (loss * 0).sqrt(), "after step 8")],
)
def test_a_loss_or_a_last_update_that_is_not_finite_ends_the_run_and_names_the_step(lab, monkeypatch, spoil, message):
    calls, real = iter(range(1, 9)), objectives.standard
    monkeypatch.setattr(
        objectives, "standard", lambda *given: spoil(real(*given)) if next(calls) == 8 else real(*given)
    )
    lab.run(study := lab.write())
    (run,) = lab.table(study, "runs").to_dicts()
    assert run["state"] == "diverged"
    assert message in run["reason"]


def test_images_kept_on_the_device_give_the_same_batches(lab, monkeypatch):
    study = lab.write({"run": NOISY})
    streamed, real = weights_of(lab, study), Feed.batches

    def resident(feed, start, device, threads):
        assert fits_on_device(feed.examples)
        kept = ResidentImages(feed.examples, device)
        kept.preprocess = feed.examples.preprocess
        return real(replace(feed, examples=kept), start, device, threads=3)

    monkeypatch.setattr(Feed, "batches", resident)
    assert weights_of(lab, study, refresh=["train"]) == streamed


def test_bfloat16_trains_to_nearly_the_same_loss(lab):
    study = lab.write({"grid": {"train.precision": ["float32", "bfloat16"]}})
    full, half = weights_of(lab, study)
    losses = lab.table(study, "training").filter(metric="train/loss", step=8)["value"]
    assert full != half
    assert losses[1] == pytest.approx(losses[0], abs=0.02)


@pytest.mark.parametrize(
    "changes",
    [
        lambda lab, zoo: {"run": {"train": RICH | UNEVEN, "data": {"split": {"validation": 7}}}},
        pytest.param(
            lambda lab, zoo: merged(language(lab, zoo, **SGD, distillation=0.5), {"run": {"model_args": NO_DROPOUT}}),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["the whole recipe", "sampled layers"],
)
def test_two_gloo_processes_train_to_the_same_weights_as_one(lab, zoo, monkeypatch, changes):
    """Batches of 52 and 1 images, so that a share is empty; windows of two lengths; and odd numbers to validate."""
    monkeypatch.setenv("PYTHONPATH", lab.environment()["PYTHONPATH"])
    study = lab.write(changes(lab, zoo))
    lab.run(study)
    (folder,) = lab.folders(study, "train")
    alone, curves = (
        {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()},
        lab.table(study, "training"),
    )
    lab.run(study, refresh=["train"], sets=["resources.train.processes=2"])
    together = load_file(folder / "model.safetensors")
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=1e-4)
    assert not all(torch.equal(together[name], alone[name]) for name in alone)
    assert lab.table(study, "training")["value"].to_list() == pytest.approx(curves["value"].to_list(), abs=1e-5)


def test_the_best_epoch_is_never_reported_on_the_rows_that_chose_it(lab):
    study = {"datasets": {"bars": {"files": {"train": "train.parquet"}}}, "models": {"tiny": TINY_VIT}}
    with pytest.raises(InputError, match="reported on the same rows"):
        lab.freeze(lab.write(study | {"run": {"train": {"keep": "best"}}}, base={}))


def test_a_last_batch_of_one_row_does_not_stop_batchnorm(lab):
    resnet = {"timm": "resnet10t", "pretrained": False, "args": {"width": 0.0625}}
    run = {"model": "resnet", "train": {"epochs": 2, "batch_size": 53}}
    lab.run(study := lab.write({"models": {"resnet": resnet}, "run": run}))
    assert load_file(lab.folders(study, "train")[0] / "model.safetensors")["bn1.num_batches_tracked"] == 2


def test_sgd_takes_weights_whose_first_gradient_comes_late(zoo):
    model = zoo.network("vit", "image-classification").model
    optimiser, (early, late, *_) = (
        make_optimiser(model, Train(optimizer="sgd", lr=1, weight_decay=0)),
        model.parameters(),
    )
    before = late.detach().clone()
    for reached in ([early], [early, late]):
        for parameter in reached:
            parameter.grad = torch.ones_like(parameter)
        optimiser.step()
    assert torch.allclose(late, before - 1)


def test_learnt_tokens_are_not_decayed(zoo):
    model = zoo.network("vit", "image-classification").model
    decayed, embeddings = set(make_optimiser(model, Train()).param_groups[0]["params"]), model.body.embeddings
    assert not decayed & {embeddings.cls_token, embeddings.position_embeddings}
    assert embeddings.patch_embeddings.projection.weight in decayed
