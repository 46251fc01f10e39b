"""The rules, the sweep and Learn then Test, on scores that are written out or simulated."""

import numpy as np
import pytest
from scipy.stats import binom

from lamina.analyses.exits.calibration import calibrate, rows_needed, why_unpromised
from lamina.analyses.exits.rules import Policy, candidates
from lamina.analyses.exits.run import _choice
from lamina.analyses.exits.scored import Scored, one_of_each_window
from lamina.analyses.exits.settings import EXIT_RULES, Exits
from lamina.analyses.generation.text_quality import diversity

SCORES = {
    "prediction": np.array([[0, 1, 2], [0, 2, 1], [1, 2, 2], [1, 2, 1]]),
    "confidence": np.array([[0.9, 0.4, 0.4], [0.5, 0.75, 0.4], [0.9, 0.9, 0.4], [0.9, 0.9, 0.4]]),
    "margin": np.array([[0.1, 0.1, 0.6], [0.1, 0.1, 0.1], [0.5, 0.1, 0.1], [0.9, 0.1, 0.1]]),
    "entropy": np.array([[1.0, 1.0, 1.0], [0.2, 1.0, 1.0], [1.0, 0.1, 0.3], [0.1, 0.1, 0.1]]),
}


@pytest.mark.parametrize(
    ("rule", "threshold", "layers"),
    [
        ("confidence", 0.75, [1, 2, 4]),
        ("margin", 0.5, [3, 4, 1]),
        ("entropy", 0.2, [2, 3, 4]),
        ("patience", 1, [1, 1, 1]),
        ("patience", 2, [2, 3, 4]),
        ("patience", 3, [4, 4, 4]),
    ],
)
def test_a_sample_leaves_at_the_first_layer_that_meets_the_rule(rule, threshold, layers):
    assert Policy(rule, threshold).exit_layers(SCORES).tolist() == layers


def test_the_outcome_counts_labels_for_accuracy_and_the_last_layer_for_disagreement():
    scored = Scored(SCORES, np.array([0, 2, 0]))
    expected = {"accuracy": 2 / 3, "disagreement": 1 / 3, "mean_layer": 7 / 3, "speedup_layers": 12 / 7}
    assert scored.outcome(Policy("confidence", 0.75)) == pytest.approx(expected)
    assert scored.outcome(None) == {"accuracy": 1 / 3, "disagreement": 0, "mean_layer": 4, "speedup_layers": 1}


def simulated(rows, rng):
    """Four layers whose margin over the final class's rival is a noisy, growing share of the final one."""
    final = rng.normal(0, 3, rows)
    logit = final * np.array([[0.4], [0.6], [0.8], [1]]) + rng.normal(size=(4, rows)) * [[1.2], [0.9], [0.6], [0]]
    p = 1 / (1 + np.exp(-abs(logit)))
    scores = {"prediction": (logit > 0).astype(int), "confidence": p, "margin": 2 * p - 1}
    return Scored(scores | {"entropy": -p * np.log(p) - (1 - p) * np.log1p(-p)}, (final > 0).astype(int))


@pytest.mark.parametrize("rule", EXIT_RULES.entries)
def test_candidates_go_from_strict_to_loose(rule):
    scored = simulated(500, np.random.default_rng(0))
    layers = np.array([policy.exit_layers(scored.scores) for policy in candidates(rule, 4)])
    assert (np.diff(layers, axis=0) <= 0).all()
    assert layers[0].mean() > 3.9
    assert (layers[-1] == 1).all()


@pytest.mark.parametrize("rule", ["confidence", "entropy"])
def test_the_risk_bound_holds_nine_times_in_ten_where_the_naive_threshold_does_not(rule):
    rng, risk, trials = np.random.default_rng(1), 0.05, 300
    world = simulated(50_000, rng)
    true_risk = {policy: world.disagreements(policy) / len(world) for policy in candidates(rule, 4)}
    calibrated, naive = [], []
    for _ in range(trials):
        rows = world.take(rng.integers(len(world), size=300))
        calibrated.append(true_risk[calibrate(rows, rule, risk, 0.1)])
        naive.append(true_risk[next(p for p in reversed(true_risk) if rows.disagreements(p) <= risk * len(rows))])
    most = binom.ppf(0.99, trials, 0.1)
    assert sum(np.array(calibrated) > risk) <= most < sum(np.array(naive) > risk)
    assert np.mean(calibrated) > risk / 2


def two_layers(confidences, wrong):
    predictions = np.stack([np.asarray(wrong, int), np.zeros(len(wrong), int)])
    return Scored({"prediction": predictions, "confidence": np.stack([confidences] * 2)}, predictions[1])


def test_the_loosest_threshold_that_passes_the_binomial_test_is_kept():
    # Of 100 rows at a risk of 0.05, P(at most 1 differs) = 0.037 passes, and P(at most 2) = 0.118 does not.
    rows = two_layers(np.array([0.805, 0.705, *[0.605] * 98]), [1, 1, *[0] * 98])
    assert calibrate(rows, "confidence", 0.05, 0.1) == Policy("confidence", 0.71)


def test_testing_stops_at_the_first_failure():
    """Loose thresholds leave at layer 1, which agrees with the last; middling ones at layer 2, which does not."""
    scores = {"prediction": np.tile([[0], [1], [0]], 100), "confidence": np.tile([[0.505], [0.905], [0.9]], 100)}
    assert calibrate(Scored(scores, np.zeros(100)), "confidence", 0.05, 0.1) == Policy("confidence", 0.91)


def test_five_percent_at_ninety_takes_45_rows():
    found = [calibrate(two_layers(np.ones(rows), np.zeros(rows)), "confidence", 0.05, 0.1) for rows in (44, 45)]
    assert found == [None, Policy("confidence", 0)]
    assert rows_needed(0.05, 0.1) == 45
    assert "it takes 45, and there are 44" in why_unpromised(44, "confidence", 0.05, 0.1)
    assert "not even the strictest" in why_unpromised(45, "confidence", 0.05, 0.1)


def test_one_token_is_drawn_from_each_window_at_any_position():
    ids = np.array([place for place in range(4000) if place % 8 != 7])
    drawn = ids[one_of_each_window(ids)]
    assert (drawn // 8).tolist() == list(range(500))
    assert set(drawn % 8) == set(range(7))


def test_diversity_multiplies_the_shares_of_distinct_ngrams():
    assert diversity([[1, 2, 3, 4, 5]]) == 1
    assert diversity([[1, 2, 1, 2, 1, 2], [1, 2, 3, 4, 5, 6]]) == pytest.approx(7 / 10 * 6 / 8 * 5 / 6)


def test_the_threshold_of_the_findings_is_measured_on_rows_that_did_not_pick_it():
    """Layer 1 is wrong on 3% of the rows and equally sure of all, so it passes only where it was lucky."""
    changed = []
    for seed in range(200):
        wrong = np.random.default_rng(seed).random(200) < 0.03
        scores = {"prediction": np.stack([wrong.astype(int), np.zeros(200, int)]), "confidence": np.full((2, 200), 0.9)}
        (row,) = _choice(Scored(scores, np.zeros(200, int)), Exits(rules=["confidence"]))
        changed += [row["disagreement"]] * (row["speedup_layers"] > 1)
    assert np.mean(changed) == pytest.approx(0.03, abs=0.01)
