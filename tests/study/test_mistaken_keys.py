"""A key in the wrong place gets the right one suggested, and a setting that nothing reads is refused."""

import re

import pytest

from lamina.errors import InputError
from lamina.study.load import load_study

STITCHED = {"analyses": {"stitching": [{"name": "seeds", "vary": "seed"}]}, "grid": {"seed": [0, 1]}}
RAMPS = {"grid": {"how": {"a": {"train.ramp": "up"}, "b": {"train.ramp": "up", "train.objective": "aligned"}}}}
METHODS = {"grid": {"train.objective": ["standard", "aligned"], "train.weighting": ["linear", "uniform"]}}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("train.lr=1", "run.train.lr"),
        ("lr=1", "run.train.lr"),
        ("learning_rate=1", "run.train.lr"),
        ("run.lr=1", "run.train.lr"),
        ("trian.epocs=1", "run.train.epochs"),
        ("run.training.batch-size=1", "run.train.batch_size"),
        ("batch_size=1", "run.train.batch_size"),
        ("run.train.learning_rate=1", "lr"),
        ("run.train.seed=1", "run.seed"),
        ("model=tiny", "run.model"),
        ("model_args.depth=2", "run.model_args.depth"),
        ("models.tiny.arg.depth=2", "models.tiny.args.depth"),
        ("similarity.measures=[cka]", "analyses.similarity.measures"),
        ("stitching.0.lr=1", "analyses.stitching.0.lr"),
        ("dataset.bars.limit.train=9", "datasets.bars.limit.train"),
        ("gpus=1", "resources.train.gpus"),
        ("grid.weight_decay=[0]", "train.weight_decay"),
        ("grid.learning_rate=[1]", "train.lr"),
        ("grid.trian.lr=[1]", "train.lr"),
        ("grid.train.max_length=[9]", "data.max_length"),
    ],
)
def test_an_unknown_key_in_set_suggests_the_right_one(lab, typed, meant):
    with pytest.raises(InputError, match=re.escape(f"did you mean '{meant}'?")):
        load_study(lab.write(STITCHED), [typed])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"lr": [1, 2]}}, "did you mean 'train.lr'?"),
        ({"grid": {"rate": {"low": {"wd": 0}}}}, "did you mean 'train.weight_decay'?"),
        ({"train": {"lr": 1}}, "did you mean 'run.train'?"),
        ({"run": {"train": {"xyzzy": 1}}}, "choose from: objective"),
    ],
)
def test_an_unknown_key_in_the_file_does_too(lab, changes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_study(lab.write(changes))


def train(**settings):
    return {"run": {"train": settings}}


@pytest.mark.parametrize(
    ("changes", "sets", "message"),
    [
        (train(distillation=0.5), [], r"line \d+: run.train.distillation: .*no effect.*reads it: aligned, alternating"),
        ({}, ["run.train.distillation=0.5"], "with --set: run.train.distillation: .*no effect"),
        (train(distillation=0.5), ["run.train.lr=0.1"], "run.train.distillation: .*no effect"),
        (train(drops=[0.9]), [], "run.train.drops: .*`schedule: step`"),
        (METHODS | train(steepness=3), [], "run.train.steepness: .*`weighting: power`"),
        ({"grid": {"train.weighting": ["linear", "uniform"]}}, [], "grid.train.weighting: .*no effect"),
        (RAMPS, [], "grid.how.a: train.ramp has no effect"),
        (RAMPS, ["run.train.lr=0.1"], "grid.how.a: train.ramp has no effect"),
        (train(start_from={"seed": 1, "train.temperature": 2}), [], "start_from.train.temperature: .*simclr"),
        ({"run": {"selection": {"subset": 1}}}, [], "run.selection.subset: .*`rows`"),
        ({"datasets": {"bars": {"max_length": 9}}}, [], "datasets.bars.max_length: .*no effect"),
        ({"models": {"tiny": {"head": "by-index"}}}, [], "models.tiny.head: has no effect"),
        ({"models": {"tiny": {"pretrained": True}}, "run": {"train": None, "seed": 3}}, [], "run.seed: .*no effect"),
        ({"analyses": {"similarity": {"neighbours": 3}}}, [], "similarity.neighbours: has no effect.*nearest"),
        (STITCHED, ["analyses.stitching.0.lr=0.1"], "analyses.stitching.0.lr: has no effect"),
    ],
)
def test_a_setting_that_no_run_reads_is_refused(lab, changes, sets, message):
    with pytest.raises(InputError, match=message):
        load_study(lab.write(changes), sets)


@pytest.mark.parametrize(
    ("changes", "sets", "only", "runs"),
    [
        (train(distillation=0.0, weighting="linear"), [], [], 1),
        (METHODS | train(distillation=0.5), [], [], 4),
        (METHODS | train(distillation=0.5), [], ["train.objective=standard"], 2),
        (METHODS | train(distillation=0.5), ["grid.train.objective=[standard]"], [], 2),
        (METHODS, ["grid.train.objective=[standard]", "grid.train.weighting=[uniform]"], [], 1),
        (train(objective="aligned", distillation=0.5), ["run.train.objective=standard"], [], 1),
        (train(distillation=0.5), ["run.train.objective=aligned"], [], 1),
        (train(distillation=0.5, start_from={"train.objective": "aligned"}), [], [], 1),
        (train(objective="aligned", distillation=0.5, start_from={"train.objective": "standard"}), [], [], 1),
        (
            {"analyses": {"similarity": {"measures": ["cka", "mutual_knn"], "neighbours": 3}}},
            ["analyses.similarity.measures=[cka]"],
            [],
            1,
        ),
    ],
)
def test_a_default_and_a_narrowed_study_are_not(lab, changes, sets, only, runs):
    assert len(load_study(lab.write(changes), sets, only).configs) == runs
