"""Text similarity, against sentence-transformers, plain transformers and SciPy."""

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import spearmanr

from lamina.activations.parquet import FeatureCache
from lamina.errors import InputError
from lamina.registry import TASKS, traits_of
from lamina.tasks.task import Batch
from tests.data.bench import Bench
from tests.models.test_folders import encoded, sentence_model
from tests.tasks.conftest import sentences


def pairs(rows, seed):
    """Two texts are alike if they end in the same animal."""
    first, second = sentences(rows, seed), sentences(rows, seed + 1).sample(fraction=1, shuffle=True, seed=seed)
    scores = 100.0 * (first["label"] == second["label"])
    first, second = (one["text"].str.split(" ").list.tail(3).list.join(" ") for one in (first, second))
    return pl.DataFrame({"sentence1": first, "sentence2": second, "score": scores})


TEST = pairs(40, seed=0)


@pytest.fixture
def study(lab):
    TEST.write_csv(lab.folder / "test.csv")
    pairs(256, seed=5).write_csv(lab.folder / "train.csv")
    data = {"task": "text-similarity", "files": {"train": "train.csv", "test": "test.csv"}}
    return lambda model, **more: lab.write(more, base={"datasets": {"d": data}, "models": {"m": {"hf": str(model)}}})


def spearman(first, second):
    return spearmanr(torch.cosine_similarity(torch.as_tensor(first), torch.as_tensor(second)), TEST["score"]).statistic


@pytest.mark.parametrize(("name", "pooling"), [("bert-masked", "readout"), ("gpt2", "readout"), ("llama", "last")])
@torch.no_grad()
def test_each_layer_scores_the_cosine_of_texts_that_are_encoded_alone(lab, zoo, study, curves, name, pooling):
    from transformers import AutoTokenizer

    body, tokenizer = zoo.original(name).base_model, AutoTokenizer.from_pretrained(zoo.folder(name))
    norm = getattr(body, "ln_f", getattr(body, "norm", torch.nn.Identity()))

    def embedded(text):
        *inner, last = body(torch.tensor([tokenizer(text)["input_ids"]]), output_hidden_states=True).hidden_states
        layers = torch.cat([*map(norm, inner[1:]), last])
        return layers[:, -1] if pooling == "last" else layers.mean(dim=1)

    first, second = (torch.stack([*map(embedded, TEST[column])], dim=1) for column in ("sentence1", "sentence2"))
    found = curves(path := study(zoo.folder(name), run={"cache": {"pooling": pooling}}))
    assert found["spearman"] == pytest.approx([*map(spearman, first, second)], abs=1e-3)
    cache = FeatureCache(lab.folders(path, "cache")[0])
    assert_allclose(cache.read(2), torch.stack([first[1], second[1]], dim=1).flatten(0, 1), atol=1e-4)
    assert "probe" not in found


def test_a_sentence_model_keeps_its_modules_and_trains_them_and_aligned_training_lifts_inner_layers(lab, zoo, study):
    sentence_model(zoo, folder := lab.folder / "st", later=True)
    methods = {"as-it-comes": {"train": None}, "still": {"train.lr": 1e-12, "train.epochs": 1}}
    methods |= {"standard": {}, "aligned": {"train.objective": "aligned"}}
    claim = {"claim": "c", "figure": {"metric": "spearman", "layer": 1}, "where": {"method": "as-it-comes"}}
    run = {"train": {"epochs": 4, "batch_size": 32, "lr": 0.01}}
    path = study(folder, run=run, grid={"method": methods}, claims=[claim | {"expect": "lower", "than": 0.99}])
    lab.run(path)
    table = lab.table(path, "layers").join(lab.table(path, "runs"), on="run").filter(metric="spearman").sort("layer")
    found = {name: table.filter(method=name)["value"].to_list() for name in methods}
    expected = spearman(*(encoded(folder, TEST[column].to_list()) for column in ("sentence1", "sentence2")))
    assert found["as-it-comes"][-1] == found["still"][-1] == pytest.approx(expected, abs=1e-3)
    # The scores have ties, so cosines in the best order correlate with them below 1.
    best = spearmanr(TEST["score"], TEST["score"] + np.arange(len(TEST))).statistic
    assert min(found["standard"][-1], *found["aligned"]) > best - 0.02 > max(found["as-it-comes"]) + 0.1
    assert lab.table(path, "claims")["verdict"].to_list() == ["supported"]
    assert len({(one / "pooling.safetensors").read_bytes() for one in lab.folders(path, "train")}) == 3


@pytest.mark.parametrize(("task", "copies"), [("text-similarity", 10), ("regression", 0)])
def test_a_pair_in_the_other_order_is_a_copy_only_where_each_text_is_encoded_alone(lab, task, copies):
    bench, rows = Bench(lab), [(f"a {row}", f"b {row}", row / 3) for row in range(10)]
    lines = {"train": "{0},{1},{2}\n", "test": "{1},{0},{2}\n"}
    texts = {
        name: "text,text_pair,label\n" + "".join(line.format(*row) for row in rows) for name, line in lines.items()
    }
    splits = bench.prepare(task=task, files={name: bench.file(f"{name}.csv", text) for name, text in texts.items()})
    assert splits["test"].rows_also_in(splits["train"]) == copies


def test_the_loss_is_cosent_and_reads_only_the_order_of_the_scores(zoo):
    from sentence_transformers.sentence_transformer.losses import CoSENTLoss

    network, scores = zoo.network("bert-masked", "text-similarity", []), torch.tensor(TEST["score"].to_list())
    inputs, task = network.tokenizer([text for row in TEST.rows() for text in row[:2]]), TASKS.load("text-similarity")
    state = network.model.advance(network.model.embed(inputs))
    embeddings = network.model.readout(state)
    expected = CoSENTLoss(None).compute_loss_from_embeddings([embeddings[0::2], embeddings[1::2]], scores).item()
    for labels in (scores, scores / 1000 - 7):
        batch = Batch(inputs, labels, np.arange(40))
        assert task.loss(network.model, state, batch).item() == pytest.approx(expected, rel=1e-5)
    cosines = task.score(network.model, state, batch)["cosine"].detach().numpy()[None]
    assert traits_of("text-similarity").measure({"cosine": cosines}, scores.numpy())["loss"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"analyses": {"probe": {}}}, "needs a label for each row"),
        ({"analyses": {"selection": {}}}, "needs a class for each row"),
        ({"analyses": {"exits": {}}}, "exit rules read the probabilities"),
        ({"run": {"train": {"objective": "per-layer"}}}, "needs a classifier"),
        ({"run": {"train": {"batch_size": 1}}}, "compares the rows of a batch"),
        ({"run": {"train": {"accumulate": 2}}}, "would change the ranking loss"),
        ({"datasets": {"d": {"text": "sentence1"}}}, "needs two texts in each row"),
    ],
)
def test_what_cannot_apply_is_refused(lab, zoo, study, changes, problem):
    with pytest.raises(InputError, match=problem):
        lab.run(study(zoo.folder("bert-masked"), **changes))
