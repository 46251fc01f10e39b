import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from lamina.errors import InputError
from lamina.steps.device import device_of
from lamina.steps.geometry import engine_options
from lamina.steps.gpus import own_gpus
from lamina.study.plan.requests import Need
from tests.lab import ROOT

ON_GPU = {kind: {"gpus": 1} for kind in ("train", "cache", "analyse", "stitch")}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def test_local_jobs_get_devices_of_their_own_and_wait_for_free_ones(lab, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("lamina.steps.gpus.local_gpus", lambda: ["4", "5", "6"])

    def job():
        with own_gpus(lab.results, 2):
            return os.environ["CUDA_VISIBLE_DEVICES"]

    with ThreadPoolExecutor(1) as pool, own_gpus(lab.results, 1):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "4"
        assert pool.submit(job).result() == "5,6"
        with own_gpus(lab.results, 1):
            waiting = pool.submit(job)
            with pytest.raises(TimeoutError):
                waiting.result(timeout=0.3)
        assert waiting.result() == "5,6"


def test_asking_for_cuda_where_there_is_none_is_a_clear_error(lab, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match=r"`resources.train.gpus` asks for 1, and torch finds 0 CUDA devices"):
        lab.run(lab.write({"resources": ON_GPU}))


def test_torch_still_exports_after_tf32_is_turned_off():
    torch.backends.cudnn.allow_tf32 = True
    device_of(SimpleNamespace(gpus=0))
    with torch.backends.cudnn.flags(enabled=True):
        pass
    convolution, pixels = torch.nn.Conv2d(1, 1, 1), torch.ones(1, 1, 2, 2)
    assert torch.equal(torch.export.export(convolution, (pixels,)).module()(pixels), convolution(pixels))
    assert torch.backends.cudnn.conv.fp32_precision != "tf32"


@pytest.mark.parametrize(("host_mb", "card_gb", "budget"), [(196_000, 80, 40), (16_000, 80, 8), (None, 6, 3)])
def test_the_measures_budget_fits_the_card_and_the_host(monkeypatch, host_mb, card_gb, budget):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=card_gb * 10**9))
    assert engine_options(SimpleNamespace(gpus=1, need=Need(memory=host_mb))) == {"memory_gb": budget, "device": "cuda"}


@pytest.mark.slow
def test_the_check_of_a_card_runs_at_toy_size(lab):
    command, environment = [sys.executable, "-m", "benchmarks", "gpu"], lab.environment(CUDA_VISIBLE_DEVICES="")
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for words in ("toy size", "aligned over standard", "timm loop", "bare forward pass", "CKA: times faster"):
        assert words in done.stdout
    assert "MISSED" not in done.stdout


@needs_gpu
def test_a_gpu_keeps_all_bits_of_a_convolution():
    device = device_of(SimpleNamespace(gpus=1))
    convolution, pixels = torch.nn.Conv2d(64, 64, 3), torch.randn(8, 64, 32, 32)
    found = convolution.to(device)(pixels.to(device)).cpu()
    torch.testing.assert_close(found, convolution.cpu()(pixels), atol=1e-4, rtol=0)


@needs_gpu
def test_the_command_gives_each_job_its_gpu(lab):
    done = lab.cli("run", study := lab.write({"resources": ON_GPU}))
    assert done.returncode == 0, done.stderr
    steps = lab.table(study, "steps").filter(step="train")
    assert ['"gpus": 1' in environment for environment in steps["environment"]] == [True]


@needs_gpu
@pytest.mark.parametrize(
    ("train", "request_", "tolerance"),
    [({"precision": "float32"}, {}, 0.01), ({}, {}, 0.1), ({}, {"compile": True}, 0.1), ({}, {"gpus": 2}, 0.1)],
    ids=["float32", "bfloat16", "compiled", "two devices"],
)
def test_a_study_on_the_gpu_agrees_with_the_cpu(lab, monkeypatch, train, request_, tolerance):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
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
    lab.run(study, refresh=["train"])
    halved = not train and torch.cuda.get_device_capability() >= (8, 0)
    assert set(lab.table(study, "runs")["train_precision"]) == {"bfloat16" if halved else "float32"}
    on_gpu = lab.table(study, "layers").filter(metric="loss")["value"], lab.table(study, "similarity")["value"]
    for found, expected in zip(on_gpu, on_cpu, strict=True):
        assert found.to_list() == pytest.approx(expected.to_list(), abs=tolerance)
    assert lab.table(study, "stitching").filter(control="self")["penalty"].abs().max() <= 1 / 45
