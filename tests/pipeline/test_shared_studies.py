"""The pipeline on real images."""

import polars as pl
import pytest

from tests.lab import SHARED, needs_shared


@pytest.mark.slow
@needs_shared
def test_aligned_training_helps_the_first_layer_on_cifar10_and_seeds_stitch(lab):
    """The study as it is takes about 12 minutes of CPU time, so this runs it on a fifth of the rows."""
    study = SHARED / "studies/cifar10-small.yaml"
    sets = [
        "datasets.cifar10.limit={train: 9000, validation: 500, test: 2000}",
        "run.train.epochs=2",
        "analyses.stitching.0.max_rows=2000",
    ]
    lab.run(study, sets=sets)
    runs, layers, stitching = (lab.table(study, name, sets=sets) for name in ("runs", "layers", "stitching"))
    accuracy = layers.filter(metric="accuracy").join(runs, on="run")
    first = dict(accuracy.filter(layer=1).group_by("train.objective").agg(pl.mean("value")).rows())
    assert first["aligned"] > first["standard"]
    assert accuracy.filter(layer=6)["value"].min() > 0.25
    worst = dict(stitching.group_by("control").agg(pl.max("penalty")).rows())
    assert abs(worst["self"]) < 0.002
    assert worst[None] < worst["random"]
