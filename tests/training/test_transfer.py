"""Starting from another run's weights, and testing on a second data set."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

from lamina.errors import InputError
from lamina.training import objectives
from tests.lab import bars, png, write_images
from tests.zoo import WORDS


def write_bars(path, names, zoom=1):
    """The lab's test images of the classes that `names` has, under those names."""
    pixels, labels = bars(45, seed=1)
    rows = [
        (image.repeat(zoom, 0).repeat(zoom, 1), names[label])
        for image, label in zip(pixels, labels, strict=True)
        if label in names
    ]
    images = [{"bytes": png(image), "path": None} for image, _ in rows]
    pq.write_table(pa.table({"image": images, "label": [name for _, name in rows]}), path)
    return path.name


@pytest.fixture
def first_weights(monkeypatch):
    """The weights at the first step of the latest training."""
    found, real = {}, objectives.standard

    def spy(model, *rest):
        if found.get("model") is not model:
            found.update(model=model, weights={name: w.clone() for name, w in model.network.state_dict().items()})
        return real(model, *rest)

    monkeypatch.setattr(objectives, "standard", spy)
    return lambda: found["weights"]


def test_a_new_task_starts_from_the_source_s_body_and_the_source_is_trained_once(lab, first_weights):
    source = lab.write({"run": {"train": {"objective": "aligned"}}}, name="source")
    lab.run(source)
    file = write_bars(lab.folder / "large.parquet", {0: "top", 2: "low"}, zoom=2)
    train = {"epochs": 1, "start_from": {"dataset": "bars", "train.objective": "aligned", "train": {"epochs": 2}}}
    run = {"dataset": "large", "train": train, "data": {"split": {"test": 6}}}
    study = lab.write({"datasets": {"large": {"files": {"train": file}}}, "run": run})
    assert [step.kind for step in lab.run(study)].count("train") == 1
    before, start = load_file(lab.folders(source, "train")[0] / "model.safetensors"), first_weights()
    assert start["head.weight"].shape == (2, 16)
    assert all(torch.equal(start[name], value) for name, value in before.items() if not name.startswith("head."))
    assert lab.table(study, "runs")["parameters"].to_list() == [lab.table(source, "runs")["parameters"].item() - 17]
    assert lab.table(study, "training")["step"].max() == 2


def test_the_same_classes_keep_the_head_and_a_source_may_have_a_source(lab, first_weights):
    study = lab.write({"run": {"train": {"start_from": {"seed": 1, "train": {"start_from": {"seed": 2}}}}}})
    trained = [step for step in lab.run(study) if step.kind == "train"]
    assert [step.settings["seed"] for step in trained] == [2, 1, 0]
    torch.testing.assert_close(
        first_weights(), load_file(lab.folders(study, "train")[1] / "model.safetensors"), atol=0, rtol=0
    )


def test_a_language_model_becomes_a_classifier(lab, zoo, first_weights):
    (lab.folder / "words.txt").write_text(" ".join(np.random.default_rng(0).choice(WORDS[:-1], 60)))
    (lab.folder / "moods.csv").write_text("text,label\n" + "good cat,yes\nbad dog,no\n" * 4)
    nothing = {"split": {"validation": 0}}
    study = {
        "datasets": {
            "words": {"task": "language-modelling", "files": {"train": "words.txt"}, "max_length": 8, **nothing},
            "moods": {"task": "text-classification", "files": {"train": "moods.csv"}, **nothing},
        },
        "models": {"gpt2": {"hf": str(zoo.folder("gpt2"))}},
        "run": {"dataset": "moods", "train": {"steps": 2, "start_from": {"dataset": "words"}}},
    }
    lab.run(study := lab.write(study, base={}))
    source, start = load_file(lab.folders(study, "train")[0] / "model.safetensors"), first_weights()
    assert start["score.weight"].shape == (2, 16)
    assert torch.equal(start["transformer.h.2.mlp.c_fc.weight"], source["transformer.h.2.mlp.c_fc.weight"])


