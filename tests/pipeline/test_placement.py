"""Spreading a model. `cpu:1` stands in for a second GPU: torch treats it as another device, and copies to it."""

import copy

import pytest
import torch

from lamina.errors import InputError
from lamina.models.tuning import Tuning, reshape
from lamina.steps import placement
from lamina.steps.placement import homes, spread
from tests.zoo import WORDS

FIRST, SECOND, META = torch.device("cpu"), torch.device("cpu:1"), torch.device("meta")


def size_of(model):
    return sum(tensor.numel() * tensor.element_size() for tensor in (*model.parameters(), *model.buffers()))


@pytest.mark.parametrize(
    ("shares", "expected"),
    [((2, 2), [0, 0, 0]), ((1, 0.01), [0, 0, 0]), ((1, 2), [0, 1, 1]), ((0.2, 0.6, 0.3), [1, 1, 2])],
)
def test_blocks_are_dealt_out_by_free_memory_only_if_one_gpu_is_too_small(zoo, shares, expected):
    """Each of the three blocks is about 0.3 of the model."""
    model = zoo.network("llama", "language-modelling", []).model
    free = {torch.device("cuda", at): int(share * size_of(model)) for at, share in enumerate(shares)}
    assert [device.index for device in homes(model, free, "cache")] == [0, *expected]


def test_a_model_that_fits_nowhere_is_refused_and_half_precision_halves_it(zoo):
    full, half = (zoo.network("llama", "language-modelling", [], dtype=one).model for one in ("float32", "bfloat16"))
    free = dict.fromkeys((FIRST, SECOND), int(0.4 * size_of(full)))
    with pytest.raises(InputError, match=r"raise `resources.cache.gpus`, or set its `dtype` to bfloat16"):
        homes(full, free, "cache")
    assert homes(half, free, "cache")[-1] == SECOND


def test_blocks_that_share_a_weight_stay_together(zoo):
    model = zoo.network("llama", "language-modelling", []).model
    model.blocks[2].mlp = model.blocks[0].mlp
    assert homes(model, {FIRST: 1, SECOND: 10**9}, "cache") == [FIRST, FIRST, SECOND, FIRST]


def test_only_the_chosen_block_and_its_adapters_leave_the_first_device(zoo):
    reshape(network := zoo.network("bert", "text-classification"), Tuning(1, 3, 3, adapters=2))
    spread(network.model, [FIRST, FIRST, META, FIRST])
    moved = {name for name, weight in network.model.named_parameters() if weight.is_meta}
    assert moved == {name for name, _ in network.model.named_parameters() if "layer.1." in name or "adapters.2" in name}


@torch.no_grad()
def test_a_spread_model_gives_what_the_whole_one_gives(zoo):
    network = zoo.network("llama", "language-modelling", [], dtype="bfloat16")
    model, example = copy.deepcopy(network.model), network.example()
    spread(model, [FIRST, FIRST, SECOND, SECOND])
    assert torch.equal(model(example), network.model(example))
    for operation in ("skipping", "stitching", "generation"):
        model.require(operation)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_study_on_two_gpus_agrees_with_the_cpu(lab, zoo, monkeypatch):
    (lab.folder / "test.txt").write_text(" ".join(WORDS[:-1] * 20))
    study = {
        "datasets": {"words": {"task": "language-modelling", "files": {"test": "test.txt"}}},
        "models": {"llama": {"hf": str(zoo.folder("llama"))}},
        "analyses": {"skipping": {}},
    }
    lab.run(path := lab.write(base=study))
    expected = lab.table(path, "layers").filter(metric="loss")["value"].to_list()
    monkeypatch.setattr(placement, "FULL", 0)
    torch.cuda.reset_peak_memory_stats(1)
    lab.run(path := lab.write({"resources": {"cache": {"gpus": 2}}}, base=study), refresh=["cache", "skip"])
    assert torch.cuda.max_memory_allocated(1) > 0
    assert lab.table(path, "layers").filter(metric="loss")["value"].to_list() == pytest.approx(expected, abs=1e-3)
