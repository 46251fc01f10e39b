"""Estimates, the smoke test, the check for room, and what the full-size studies ask for."""

import json
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.launch.estimates import Estimates
from lamina.launch.folder import freeze
from lamina.launch.outlook import print_outlook
from lamina.launch.smoke import smoke_results
from lamina.store.layout import Results
from lamina.study.load import load_studies
from lamina.study.specs import TrainSpec
from tests.lab import TINY_VIT, png, write_images


def took(folder, seconds):
    """Make a finished step's journal say so."""
    entries = [json.loads(line) for line in (folder / "journal.jsonl").read_text().splitlines() if line]
    entries[-1]["time"] = next(entry["time"] for entry in entries if entry["event"] == "work") + seconds
    (folder / "journal.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))


def test_estimates_go_by_like_steps_alone(lab, capsys):
    print_outlook(lab.freeze(lab.write(), preview=True))
    assert "nothing to go by for the time of: 3 prepare, 1 train, 1 cache" in capsys.readouterr().out
    lab.run(study := lab.write())
    (trained,), (cached,) = lab.folders(study, "train"), lab.folders(study, "cache")
    took(trained, 600)
    took(cached, 50)
    variants = {
        "seed": {"seed": 1},
        "longer": {"train.epochs": 6, "train.lr": 0.1},
        "wider": {"model_args.embed_dim": 32},
        "gpu": {"seed": 2},
    }
    resources = {"overrides": [{"where": {"variant": "gpu"}, "train": {"gpus": 2}}]}
    frozen = lab.freeze(lab.write({"grid": {"variant": variants}, "resources": resources}), preview=True)
    estimates = Estimates(frozen)
    trainings, caches = ([estimates.of(key) for key in frozen.todo if key.startswith(k)] for k in ("train", "cache"))
    assert [one.seconds and round(one.seconds) for one in trainings] == [600, 1800, None, None]
    assert [one.seconds and round(one.seconds) for one in caches] == [50, 50, None, 50]
    weights = (trained / "model.safetensors").stat().st_size
    assert [one.bytes and weights < one.bytes < 1.3 * weights for one in trainings] == [True, True, None, True]
    print_outlook(frozen)
    said = " ".join(capsys.readouterr().out.split())
    assert "train 4 1 × 2 over 40 min unknown" in said
    assert "1 of these jobs ask for 2 GPUs" in said


def test_prepare_refuses_a_split_that_will_not_fit_before_it_writes(lab, monkeypatch):
    for row, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (20, 100, 100, 3), dtype=np.uint8)):
        (path := lab.folder / f"photos/{'ab'[row % 2]}/{row}.png").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(pixels))
    data = {"files": {"test": "photos"}}
    study = lab.write({"datasets": {"photos": data}, "models": {"tiny": TINY_VIT}}, base={})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500_000))
    monkeypatch.setattr("lamina.steps.prepare.prepare_split", None)
    # Noise does not compress: 20 × 100 × 100 × 3 bytes.
    with pytest.raises(InputError, match=r"the test split will take about 60\d\.\d kB.*has 500.0 kB free"):
        lab.run(study)


@pytest.mark.slow
def test_a_smoke_test_runs_each_distinct_step_for_a_few_batches(lab):
    write_images(lab.folder / "train.parquet", 600)
    changes = {
        "models": {"wide": TINY_VIT | {"args": TINY_VIT["args"] | {"embed_dim": 32}}},
        "run": {"train": {"epochs": 1000, "samples": 250, "subset": 1}},
        "grid": {"model": ["tiny", "wide"], "train.lr": [0.01, 0.02, 0.03], "seed": [0, 1, 2]},
        "analyses": {
            "similarity": {"measures": ["cca"]},
            "exits": {"timing": False},
            "stitching": {"name": "seeds", "vary": "seed", "where": {"model": "tiny"}, "fit": "task", "epochs": 1000},
        },
        "resources": {"overrides": [{"where": {"model": "wide", "train.lr": 0.03}, "train": {"memory": "3GB"}}]},
    }
    study, real = lab.write(changes), lab.results
    kinds = {step.kind for step in lab.freeze(study, preview=True).plan.steps.values()}
    with smoke_results(real) as lab.results:
        worked = lab.run(study, report=True)
        plan = lab.freeze(study).plan
        assert {step.kind for step in worked} == kinds
        trainings = [step for step in worked if step.kind == "train"]
        asked = Counter(
            (step.settings["model"]["args"]["embed_dim"], plan.needs[step.key].memory) for step in trainings
        )
        # Stitching needs a second seed.
        assert asked == {(16, None): 2, (32, None): 1, (32, 3072): 1}
        assert {step.spec(TrainSpec).train.batch_size for step in trainings} == {16}
        assert lab.table(study, "training")["step"].max() == 3
        assert len(PreparedSplit(lab.results.step(trainings[0].inputs["train"]).path)) == 128
    assert [path.name for path in real.root.iterdir()] == [".lamina"]
    with smoke_results(real) as lab.results:
        assert lab.freeze(study).todo == list(plan.steps)


@pytest.mark.slow
def test_the_command_smokes_apart_from_the_results_and_mlflow(lab):
    lab.write({"run": {"train": {"epochs": 100_000, "snapshots": [500]}, "snapshot": 500}, "grid": {"seed": [0, 1]}})
    done = lab.cli("run", "--smoke", MLFLOW_TRACKING_URI=f"sqlite:///{lab.folder.parent}/own.db")
    assert done.returncode == 0, done.stderr
    assert "The smoke test passed: 3 prepare, 1 train, 1 cache, 1 analyse, 1 tables, 1 report." in done.stdout
    assert "warning" not in done.stderr
    assert {path.name for path in lab.results.root.rglob("*")} <= {".lamina", "smoke.lock"}
    assert not (lab.folder.parent / "own.db").exists()


def full_size(tmp_path, names, only=()):
    return freeze(load_studies(names, (), only), Results(tmp_path / "results"), preview=True).plan


def test_the_full_size_studies_prepare_imagenet_once(offline, tmp_path):
    for split in ("train", "val"):
        (path := tmp_path / f"data/imagenet/{split}/n01440764/{split}.JPEG").parent.mkdir(parents=True)
        path.write_text(split)
    plan = full_size(tmp_path, ["full/ablation", "full/transfer", "full/stitching"])
    sources = [
        (step.settings["split"], step.settings["source"]) for step in plan.steps.values() if step.kind == "prepare"
    ]
    assert sorted(split for split, source in sources if source.get("files") in plan.locations) == [
        "test",
        "train",
        "validation",
    ]
    assert not [source for _, source in sources if "imagenet" in source.get("hub", "")]


def test_tuning_on_cifar_asks_for_less_than_the_training_that_it_starts_from(offline, tmp_path):
    plan = full_size(tmp_path, ["full/transfer"], only=["target=cifar10"])
    asked = {
        ("start" in step.inputs, plan.needs[key].gpus, plan.needs[key].time)
        for key, step in plan.steps.items()
        if step.kind == "train"
    }
    assert asked == {(True, 1, 6 * 60), (False, 4, 7 * 24 * 60)}
