import numpy as np
import pytest

import lamina
from lamina.measures import MeasureWarning
from lamina.measures import classes as by_class


def by_definition(features, labels):
    groups = [features[labels == label].astype(float) for label in np.unique(labels)]
    within = np.mean([np.cov(group.T, bias=True) for group in groups], axis=0)
    between = np.cov(np.array([group.mean(axis=0) for group in groups]).T, bias=True)
    return np.trace(within @ np.linalg.pinv(between, rcond=1e-10)) / len(groups)


def sample(classes, width, rows=300):
    random = np.random.default_rng(0)
    labels = random.choice(classes, rows, p=np.arange(1, classes + 1) / (classes * (classes + 1) / 2))
    return random.normal(size=(2, rows, width)) + random.normal(size=(2, classes, width))[:, labels], labels


@pytest.mark.parametrize(("classes", "width"), [(2, 12), (5, 12), (6, 3)])
def test_variability_is_its_definition_on_uneven_classes_read_in_pieces(monkeypatch, classes, width):
    monkeypatch.setattr(by_class, "_CHUNK_VALUES", 1)
    features, labels = sample(classes, width)
    assert lamina.variability(features, labels) == pytest.approx([by_definition(x, labels) for x in features])


@pytest.mark.parametrize("change", [lambda x: x + 1000, lambda x: x * 1e-4, lambda x: x * 1e4])
def test_a_shift_or_a_scale_in_float32_changes_nothing(change):
    features, labels = sample(3, 8)
    names = np.array(["a", "b", "c"])[labels]
    expected = lamina.variability(features, labels)
    assert lamina.variability(change(features).astype(np.float32), list(names)) == pytest.approx(expected, rel=1e-4)


def test_what_is_undefined_is_nan_and_said():
    features, labels = sample(3, 8)
    for value, cause in (
        (0.1, "layer 2, where all classes have the same mean"),
        (np.nan, "layer 2, which has a value"),
    ):
        features[1] = value
        with pytest.warns(MeasureWarning, match=cause):
            assert np.isnan(lamina.variability(features, labels)).tolist() == [False, True]
    for odd, cause in ((np.r_[7, labels[1:]], "class 7 has only one row"), (labels * 0, "only one class")):
        with pytest.warns(MeasureWarning, match=cause):
            assert np.isnan(lamina.variability(features, odd)).all()


@pytest.mark.parametrize("labels", [[0, 1], [0.5] * 300, [None, 1] * 150, ["a", "b", np.nan] * 100])
def test_labels_that_are_not_a_class_for_each_sample_are_refused(labels):
    with pytest.raises(ValueError, match="labels must be"):
        lamina.variability(sample(3, 8)[0], labels)
