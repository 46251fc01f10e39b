import pytest

from lamina.errors import InputError
from lamina.study.load import load_study
from lamina.study.plan.runs import plan_runs
from lamina.study.sources import Sources
from tests.lab import TINY_VIT

METHODS = {"train.objective": ["standard", "aligned"], "train.weighting": ["linear", "uniform"]}


def runs_of(lab, changes, only=()):
    return plan_runs(load_study(lab.write(changes), only=only), Sources(lab.results, provisional=False))


def levels_of(lab, grid, *axes, only=()):
    return [tuple(run.levels[axis] for axis in axes) for run in runs_of(lab, {"grid": grid}, only)]


def test_an_axis_with_no_effect_makes_one_run_and_is_null_there(lab):
    assert levels_of(lab, METHODS, *METHODS) == [("standard", None), ("aligned", "linear"), ("aligned", "uniform")]


def test_a_named_axis_with_no_effect_is_null_too(lab):
    weights = {"flat": {"train.weighting": "uniform"}, "rising": None}
    grid = {"train.objective": ["standard", "aligned"], "weights": weights}
    assert levels_of(lab, grid, *grid) == [("standard", None), ("aligned", "flat"), ("aligned", "rising")]


def test_a_named_axis_sets_several_keys_and_keeps_the_others(lab):
    size = {"wide": {"model_args.embed_dim": 64, "train": {"lr": 0.5}}}
    (run,) = runs_of(lab, {"grid": {"size": size}})
    assert run.config.model.args == TINY_VIT["args"] | {"embed_dim": 64}
    assert (run.config.run.train.lr, run.config.run.train.epochs) == (0.5, 2)


def test_a_null_value_is_not_mistaken_for_no_effect(lab):
    assert levels_of(lab, {"train.clip": [None, 2.0]}, "train.clip") == [("none",), (2.0,)]


def test_exclude_prunes_and_include_extends(lab):
    grid = {
        "seed": [0, 1, 2],
        "train.lr": [0.1, 0.2],
        "exclude": [{"seed": [1, 2], "train.lr": 0.2}],
        "include": [{"seed": 7, "train.epochs": 9}, {"seed": 0, "train.lr": 0.1}],
    }
    expected = [(0, 0.1, 2), (0, 0.2, 2), (1, 0.1, 2), (2, 0.1, 2), (7, 0.01, 9)]
    assert levels_of(lab, grid, "seed", "train.lr", "train.epochs") == expected


def test_only_keeps_the_runs_on_which_the_axis_has_no_effect(lab):
    kept = levels_of(
        lab, METHODS | {"seed": [0, 1, 2]}, *METHODS, "seed", only=["train.weighting=uniform", "seed=0", "seed=2"]
    )
    assert kept == [("standard", None, 0), ("standard", None, 2), ("aligned", "uniform", 0), ("aligned", "uniform", 2)]


def test_data_settings_are_axes(lab):
    few, many = runs_of(lab, {"grid": {"data.limit.train": [10, 20]}})
    assert few.splits["train"] != many.splits["train"]
    assert (few.splits["validation"], few.splits["test"]) == (many.splits["validation"], many.splits["test"])


@pytest.mark.parametrize(
    ("experiment", "expected"),
    [
        ({"vary": "seed", "top": {"seed": 0}}, {("s1", "s0"), ("l1", "l0"), ("u1", "u0")}),
        (
            {"vary": "seed", "where": {"train.weighting": "linear"}},
            {("s1", "s0"), ("s0", "s1"), ("l1", "l0"), ("l0", "l1")},
        ),
        (
            {"vary": "train.objective", "top": {"train.objective": "standard"}, "where": {"seed": 1}},
            {("l1", "s1"), ("u1", "s1")},
        ),
    ],
)
def test_pairs_differ_on_one_axis_and_null_matches_any_value(lab, experiment, expected):
    changes = {
        "grid": METHODS | {"seed": [0, 1]},
        "analyses": {"stitching": [{"name": "x", "controls": [], **experiment}]},
    }
    names = {
        run.subject.training.key: f"{(run.levels['train.weighting'] or 'standard')[0]}{run.levels['seed']}"
        for run in runs_of(lab, changes)
    }
    steps = lab.steps(lab.write(changes), "stitch")
    assert {(names[step.inputs["bottom"]], names[step.inputs["top"]]) for step in steps} == expected


@pytest.mark.parametrize("cut", ["grid.model=[tiny]", "grid={model: [tiny]}"])
def test_resources_for_runs_that_set_takes_away_are_passed_over(lab, cut):
    overrides = [{"where": {"model": "big", "train.lr": 0.1}, "train": {"memory": "8GB"}}]
    grid = {"model": ["tiny", "big"], "train.lr": [0.1]}
    resources = {"train": {"memory": "2GB"}, "overrides": overrides}
    study = lab.write({"models": {"big": TINY_VIT}, "grid": grid, "resources": resources})
    needs = lab.freeze(study, sets=[cut, "resources.train.threads=2"]).plan.needs
    assert [need.memory for key, need in needs.items() if key.startswith("train/")] == [2048]
    with pytest.raises(InputError, match="no run has the value 'bigg'"):
        lab.freeze(study, sets=[cut, "resources.overrides.0.where.model=bigg"])


def test_resources_are_overridden_key_by_key(lab):
    overrides = [{"where": {"seed": 1}, "train": {"time": "1-02:00:00"}}]
    study = lab.write(
        {"grid": {"seed": [0, 1]}, "resources": {"train": {"memory": "2GB", "time": "1.5h"}, "overrides": overrides}}
    )
    needs = [lab.freeze(study).plan.needs[step.key] for step in lab.steps(study, "train")]
    assert [(need.memory, need.time) for need in needs] == [(2048, 90), (2048, 1560)]


@pytest.mark.parametrize(
    ("grid", "axis", "expected"),
    [
        ({"include": [{"data.limit.train": 20}]}, "data.limit.train", ["default", 20]),
        ({"data.limit.train": [20, None]}, "data.limit.train", [20, "none"]),
        (
            {"size": {"a": {"train.lr": 0.5}, "b": {"train.lr": 0.2}}, "include": [{"seed": 1}]},
            "size",
            ["a", "b", "default"],
        ),
        (
            {"size": {"a": {"train.lr": 0.5}, "b": {"train.lr": 0.01}}, "include": [{"seed": 1}]},
            "size",
            ["a", "b", "b"],
        ),
        ({"train.lr": [0.1], "include": [{"train": None}]}, "train", ["default", "none"]),
        ({"train.lr": [0.1], "include": [{"train": None}]}, "train.lr", [0.1, None]),
        ({"data.metrics": [[], ["f1"]]}, "data.metrics", ["[]", '["f1"]']),
    ],
)
def test_an_axis_is_null_only_where_it_has_no_effect(lab, grid, axis, expected):
    assert [level for (level,) in levels_of(lab, grid, axis)] == expected


def test_bare_sections_mean_defaults_and_an_analysis_can_be_switched_off(lab):
    study = lab.write(
        {"run": {"cache": None, "model_args": None}, "resources": {"train": None}, "analyses": {"similarity": None}}
    )
    assert "similarity" in lab.steps(study, "analyse")[0].settings
    for off in ("null", "false"):
        assert "similarity" not in lab.steps(study, "analyse", sets=[f"analyses.similarity={off}"])[0].settings
