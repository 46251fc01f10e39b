import numpy as np
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lamina.measures import ArraySource, probe


@pytest.mark.parametrize(("rows", "width"), [(150, 20), (40, 90)])
@pytest.mark.parametrize("classes", [None, 2, 7])
def test_the_streamed_probe_scores_as_scikit_learn_s_does(monkeypatch, rows, width, classes):
    monkeypatch.setattr(probe, "_CHUNK_ROWS", 16)
    random = np.random.default_rng(0)
    features = random.normal(size=(rows + 2000, width)) @ random.normal(size=(width, width))
    signal = features[:, 1 : 1 + (classes or 1)] + random.normal(size=(len(features), classes or 1)) * 2
    labels = 3 + signal.argmax(axis=1) if classes else 50 + signal[:, 0]
    features = (features * 10.0 ** random.integers(-2, 3, width) + 1000).astype(np.float32)
    features[:, 0] = 0.1
    names = np.unique(labels[:rows])
    ridge = make_pipeline(StandardScaler(), RidgeCV(rows * 10.0 ** np.arange(-4, 1.5, 0.5)))
    ridge.fit(features[:rows].astype(float), (labels[:rows, None] == names) * 1.0 if classes else labels[:rows])
    outputs = ridge.predict(features[rows:].astype(float))
    expected = (
        np.mean(names[outputs.argmax(1)] == labels[rows:]) if classes else np.corrcoef(outputs, labels[rows:])[0, 1]
    )
    fit, test = ArraySource.of([features[:rows]]), ArraySource.of([features[rows:]])
    predictions = probe.probe(fit, labels[:rows], test)
    assert probe.probe_scores(predictions, labels[rows:]) == pytest.approx([expected], abs=1e-9)
