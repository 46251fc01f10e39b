import math
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from lamina.registry import OBJECTIVES, WEIGHTINGS
from lamina.store.journal import Journal, JournalReader
from lamina.study.schema.train import Train
from lamina.training import augment, objectives
from lamina.training.batches import Feed
from lamina.training.optimiser import learning_rate
from lamina.training.resident import ResidentImages, fits_on_device

NOISY = {"train": {"augment": ["crop", "flip"]}, "model_args": {"drop_rate": 0.1, "drop_path_rate": 0.1}}


def weights_of(lab, study, **options):
    lab.run(study, **options)
    return [(folder / "model.safetensors").read_bytes() for folder in lab.folders(study, "train")]


def test_the_weightings_are_the_paper_s():
    assert WEIGHTINGS.load("linear")(4) == pytest.approx([0.1, 0.2, 0.3, 0.4])
    assert WEIGHTINGS.load("uniform")(4) == [0.25] * 4


def test_the_rate_warms_up_and_then_follows_its_schedule():
    def rates(schedule):
        return [learning_rate(step, 6, Train(lr=2, warmup=0.34, schedule=schedule)) for step in range(6)]

    assert rates("linear") == [1, 2, 2, 1.5, 1, 0.5]
    assert rates("cosine") == pytest.approx([1, 2, 2, 1 + math.sqrt(0.5), 1, 1 - math.sqrt(0.5)])


def test_a_crop_is_a_shift_and_a_flip_is_a_mirror():
    pixels = torch.arange(1.0, 129).reshape(2, 1, 8, 8)
    chance = torch.tensor([[0.9, 0.5], [0.4, 0.0]])
    cropped, flipped = augment.crop(pixels, chance, None), augment.flip(pixels, chance, None)
    assert torch.equal(cropped[0, :, :-1], pixels[0, :, 1:])
    assert torch.equal(cropped[1, :, :, 1:], pixels[1, :, :, :-1])
    assert not cropped[0, :, -1].any()
    assert torch.equal(flipped, torch.stack([pixels[0], pixels[1].flip(-1)]))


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
            return real(model, task, batch, *rest)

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


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_sigterm_in_mid_epoch_saves_and_a_rerun_gives_the_same_weights_and_curves(lab, monkeypatch, optimizer):
    study = lab.write({"run": NOISY | {"train": NOISY["train"] | {"optimizer": optimizer}}})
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


def test_two_gloo_processes_train_to_the_same_weights_as_one(lab, monkeypatch):
    """Batches of 53 and 1 rows, so the shares are uneven and one is empty; and an odd number of validation rows."""
    monkeypatch.setenv("PYTHONPATH", lab.environment()["PYTHONPATH"])
    train = {"optimizer": "sgd", "lr": 0.1, "batch_size": 52, "epochs": 3, "objective": "aligned", "augment": ["crop"]}
    study = lab.write({"run": {"train": train, "data": {"split": {"validation": 7}}}})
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
