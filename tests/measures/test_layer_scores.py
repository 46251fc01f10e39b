"""Each score against its definition, written out in float64 with whole matrices."""

import contextlib
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.spatial

import lamina
from lamina.activations.parquet import FeatureWriter
from lamina.api import layer_scores
from lamina.measures import ArraySource, MeasureWarning
from lamina.measures import classes as by_class
from lamina.measures.selection import best_layer, correlation, roughness

pytestmark = pytest.mark.filterwarnings("error")
ALL = ["variability", "cca", "rank", "nc1", "nc2", "nc3", "nc4"]


def split(features, labels):
    return [features[labels == label].astype(float) for label in np.unique(labels)]


def class_means(features, labels):
    return np.array([group.mean(axis=0) for group in split(features, labels)])


def variability(features, labels, _=None):
    within = np.mean([np.cov(group.T, bias=True) for group in split(features, labels)], axis=0)
    between = np.cov(class_means(features, labels).T, bias=True)
    return np.trace(within @ np.linalg.pinv(between, rcond=1e-10)) / len(set(labels))


def nc1(features, labels, _=None):
    means = class_means(features, labels)
    inside, apart = features - means[labels], means - features.mean(axis=0)
    within, between = inside.T @ inside / len(labels), apart.T @ apart / len(means)
    return np.trace(within @ np.linalg.pinv(between, rcond=1e-10)) / len(means)


def nc2(features, labels, _):
    means = class_means(features, labels)
    count, gram = len(means), np.cov(means.T, bias=True)
    # ‖Ĝ - Ŝ‖² = 2 - 2 <Ĝ, Ŝ>, and a centred Gram matrix has the spectrum of the covariance.
    return np.sqrt(max(0, 2 - 2 * np.trace(gram) / np.linalg.norm(gram) / np.sqrt(count - 1)))


def nc3(features, labels, classifier):
    pair = [(matrix - matrix.mean(axis=0)).ravel() for matrix in (classifier[0], class_means(features, labels))]
    return 2 * scipy.spatial.distance.cosine(*pair)


def nc4(features, labels, classifier):
    nearest = scipy.spatial.distance.cdist(features, class_means(features, labels)).argmin(axis=1)
    return np.mean(nearest == (features @ classifier[0].T + classifier[1]).argmax(axis=1))


def rank(features, labels, _):
    return np.mean([(np.linalg.norm(h, "nuc") / np.linalg.norm(h)) ** 2 for h in split(features, labels)])


def cca(features, labels, _):
    """As a generalised eigenproblem, with one class's indicator left out, and correlations from the rows themselves."""
    folds = np.argsort(np.argsort(labels, kind="stable")) % 5
    one_hot, width, table = np.eye(labels.max() + 1)[labels][:, 1:], features.shape[1], np.zeros((5, 7))
    for fold, place in np.ndindex(5, 7):
        joint = np.cov(np.hstack([features, one_hot])[folds != fold].T)
        xx, xy, yy = joint[:width, :width], joint[:width, width:], joint[width:, width:]
        xx = xx + 10.0 ** (place - 4) * np.trace(xx) / width * np.eye(width)
        b = scipy.linalg.eigh(xy.T @ np.linalg.solve(xx, xy), yy)[1][:, -width:]
        u, v = features[folds == fold] @ np.linalg.solve(xx, xy @ b), one_hot[folds == fold] @ b
        table[fold, place] = np.mean([np.corrcoef(x, y)[0, 1] for x, y in zip(u.T, v.T, strict=True)])
    return np.mean([table[fold, np.delete(table, fold, axis=0).mean(axis=0).argmax()] for fold in range(5)])


def sample(classes, width, rows=300, apart=1.0):
    """Two layers. Class k has k + 1 shares of the rows, and a spread of its own."""
    random = np.random.default_rng(0)
    labels = random.choice(classes, rows, p=np.arange(1, classes + 1) / (classes * (classes + 1) / 2))
    noise = random.normal(size=(2, rows, width)) * (1 + labels / classes)[:, None]
    return noise + apart * random.normal(size=(2, classes, width))[:, labels], labels


def linear(classes, width):
    random = np.random.default_rng(1)
    return random.normal(size=(classes, width)), random.normal(size=classes)


@pytest.mark.parametrize(("classes", "width"), [(2, 12), (5, 40), (6, 3)])
def test_each_score_is_its_definition_on_uneven_classes_read_in_pieces(monkeypatch, classes, width):
    monkeypatch.setattr(by_class, "_CHUNK_VALUES", 1)
    (features, labels), classifier = sample(classes, width), linear(classes, width)
    with pytest.warns(MeasureWarning, match="nc2 is 0") if classes == 2 else contextlib.nullcontext():
        found = layer_scores(features, labels, ALL, classifier=classifier)
    for name in ALL:
        assert found[name] == pytest.approx([globals()[name](x, labels, classifier) for x in features], abs=1e-7), name
    assert lamina.variability(features, labels) == pytest.approx(found["variability"])


