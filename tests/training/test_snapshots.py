"""Several runs from one training."""

import os
import signal

import pytest

from lamina.errors import InputError
from lamina.training import objectives

STEADY = {"schedule": "constant", "warmup": 0.0}
SNAPSHOTS = {"run": {"train": STEADY | {"epochs": 3, "snapshots": [1, 2]}}, "grid": {"snapshot": [1, 2, None]}}


def losses(lab, study):
    lab.run(study)
    rows = lab.table(study, "layers").filter(metric="loss", layer=3)
    return [rows.filter(run=run)["value"].item() for run in lab.table(study, "runs")["run"]]


def test_at_a_constant_rate_a_snapshot_is_the_shorter_training_even_across_a_stop(lab, monkeypatch):
    study, calls, real = lab.write(SNAPSHOTS), [], objectives.standard

    def stop_in_the_second_epoch(*given):
        calls.append(1)
        if len(calls) == 6:
            os.kill(os.getpid(), signal.SIGTERM)
        return real(*given)

    monkeypatch.setattr(objectives, "standard", stop_in_the_second_epoch)
    with pytest.raises(RuntimeError, match="stopped after step 6"):
        lab.run(study)
    found = losses(lab, study)
    assert len(calls) == 3 * 4
    assert len(set(found)) == 3
    assert found == losses(lab, lab.write({"run": {"train": STEADY}, "grid": {"train.epochs": [1, 2, 3]}}, "apart"))


@pytest.mark.parametrize(
    ("run", "problem"),
    [({"snapshot": 1}, "add it to `train.snapshots`"), ({"train": {"snapshots": [5]}}, "epoch 5 of 2")],
)
def test_a_snapshot_that_will_not_exist_is_refused_at_load(lab, run, problem):
    with pytest.raises(InputError, match=problem):
        lab.freeze(lab.write({"run": run}))
