"""What is in no id, or is only a means of computing, changes no number."""

import pytest

from lamina.errors import InputError
from tests.lab import TINY_VIT


@pytest.mark.parametrize("request_", [{"processes": 2}, {"gpus": 2}])
@pytest.mark.parametrize(("data", "model", "loss"), [("captions", "clip", "contrastive"), ("boxes", "detr", "set")])
def test_a_loss_of_the_whole_batch_is_not_divided_among_processes(lab, study, data, model, loss, request_):
    resources = {"train": request_}
    with pytest.raises(InputError, match=f"resources: .* would change the {loss} loss"):
        lab.freeze(study(data, model, run={"train": {}}, resources=resources))
    resources["overrides"] = [{"where": {"model": "model"}, "train": dict.fromkeys(request_, 1)}]
    lab.freeze(study(data, model, run={"train": {}}, resources=resources))


def test_nor_is_that_of_a_run_s_source(lab, study):
    run = {"train": {"start_from": {"train.objective": "simclr"}}}
    with pytest.raises(InputError, match="would change the contrastive loss"):
        lab.freeze(study("images", TINY_VIT, run=run, resources={"train": {"gpus": 2}}))


def test_a_detector_s_validation_loss_is_that_of_each_image_alone(lab, study):
    run = {"train": {"steps": 1, "batch_size": 3}, "data": {"split": {"validation": 3}}}
    lab.run(path := study("boxes", "detr", run=run))
    during = lab.table(path, "training").filter(metric="validation/loss")["value"].item()
    assert during == pytest.approx(lab.table(path, "layers").filter(metric="loss", layer=2)["value"].item(), rel=1e-5)