def test_variability_equals_nc1_on_balanced_classes():
    random, labels = np.random.default_rng(0), np.arange(400) % 4
    features = random.normal(size=(2, 400, 9)) * (1 + labels)[:, None] + 2 * random.normal(size=(2, 4, 9))[:, labels]
    found = layer_scores(features, labels, ["variability", "nc1"])
    assert found["variability"] == pytest.approx(found["nc1"], rel=1e-12)


def test_variability_ignores_the_sizes_of_classes_and_nc1_does_not():
    """100 rows at 0 ± 1 and 300 at 4 ± 3. For ν, Σw = 5 and Σb = 4. For NC1, Σw = 7, μ = 3 and Σb = 5."""
    values, labels = np.repeat([-1.0, 1, 1, 7], [50, 50, 150, 150]), np.repeat([0, 1], [100, 300])
    found = layer_scores([values[:, None]], labels, ["variability", "nc1"])
    assert (found["variability"][0], found["nc1"][0]) == pytest.approx((5 / 4 / 2, 7 / 5 / 2))


def test_a_collapsed_layer_scores_as_papyan_han_and_donoho_describe():
    simplex, labels = np.eye(4, 6) + 3, np.arange(400) % 4
    found = layer_scores([simplex[labels]], labels, ALL, classifier=2 * np.eye(4, 6) - 1)
    expected = {"variability": 0, "nc1": 0, "nc2": 0, "nc3": 0, "nc4": 1, "cca": 1, "rank": 1}
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected, abs=1e-6)


def test_cca_finds_nothing_in_noise_that_has_more_columns_than_rows_unless_groups_leak():
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(120, 260)), np.arange(120) % 2
    groups = np.repeat(np.arange(120), 2)
    assert abs(layer_scores([features[groups]], labels[groups], "cca", groups=groups)["cca"][0]) < 0.25
    assert layer_scores([features[groups]], labels[groups], "cca")["cca"][0] > 0.9


def test_a_thousand_classes_are_scored():
    random, labels = np.random.default_rng(0), np.arange(6000) % 1000
    features, classifier = random.normal(size=(6000, 8)) + 2 * random.normal(size=(1000, 8))[labels], linear(1000, 8)
    found = layer_scores([features], labels, ALL, classifier=classifier)
    for name in set(ALL) - {"cca"}:
        assert found[name][0] == pytest.approx(globals()[name](features, labels, classifier)), name
    # Class means have variance 4 and noise 1, and a held-out row meets a mean of about five others.
    assert found["cca"][0] == pytest.approx(4 / np.sqrt(5 * (4 + 1 / 4.8)), abs=0.02)


def test_a_cache_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(by_class, "_CHUNK_VALUES", 2**14)
    (features, _), labels = sample(3, 128, rows=12_000)
    with FeatureWriter(tmp_path, rows="rows") as writer:
        writer.write({"sample_id": np.arange(len(labels))}, {1: features})
    layer_scores([features[:300, :4]], labels[:300], "cca")  # Imports are no part of the peak.
    tracemalloc.start()
    found = layer_scores(tmp_path, labels, ALL, classifier=linear(3, 128))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < features.nbytes / 4
    assert found["rank"][0] == pytest.approx(rank(features, labels, None))


@pytest.mark.parametrize("change", [lambda x: x + 1000, lambda x: x * 1e-4, lambda x: x * 1e4])
def test_a_shift_or_a_scale_in_float32_changes_nothing(change):
    features, labels = sample(3, 8)
    names, scores = np.array(["a", "b", "c"])[labels], ["variability", "cca", "nc1", "nc2"]
    expected, found = layer_scores(features, labels, scores), layer_scores(change(features).astype("f4"), names, scores)
    for name in scores:
        assert found[name] == pytest.approx(expected[name], rel=1e-4), name


def test_a_torch_classifier_may_have_outputs_without_rows():
    import torch

    (features, labels), head = sample(3, 8), torch.nn.Linear(8, 5)
    weight, bias = (values.detach().double().numpy() for values in (head.weight, head.bias))
    found = layer_scores(torch.tensor(features), torch.tensor(2 * labels), ["nc3", "nc4"], classifier=head)
    assert found["nc3"][0] == pytest.approx(nc3(features[0], labels, (weight[::2], None)))
    nearest = scipy.spatial.distance.cdist(features[0], class_means(features[0], labels)).argmin(axis=1)
    assert found["nc4"][0] == pytest.approx(np.mean(2 * nearest == (features[0] @ weight.T + bias).argmax(axis=1)))


