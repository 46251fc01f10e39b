"""The options of `run.cache`."""

import shutil
import threading
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

import lamina
from lamina.activations.parquet import FeatureCache
from lamina.errors import InputError
from lamina.inputs import text
from lamina.store.journal import JournalReader
from lamina.tasks.ahead import ahead
from tests.zoo import WORDS, tokenizer


@pytest.fixture
def cached(lab, study):
    def run(data, model, max_length=None, **options):
        path = study(data, model, run={"cache": options, "data": {"max_length": max_length} if max_length else {}})
        lab.run(path)
        return FeatureCache(lab.folders(path, "cache")[0])

    return run


@pytest.mark.parametrize("pooling", ["readout", "mean", "last"])
@torch.no_grad()
def test_texts_sorted_by_length_are_stored_in_the_file_s_order(lab, zoo, cached, monkeypatch, pooling):
    monkeypatch.setattr("lamina.inputs.kind.SORTED_ROWS", 14)
    monkeypatch.setattr(text, "BATCH_TOKENS", 30)
    cache, bert, encode = cached("texts", "bert", pooling=pooling), zoo.original("bert"), tokenizer(causal=False)
    texts = pl.read_csv(lab.folder / "test.csv")["text"]
    states = [
        bert(**encode(text, return_tensors="pt"), output_hidden_states=True).hidden_states[2][0] for text in texts
    ]
    pool = {"readout": lambda h: h[0], "mean": lambda h: h[1:-1].mean(0), "last": lambda h: h[-1]}[pooling]
    assert cache.column("sample_id").tolist() == list(range(30))
    np.testing.assert_allclose(cache.read(2), torch.stack([pool(state) for state in states]), atol=1e-5)


def test_a_narrower_cache_is_a_part_of_the_whole_one(lab, study, cached, curves):
    options = {"layers": [1], "precision": "float16", "max_rows": 9}
    whole, part = cached("texts", "bert"), cached("texts", "bert", **options)
    assert (part.layers, np.bincount(part.column("label")).tolist()) == ((1, 3), [3, 3, 3])
    np.testing.assert_allclose(part.read(1), whole.read(1, part.column("sample_id")), atol=2e-3, rtol=1e-3)
    found = curves(study("texts", "bert", run={"cache": options}))
    assert (len(found["accuracy"]), len(found["cka_to_last"])) == (3, 2)


@pytest.mark.parametrize(("skip", "most"), [(0, 15), (0, 16), (2, 40), (2, None), (14, 3)])
def test_a_language_model_s_cache_can_leave_out_first_positions_and_later_tokens(cached, skip, most):
    whole, part = cached("prose", "gpt2"), cached("prose", "gpt2", skip_first=skip, max_rows=most)
    kept = np.flatnonzero(whole.column("sample_id") % 16 >= skip)[:most]
    assert part.column("sample_id").tolist() == whole.column("sample_id")[kept].tolist()
    assert part.column("position").min() == skip
    np.testing.assert_allclose(part.read(2), whole.read(2, kept), atol=1e-5)


def test_language_models_share_rows_only_with_the_same_tokens_and_windows(zoo, cached, tmp_path):
    shutil.copytree(zoo.folder("gpt2"), tmp_path / "other")
    tokenizer(causal=True, words=WORDS[::-1]).save_pretrained(tmp_path / "other")
    gpt2 = cached("prose", "gpt2", max_rows=7).path
    assert lamina.similarity(gpt2, cached("prose", "llama", max_rows=7).path, "cosine").shape == (3, 3)
    for other in (cached("prose", str(tmp_path / "other"), max_rows=7), cached("prose", "gpt2", 8, max_rows=7)):
        with pytest.raises(ValueError, match="hold other rows"):
            lamina.similarity(gpt2, other.path)


def test_the_size_is_told_beforehand_and_a_cache_that_will_not_fit_is_refused(lab, cached, monkeypatch):
    folder = cached("prose", "gpt2", max_rows=150).path.parent
    points = JournalReader(folder / "journal.jsonl").attempts()[-1].points
    told = next(point.value for point in points if point.key == "cache_megabytes/test")
    assert told * 1e6 == pytest.approx(
        sum((folder / f"{name}.parquet").stat().st_size for name in ("features", "scores")), rel=0.25
    )
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20_000))
    with pytest.raises(InputError, match=r"will take 0.1 MB.*`max_rows`"):
        cached("prose", "gpt2")


def test_an_activation_beyond_float16_fails_the_job_and_is_right_in_float32(lab, zoo, cached):
    gpt2 = zoo.original("gpt2")
    gpt2.transformer.h[1].mlp.c_proj.bias.data[0] = 7e4
    torch.save(gpt2.state_dict(), lab.folder / "loud.pth")
    model = {"hf": "gpt2", "weights": "loud.pth"}
    assert cached("prose", model).read(2)[:, 0] == pytest.approx(7e4, rel=1e-3)
    with pytest.raises(InputError, match=r"layer 2 has the value .* overflows float16; store the cache in float32"):
        cached("prose", model, precision="float16")


def test_a_layer_that_the_model_lacks_is_refused(cached):
    with pytest.raises(InputError, match="asks for layer 4, and the model has 3"):
        cached("texts", "bert", layers=[4])


def test_workers_keep_the_order_stay_a_bounded_way_ahead_and_pass_errors_on():
    asked = []

    def make(item):
        return 1 // (9 - item), item, threading.current_thread()

    made = ahead(make, (asked.append(item) or item for item in range(99)), threads=3)
    first = [next(made) for _ in range(4)]
    assert [item for _, item, _ in first] == [0, 1, 2, 3]
    assert threading.current_thread() not in {thread for *_, thread in first}
    assert len(asked) <= 4 + 3
    with pytest.raises(ZeroDivisionError):
        list(made)


def test_a_language_models_train_cache_holds_the_first_tokens_of_the_windows_it_was_trained_on(lab, study):
    def cached(**cache):
        run = {"train": {"steps": 1, "samples": 4}, "cache": {"splits": "train", "skip_first": 2, **cache}}
        path = study("prose", {"hf": "gpt2", "pretrained": False}, run=run)
        lab.run(path)
        return FeatureCache(lab.folders(path, "cache")[0]).column("sample_id").tolist()

    windows = sorted({sample // 16 for sample in cached()})
    assert len(windows) == 4 < windows[-1]
    assert cached(max_rows=20) == [16 * window + place for window in windows for place in range(2, 15)][:20]
