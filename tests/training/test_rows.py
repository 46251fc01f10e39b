"""Subsets of the training rows, and noisy labels."""

import numpy as np
import polars as pl
import pytest

from lamina.errors import InputError
from lamina.study.schema.train import Train
from lamina.training import objectives
from lamina.training.rows import noisy_labels, training_rows
from tests.lab import bars

LABELS = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [600, 300, 100]))


def rows(**settings):
    return training_rows(LABELS, len(LABELS), Train(**settings))


@pytest.mark.parametrize("seed", [0, 7])
def test_subsets_are_stratified_nested_and_disjoint(seed):
    small, large, second = (rows(samples=n, subset=k, sample_seed=seed) for n, k in ((100, 0), (400, 0), (400, 1)))
    assert np.bincount(LABELS[small]).tolist() == [60, 30, 10]
    assert np.bincount(LABELS[second]).tolist() == [240, 120, 40]
    assert set(small) < set(large)
    assert not set(large) & set(second)


def test_the_sample_seed_draws_other_rows():
    assert 0 < len(set(rows(samples=100)) & set(rows(samples=100, sample_seed=1))) < 30


def test_more_rows_than_there_are_is_refused():
    with pytest.raises(InputError, match="3 subsets of 400 rows, and there are 1,000"):
        rows(samples=400, subset=2)


def test_noise_redraws_its_share_of_labels_and_higher_noise_holds_lower():
    labels = np.arange(20_000) % 10
    low, high, total = (noisy_labels(labels, 10, Train(label_noise=share)) for share in (0.1, 0.5, 1.0))
    assert [(noisy != labels).mean() for noisy in (low, high, total)] == pytest.approx([0.09, 0.45, 0.9], abs=0.01)
    assert (high[low != labels] == low[low != labels]).all()


def test_training_sees_its_subset_alone_with_the_same_wrong_labels_in_every_epoch_and_seed(lab, monkeypatch):
    seen, real = [], objectives.standard

    def spy(model, task, batch, weights):
        seen.extend(zip(batch.sample_ids.tolist(), batch.labels.tolist(), strict=True))
        return real(model, task, batch, weights)

    monkeypatch.setattr(objectives, "standard", spy)
    lab.run(lab.write({"run": {"train": {"samples": 24, "label_noise": 0.5}}, "grid": {"seed": [0, 1]}}))
    truth = bars(60, seed=0)[1]
    assert len(seen) == 2 * 2 * 24
    assert len(set(seen)) == len(dict(seen)) == 24
    assert np.bincount(truth[list(dict(seen))]).tolist() == [8, 8, 8]
    assert 3 <= sum(label != truth[row] for row, label in set(seen)) <= 14

    analyses = {"selection": {}, "skipping": {}, "similarity": {"pairs": {"name": "sizes", "vary": "train.samples"}}}
    run = {"train": {"label_noise": 0.5}, "cache": {"splits": "train"}}
    trained, study = set(seen), lab.write({"run": run, "grid": {"train.samples": [24, 12]}, "analyses": analyses})
    lab.run(study)
    runs = lab.table(study, "runs")
    scores = pl.read_parquet(lab.folders(study, "cache")[0] / "scores.parquet")
    assert set(scores.select("sample_id", "label").rows()) == trained
    assert runs["scored_rows"].to_list() == [24, 12]
    right = lab.table(study, "layers").filter(run=runs["run"][0], metric="accuracy_if_skipped")["value"] * 24
    assert right.to_list() == pytest.approx(right.round().to_list())
    assert lab.table(study, "similarity").filter(experiment="sizes")["samples"].min() > 24
