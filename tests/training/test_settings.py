"""What `train` refuses when a study is loaded, and what it leaves out of ids."""

import json

import pytest

from lamina.errors import InputError
from lamina.study.load import find_study, load_study

ALIGNED = {"objective": "aligned"}


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (ALIGNED | {"estimator": "sampled"}, "run.train.estimator: applies to language-modelling"),
        ({"objective": "per-layer", "estimator": "sampled"}, "needs one classifier for all layers"),
        (ALIGNED | {"weighting": [0, 0]}, "run.train.weighting: at least one layer's weight"),
        (ALIGNED | {"weighting": [1, -1]}, r"run.train.weighting.*greater than or equal to 0"),
        (ALIGNED | {"weighting": "powr"}, "did you mean 'power'"),
        ({"accumulate": 17}, "cannot be more than it"),
        ({"mixup": 1, "batch_size": 1}, "raise `batch_size`"),
        ({"drops": [100, 150]}, r"run.train.drops.*less than 1"),
        ({"start_from": {"model": "other"}}, "cannot differ in 'model'"),
        ({"start_from": {"dataset": "bar"}}, "run.train.start_from.dataset: 'bar' is not under `datasets`"),
        ({"start_from": {"train": {"epocs": 1}}}, "run.train.start_from.train.epocs: unknown key"),
        ({"start_from": {"train": {"estimator": "sampled"} | ALIGNED}}, "start_from.train.estimator: applies to"),
        ({"start_from": {"train": None}}, "names a run that does not train"),
    ],
)
def test_a_bad_setting_is_refused(lab, train, message):
    with pytest.raises(InputError, match=message):
        lab.freeze(lab.write({"run": {"train": train}}))


@pytest.mark.parametrize(
    ("task", "model", "train", "message"),
    [
        ("text-classification", "bert", {"mixup": 1}, "mixup: applies to image-classification"),
        ("regression", "bert", {"label_smoothing": 0.1}, "label_smoothing: applies to"),
        ("detection", "detr", ALIGNED | {"distillation": 0.5}, "distillation: applies to"),
        ("image-text", "clip", {"accumulate": 2}, "would change the contrastive loss"),
        ("image-classification", "clip", {"objective": "per-layer"}, "'other' has none"),
        ("image-classification", "resnet", {"objective": "cosine"}, "differ by layer"),
    ],
)
def test_a_setting_that_the_task_or_family_has_no_use_for_is_refused(lab, task, model, train, message):
    (lab.folder / model).mkdir()
    (lab.folder / model / "config.json").write_text(f'{{"model_type": "{model}"}}')
    run = {"model": "other", "train": train, "data": {"task": task}}
    with pytest.raises(InputError, match=message):
        lab.freeze(lab.write({"models": {"other": {"hf": f"./{model}"}}, "run": run}))


@pytest.mark.parametrize(
    ("name", "runs"), [("aligned-encoders-sst2", 4), ("last-layer-cifar10", 12), ("last-layer-language", 12)]
)
def test_the_studies_behind_the_training_page_load(name, runs):
    assert len(load_study(find_study(name)).configs) == runs


def test_the_best_weights_need_validation_rows(lab):
    with pytest.raises(InputError, match=r"run.train.keep: `best` is chosen on validation rows"):
        lab.freeze(lab.write({"run": {"train": {"keep": "best"}, "data": {"split": {"validation": 0}}}}))


@pytest.mark.parametrize(
    ("axis", "values", "idle", "active"),
    [
        ("steepness", [2, 3], ALIGNED, ALIGNED | {"weighting": "power"}),
        ("steepness", [2, 3], {"weighting": "power"}, {"objective": "cosine", "weighting": "exponential"}),
        ("weighting", ["linear", [1, 0, 1]], {}, {"objective": "per-layer"}),
        ("weighting", ["linear", "uniform"], {"start_from": {"seed": 1}}, {"start_from": {"train": ALIGNED}}),
        ("last_share", [0, 0.5], {"objective": "cosine"}, ALIGNED),
        ("ramp", [None, "up"], {}, {"objective": "alternating"}),
        ("distillation", [0, 0.5], {}, ALIGNED),
        ("cosine_weight", [1, 2], ALIGNED, {"objective": "cosine"}),
        ("drops", [[0.5], [0.3, 0.6]], {}, {"schedule": "step"}),
    ],
)
def test_a_setting_is_an_axis_only_where_it_has_an_effect(lab, axis, values, idle, active):
    def levels(train):
        study = lab.write({"run": {"train": active}, "grid": {f"train.{axis}": values}})
        (tables,) = lab.steps(study, "tables", sets=[f"run.train={json.dumps(train)}"])
        return [run["levels"][f"train.{axis}"] for run in tables.settings["runs"]]

    assert levels(idle) == [None]
    assert len(set(levels(active)) - {None}) == 2
