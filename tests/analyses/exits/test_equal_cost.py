"""Early exit at equal cost."""

import json

import numpy as np
import polars as pl
import pytest

from lamina.analyses.exits.equal_cost import at_equal_cost
from lamina.analyses.exits.scored import Scored
from lamina.errors import InputError


def curve(scored, folds):
    rows = list(at_equal_cost(scored, "confidence", np.array(folds)))
    return [row["value"] for row in rows], [json.loads(row["value@spread"] or "null") for row in rows]


# The first sample leaves first, from layer 1. The next two leave together, from layer 1, and the last one last.
CONFIDENCE = np.array([[0.9, 0.6, 0.6, 0.2], [0.1, 0.1, 0.1, 0.1], [1, 1, 1, 1]], np.float32)
PREDICTION = np.array([[1, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, 1]])
SCORED = Scored({"prediction": PREDICTION, "confidence": CONFIDENCE}, np.ones(4, int))


def test_a_cost_between_two_thresholds_gets_the_accuracy_between_theirs():
    """The thresholds reach a mean layer of 3, 2.5, 1.5 and 1, with 4, 4, 2 and 1 of the four right."""
    assert curve(SCORED, [0, 1, 2, 3])[0] == pytest.approx([1 / 4, 3 / 4, 1])


def test_the_spread_is_the_jackknife_s():
    """At a mean layer of 2, the first half alone has accuracy 1, and the second half alone 1/2."""
    spread = curve(SCORED, [0, 0, 1, 1])[1][1]
    assert spread["deviations"] == pytest.approx(np.array([-0.25, 0.25]) * np.sqrt(1 / 2))
    assert curve(SCORED, [0, 0, 0, 0])[1] == [None] * 3


def test_a_claim_compares_two_objectives_at_equal_cost_with_an_interval(lab):
    claim = {"claim": "One matches many", "figure": {"metric": "exit_accuracy", "layer": 2}, "expect": "higher"}
    objectives = {"train.objective": ["aligned", "per-layer"]}
    changes = {"grid": objectives | {"seed": [0, 1]}, "claims": [claim | {"compare": objectives}]}
    with pytest.raises(InputError, match="not a metric that this study computes"):
        lab.freeze(lab.write(changes | {"analyses": {"exits": {}}}))
    exits = {"rules": "patience", "equal_cost": "confidence", "timing": False}
    lab.run(study := lab.write(changes | {"analyses": {"exits": exits}}))
    layers = lab.table(study, "layers").join(lab.table(study, "runs"), "run").sort("run", "layer")
    means = dict(
        layers.filter(metric="exit_accuracy", layer=2).group_by("train.objective").agg(pl.mean("value")).rows()
    )
    (row,) = lab.table(study, "claims").to_dicts()
    assert (row["mean_a"], row["mean_b"]) == pytest.approx((means["aligned"], means["per-layer"]))
    assert row["low"] < row["effect"] < row["high"]
    # At the least and the greatest cost all samples leave at one layer.
    ends = [layers.filter(pl.col("layer") != 2, metric=name)["value"] for name in ("accuracy", "exit_accuracy")]
    assert ends[1].to_list() == pytest.approx(ends[0].to_list())
