"""Which runs the `ablation` table compares, and what it says of them."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from lamina.activations.scores import read_scores
from lamina.errors import InputError
from lamina.report.claims.ablation import ablation_table
from tests.lab import TINY_VIT
from tests.report.made_up import plan_tables, reader_of

GRID = {"train.objective": ["standard", "aligned"], "train.weighting": ["linear", "uniform"], "seed": [0, 1, 2]}
LAST = {None: [0.50, 0.70, 0.60], "linear": [0.55, 0.76, 0.64], "uniform": [0.52, 0.69, 0.63]}


def curve(run):
    return [0.1, 0.3, LAST[run["train.weighting"]][run["seed"]]]


def table(lab, changes, accuracy=curve, **made_up):
    spec = plan_tables(lab, changes)
    return ablation_table(spec.runs, dict(spec.baselines), reader_of(spec, accuracy, **made_up))


def pairs(rows):
    return rows.filter(layer="last").select("axis", "value", "baseline", "setting").rows()


def test_a_weighting_is_set_against_the_first_weighting_and_against_the_standard_run(lab):
    rows = table(lab, {"grid": GRID})
    assert pairs(rows) == [
        ("train.objective", "aligned", "standard", "linear"),
        ("train.objective", "aligned", "standard", "uniform"),
        ("train.weighting", "linear", "standard", "aligned"),
        ("train.weighting", "uniform", "linear", "aligned"),
        ("train.weighting", "uniform", "standard", "aligned"),
    ]
    first, middle, last, mean = rows.filter(value="uniform", baseline="linear").to_dicts()
    assert [row["mean"] for row in (first, middle, last, mean)] == pytest.approx([0.1, 0.3, 1.84 / 3, 3.04 / 9])
    interval = stats.ttest_rel(LAST["uniform"], LAST["linear"]).confidence_interval()
    assert (last["delta"], last["low"], last["high"], last["seeds"]) == pytest.approx((-0.11 / 3, *interval, 3))
    assert last["sd"] == pytest.approx(np.std(LAST["uniform"], ddof=1))


def test_baseline_names_another_value(lab):
    rows = table(lab, {"grid": GRID, "baseline": {"train.objective": "aligned", "train.weighting": "uniform"}})
    assert pairs(rows) == [
        ("train.objective", "standard", "aligned", "linear"),
        ("train.objective", "standard", "aligned", "uniform"),
        ("train.weighting", "linear", "uniform", "aligned"),
    ]


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ({"train.objectiv": "aligned"}, "baseline.train.objectiv: not an axis; did you mean"),
        ({"train.objective": "alined"}, "no run has the value 'alined'"),
        ({"seed": 0}, "seeds are repeats"),
    ],
)
def test_a_wrong_baseline_is_refused(lab, baseline, message):
    with pytest.raises(InputError, match=message):
        plan_tables(lab, {"grid": GRID, "baseline": baseline})


def test_named_axes_and_included_cells_are_compared_and_each_depth_has_its_own_middle(lab):
    models = {"tiny": TINY_VIT, "deep": TINY_VIT | {"args": TINY_VIT["args"] | {"depth": 6}}}
    grid = {"size": {"small": {"model": "tiny"}, "large": {"model": "deep"}}}
    grid["include"] = [{"size": "small", "train.lr": 0.5}]
    rows = table(lab, {"models": models, "grid": grid}, lambda run: range(1, 7 if run["size"] == "large" else 4))
    assert pairs(rows) == [("size", "large", "small", "lr=0.01"), ("train.lr", "0.5", "0.01", "small")]
    assert rows.filter(axis="size")["delta"].to_list() == [0, 1, 3, 1.5]
    assert set(rows.select("low", "high", "seeds", "note").rows()) == {(None, None, 1, "one seed gives no interval")}


def test_diverged_runs_are_left_out_and_counted(lab):
    def diverged(run):
        return run["train.weighting"] == "uniform" or (run["train.weighting"], run["seed"]) == ("linear", 2)

    rows = table(
        lab,
        {"grid": GRID},
        lambda run: [] if diverged(run) else curve(run),
        columns=lambda run: {"state": "diverged"} if diverged(run) else {},
    )
    partly, wholly = rows.filter(axis="train.objective", layer="last").select("delta", "seeds", "note").rows()
    assert partly == (pytest.approx(0.055), 2, "1 of 6 runs diverged")
    assert wholly == (None, 0, "3 of 6 runs diverged")


def test_each_value_of_four_axes_is_compared_in_every_setting_of_the_other_three(lab):
    grid = {"train.lr": [1, 2, 3], "train.epochs": [1, 2], "train.batch_size": [4, 8], "train.weight_decay": [0, 1]}
    rows = table(lab, {"grid": grid}, lambda run: [sum(run[axis] for axis in grid)]).filter(layer="last")
    assert dict(rows["axis"].value_counts().rows()) == dict(zip(grid, [2 * 8, 12, 12, 12], strict=True))
    assert (rows["delta"] == rows["value"].cast(float) - rows["baseline"].cast(float)).all()


def test_a_language_model_is_compared_by_its_loss(lab):
    spec = plan_tables(lab, {"grid": GRID})
    runs = [run.model_copy(update={"metric": "loss", "higher_is_better": False}) for run in spec.runs]
    rows = ablation_table(runs, dict(spec.baselines), reader_of(spec, curve, metric="loss"))
    assert set(rows.select("metric", "better").rows()) == {("loss", "lower")}


def test_a_real_study_s_intervals_are_no_narrower_than_its_rows_allow(lab):
    study = lab.write({"grid": {"train.objective": ["standard", "aligned"], "seed": [0, 1]}})
    lab.run(study)
    rows = lab.table(study, "ablation")
    right = [scores["prediction"][0] == labels for scores, labels in map(read_scores, lab.folders(study, "cache"))]
    gains = np.mean(right[2:], axis=0) - np.mean(right[:2], axis=0)
    first = rows.row(by_predicate=pl.col("layer") == "first", named=True)
    assert first["delta"] == pytest.approx(gains.mean())
    assert first["high"] - first["delta"] > 1.5 * stats.sem(gains)
    assert rows["layer"].to_list() == ["first", "middle", "last", "mean"]
    assert lab.table(study, "layers").columns == ["run", "split", "layer", "metric", "value", "low", "high"]
