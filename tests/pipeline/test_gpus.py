import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from lamina.errors import InputError
from lamina.steps.gpus import own_gpus

ON_GPU = {kind: {"gpus": 1} for kind in ("train", "cache", "analyse", "stitch")}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def test_local_jobs_get_devices_of_their_own_and_wait_for_free_ones(lab, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("lamina.steps.gpus.local_gpus", lambda: ["4", "5", "6"])

    def job():
        with own_gpus(lab.results, 2):
            return os.environ["CUDA_VISIBLE_DEVICES"]

    with ThreadPoolExecutor(1) as pool:
        with own_gpus(lab.results, 1):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "4"
            assert pool.submit(job).result() == "5,6"
            with own_gpus(lab.results, 1):
                waiting = pool.submit(job)
                with pytest.raises(TimeoutError):
                    waiting.result(timeout=0.3)
        assert waiting.result() == "4,5"


def test_asking_for_cuda_where_there_is_none_is_a_clear_error(lab, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match=r"`resources.train.gpus` asks for 1, and torch finds 0 CUDA devices"):
        lab.run(lab.write({"resources": ON_GPU}))


@needs_gpu
@pytest.mark.parametrize(
    ("train", "request_", "tolerance"),
    [({"precision": "float32"}, {}, 0.01), ({}, {}, 0.1), ({}, {"compile": True}, 0.1), ({}, {"gpus": 2}, 0.1)],
    ids=["float32", "bfloat16", "compiled", "two devices"],
)
def test_a_study_on_the_gpu_agrees_with_the_cpu(lab, train, request_, tolerance):
    if request_.get("gpus", 1) > torch.cuda.device_count():
        pytest.skip("needs two CUDA devices")
    changes = {
        "run": {"train": train | {"augment": ["crop", "flip"]}},
        "grid": {"seed": [0, 1]},
        "analyses": {"similarity": {}, "stitching": [{"name": "seeds", "vary": "seed", "top": {"seed": 0}}]},
    }
    study = lab.write(changes)
    lab.run(study)
    on_cpu = lab.table(study, "layers").filter(metric="loss")["value"], lab.table(study, "similarity")["value"]
    study = lab.write(changes | {"resources": ON_GPU | {"train": {"gpus": 1} | request_}})
    done = lab.cli("run", study, "--refresh", "train")
    assert done.returncode == 0, done.stderr
    on_gpu = lab.table(study, "layers").filter(metric="loss")["value"], lab.table(study, "similarity")["value"]
    for found, expected in zip(on_gpu, on_cpu, strict=True):
        assert found.to_list() == pytest.approx(expected.to_list(), abs=tolerance)
    assert lab.table(study, "stitching").filter(control="self")["penalty"].abs().max() <= 1 / 45