@pytest.mark.parametrize("score", ["variability", "cca", "rank", "nc1"])
def test_the_best_layer_is_the_block_with_the_tightest_classes_and_never_the_embedding(score):
    random, labels = np.random.default_rng(0), np.arange(300) % 3
    layers = [spread * random.normal(size=(300, 6)) + np.eye(3, 6)[labels] for spread in (0.1, 1, 0.4, 0.7)]
    best, values = best_layer(score, ArraySource.of(layers, range(4)), labels)
    assert (best, len(values)) == (2, 4)


def test_no_layer_is_chosen_by_an_undefined_score_or_by_one_that_only_describes():
    source, labels = ArraySource.of(np.ones((2, 300, 4))), np.arange(300) % 3
    with pytest.warns(MeasureWarning), pytest.raises(ValueError, match="no layer can be chosen"):
        best_layer("variability", source, labels)
    with pytest.raises(ValueError, match="unknown score for choosing a layer 'nc2'"):
        best_layer("nc2", source, labels)


def test_rows_are_too_few_at_200_and_wherever_noise_moves_the_class_means():
    with pytest.warns(MeasureWarning, match="200 rows are too few to trust variability"):
        lamina.variability(*sample(3, 8, rows=200))
    # Means 0.2 apart in each of 200 columns, with a sampling error of about as much.
    labels = np.arange(1000) % 2
    features = np.random.default_rng(0).normal(size=(1, 1000, 200)) * np.sqrt(10) + 0.2 * labels[:, None]
    with pytest.warns(MeasureWarning, match=r"500 in the smallest class, are too few .* about (4\d|5\d)% of"):
        lamina.variability(features, labels)
    with warnings.catch_warnings(action="error"):
        lamina.variability(features + 0.8 * labels[:, None], labels)


@pytest.mark.parametrize("score", ["variability", "cca", "nc1", "nc2", "nc3", "nc4"])
def test_what_is_undefined_is_nan_and_said(score):
    features, labels = sample(3, 8)
    for value, cause in ((0.1, "layer 2, (where all classes have the same|which is const)"), (np.nan, "not finite")):
        features[1] = value
        with pytest.warns(MeasureWarning, match=cause):
            found = layer_scores(features, labels, score, classifier=linear(3, 8))[score]
        assert np.isnan(found).tolist() == [False, True]
    for odd, cause in ((np.r_[7, labels[1:]], "class 7 has only one row"), (labels * 0, "only one class")):
        with pytest.warns(MeasureWarning, match=cause):
            assert np.isnan(layer_scores(features, odd, score, classifier=linear(8, 8))[score]).all()


def test_a_constant_layer_has_no_rank_score_and_so_is_never_chosen():
    features, labels = sample(3, 8)
    features[1] = 0.1
    with pytest.warns(MeasureWarning, match="rank is undefined for layer 2"):
        assert best_layer("rank", ArraySource.of(features), labels)[0] == 1


@pytest.mark.parametrize("labels", [[0, 1], [0.5] * 300, [None, 1] * 150, ["a", "b", np.nan] * 100])
def test_labels_that_are_not_a_class_for_each_sample_are_refused(labels):
    with pytest.raises(ValueError, match="labels must be"):
        lamina.variability(sample(3, 8)[0], labels)


@pytest.mark.parametrize(
    ("classifier", "problem"),
    [
        (None, "pass `classifier`"),
        (np.ones((8, 3)), r"shape \[classes, 8\]"),
        (np.ones((2, 8)), "numbers of its outputs"),
        ((np.ones((3, 8)), np.ones(8)), r"bias must be \[3\]"),
    ],
)
def test_a_classifier_that_does_not_fit_is_refused(classifier, problem):
    with pytest.raises(ValueError, match=problem):
        layer_scores(*sample(3, 8), "nc3", classifier=classifier)


def test_roughness_is_0_for_a_line_and_does_not_depend_on_scale():
    assert roughness([5, 7, 9, 11]) == pytest.approx(0)
    # As z-scores, -1, 1, -1, 1: two second differences of size 4.
    assert roughness([0, 1, 0, 1]) == roughness([10, 30, 10, 30]) == pytest.approx(32)
    with pytest.warns(MeasureWarning, match="roughness is undefined"):
        assert np.isnan(roughness([1, 1, 1]))


def test_a_correlation_leaves_out_undefined_layers():
    assert correlation([1, 2, np.nan, 3], [1, 3, 9, 2]) == pytest.approx(0.5)
    with pytest.warns(MeasureWarning, match="needs 3 layers"):
        assert np.isnan(correlation([1, 2, np.nan], [1, 3, 9]))