def test_the_source_enters_the_id_by_its_content_and_not_by_its_label(lab):
    write_images(lab.folder / "more.parquet", seed=2)

    def last(label, **changes):
        datasets = {label: {"files": {"train": "more.parquet"}}}
        run = {"dataset": "bars", "train": {"start_from": {"dataset": label, **changes}}}
        return lab.steps(lab.write({"datasets": datasets, "run": run}), "train")[-1].id

    assert last("one") == last("other") != last("one", seed=1)


def test_a_head_for_numbered_classes_is_kept_only_for_the_same_files(lab, first_weights):
    write_images(lab.folder / "more.parquet", seed=2)
    for source, kept in (({"seed": 1}, True), ({"dataset": "more"}, False)):
        run = {"dataset": "bars", "train": {"start_from": source}}
        lab.run(study := lab.write({"datasets": {"more": {"files": {"train": "more.parquet"}}}, "run": run}))
        theirs = load_file(lab.folders(study, "train")[0] / "model.safetensors")
        assert torch.equal(first_weights()["head.weight"], theirs["head.weight"]) == kept
        assert torch.equal(first_weights()["pos_embed"], theirs["pos_embed"])


def test_shifted_texts_are_cut_as_the_run_s_own(lab, zoo):
    for name in ("train", "test", "shifted"):
        (lab.folder / f"{name}.csv").write_text(f"text,label\n{name},a\n")
    own, second = {"train": "train.csv", "test": "test.csv"}, {"test": "shifted.csv"}
    datasets = {name: {"task": "text-classification", "files": f} for name, f in {"own": own, "second": second}.items()}
    run = {"dataset": "own", "test_on": "second", "train": {}, "data": {"max_length": 7}}
    study = lab.write({"datasets": datasets, "models": {"m": {"hf": str(zoo.folder("bert"))}}, "run": run}, base={})
    assert [step.settings["reading"]["max_length"] for step in lab.steps(study, "prepare")] == [7] * 4


def shifted_study(lab, names, **train):
    second = {"files": {"test": write_bars(lab.folder / "second.parquet", names)}}
    run = {"dataset": "bars", "test_on": "second", "train": {"epochs": 6} | train}
    return lab.write({"datasets": {"second": second}, "run": run})


@pytest.mark.parametrize("objective", ["aligned", "per-layer"])
def test_a_second_data_set_s_classes_are_matched_by_name_and_nothing_is_retrained(lab, objective):
    """Class 0 and classes 1 and 2 are two data sets, whose losses must add up to that of the whole."""
    totals = []
    for names, rows, trainings in (({0: 0}, 15, 1), ({1: 1, 2: 2}, 30, 0)):
        study = shifted_study(lab, names, objective=objective)
        assert [step.kind for step in lab.run(study)].count("train") == trainings
        losses = lab.table(study, "layers").filter(metric="loss")
        totals.append(rows * losses.filter(split="shifted")["value"].to_numpy())
        assert lab.table(study, "data").filter(split="shifted").select("dataset", "rows").rows() == [("second", rows)]
    assert sum(totals) == pytest.approx(45 * losses.filter(split="test")["value"].to_numpy(), rel=1e-5)


def test_a_class_that_the_run_never_saw_is_refused(lab):
    with pytest.raises(InputError, match="not trained on 1 of the data's 2 classes, such as '7'"):
        lab.run(shifted_study(lab, {0: 0, 1: 7}, epochs=1))


@pytest.mark.parametrize(
    ("second", "run", "message"),
    [
        ({}, {"test_on": "secnd"}, "run.test_on: 'secnd' is not under `datasets`; did you mean 'second'"),
        ({"task": "regression"}, {}, "for a new task, use `train.start_from`"),
        ({"files": {"train": "test.parquet"}}, {}, "'second' has no test split"),
        ({"files": {"test": "lost.parquet"}}, {}, "datasets.second.files.test"),
        ({}, {"train": None}, "needs a run that trains, or a published model"),
    ],
)
def test_a_second_data_set_that_cannot_serve_is_refused(lab, second, run, message):
    datasets = {"second": {"files": {"test": "test.parquet"}} | second}
    with pytest.raises(InputError, match=message):
        lab.freeze(lab.write({"datasets": datasets, "run": {"dataset": "bars", "test_on": "second"} | run}))
