"""Tagging, against plain transformers."""

import json

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from tokenizers import ByteLevelBPETokenizer, Tokenizer, pre_tokenizers

from lamina.activations.parquet import FeatureCache
from lamina.activations.scores import read_scores
from lamina.errors import InputError
from lamina.export.run import effective_depth
from lamina.measures.chance import has_learned
from lamina.models.tokens import Tokenizer as Ours
from lamina.models.words import encode_words
from tests.models.test_folders import planned
from tests.zoo import CLASSES, WORDS

TAGS = ("O", "B-PET", "I-PET")


def tagged(rows, seed, longest=9):
    """An animal is an entity, and is written with a second piece, as in `cat-tree`."""
    random = np.random.default_rng(seed)
    for _ in range(rows):
        words = random.choice(WORDS[:11], random.integers(2, longest)).tolist()
        yield {
            "words": [f"{word}-tree" if word in CLASSES else word for word in words],
            "tags": ["B-PET" if word in CLASSES else "O" for word in words],
        }


TEST = list(tagged(24, seed=0))


@pytest.fixture
def study(lab, zoo):
    def write(name, test=TEST, **more):
        zoo.original(name, TAGS).save_pretrained(folder := lab.folder / name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(zoo.folder(name))
        tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.save_pretrained(folder)
        for split, rows in (("train", tagged(64, seed=1)), ("test", test)):
            (lab.folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        data = {"task": "token-classification", "files": {"train": "train.jsonl", "test": "test.jsonl"}}
        return lab.write(more, base={"datasets": {"d": data}, "models": {"m": {"hf": str(folder)}}})

    return write


@torch.no_grad()
def plainly(folder, sentences):
    """`[layers, words, width]`, and the library's model."""
    model = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    tokenizer, found = transformers.AutoTokenizer.from_pretrained(folder), []
    for words in sentences:
        given = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        layers = torch.cat(model(given["input_ids"], output_hidden_states=True).hidden_states[1:])
        found.append(layers[:, [given.word_ids().index(word) for word in range(len(words))]])
    return torch.cat(found, dim=1), model


def test_each_layer_tags_a_word_at_its_first_piece_with_the_published_head(lab, study, curves):
    found = curves(path := study("bert-tagger"))
    hidden, model = plainly(lab.folder / "bert-tagger", [row["words"] for row in TEST])
    logits, tags = model.classifier(hidden).detach(), torch.tensor([TAGS.index(t) for row in TEST for t in row["tags"]])
    assert_allclose(FeatureCache(lab.folders(path, "cache")[0]).read(2), hidden[1], atol=1e-4)
    assert found["accuracy"] == pytest.approx((logits.argmax(dim=-1) == tags).double().mean(dim=1).tolist())
    assert_allclose(found["loss"], [torch.nn.functional.cross_entropy(one, tags) for one in logits], rtol=1e-4)


def test_the_depth_that_a_tagger_needs_goes_by_its_entities_in_a_study_and_in_an_export(lab, study):
    data, run = {"d": {"files": {"validation": "test.jsonl"}}}, {"cache": {"splits": ["validation", "test"]}}
    lab.run(path := study("bert-tagger", datasets=data, run=run))
    table = lab.table(path, "layers").filter(split="test").sort("layer")
    found = {name: table.filter(metric=name)["value"].to_list() for name in ("f1", "accuracy")}
    by_f1, by_accuracy = (np.argmax(np.array(found[name]) >= found[name][-1] - 0.01) + 1 for name in ("f1", "accuracy"))
    assert lab.table(path, "runs")["effective_depth_relative"][0] == by_f1 != by_accuracy
    assert effective_depth(lab.freeze(path), planned(lab, path)[0], 0.01) == by_f1


def test_a_sentence_beyond_the_models_length_loses_no_word(lab, study):
    words = (WORDS[:11] * 9)[:90]
    long = {"words": words, "tags": ["B-PET" if word in CLASSES else "O" for word in words]}
    lab.run(path := study("bert-tagger", [long, TEST[0]]))
    (cache,) = lab.folders(path, "cache")
    assert read_scores(cache)[1].tolist() == [int(tag == "O") for tag in long["tags"] + TEST[0]["tags"]]
    hidden, _ = plainly(lab.folder / "bert-tagger", [words[:32], words[-32:], TEST[0]["words"]])
    features = FeatureCache(cache).read(3)
    assert_allclose(features[:16], hidden[-1, :16], atol=1e-4)
    assert_allclose(features[82:], hidden[-1, 56:], atol=1e-4)


def test_a_language_model_is_probed_and_learns_to_tag_at_every_layer(lab, study):
    methods = {"as-it-comes": {"train": None}, "aligned": {"train.objective": "aligned"}}
    claim = {"claim": "c", "figure": {"metric": "probe_f1", "layer": 1}, "where": {"method": "as-it-comes"}}
    path = study(
        "llama",
        run={"train": {"epochs": 6, "batch_size": 8, "lr": 0.02}},
        grid={"method": methods},
        analyses={"selection": {"scores": ["variability", "nc3"]}},
        claims=[claim | {"expect": "higher", "than": 0.3}],
    )
    lab.run(path)
    table = lab.table(path, "layers").join(lab.table(path, "runs"), on="run")
    assert table.filter(metric="f1").select("method", "value").rows() == [("aligned", 1)] * 3
    assert table.filter(metric="variability")["value"].is_finite().sum() == 6
    assert table.filter(metric="nc3")["value"].is_finite().sum() == 3
    assert lab.table(path, "claims")["verdict"].to_list() == ["supported"]


def test_a_tagger_that_finds_rare_entities_has_learned_though_saying_none_would_be_right_more_often():
    labels, called = (np.isin(np.arange(1000), places).astype(int) for places in (range(40), range(10, 90)))
    assert has_learned({"accuracy": 0.94}, labels, called, by_entity=True)
    assert not has_learned({"accuracy": 0.94}, labels, np.roll(called, 500), by_entity=True)


def byte_level():
    """Like GPT-2's, it has no token for padding."""
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(["the cat sat"] * 3, min_frequency=1, show_progress=False, special_tokens=["<end>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(trained.to_str()), eos_token="<end>"
    )


def test_a_byte_level_tokenizer_reads_each_word_as_one_that_follows_a_space():
    library = byte_level()
    pieces = encode_words(Ours(library, 32, len(library)), [["cat", "sats", "cat"]], None)
    assert library.convert_ids_to_tokens(pieces.windows.tokens.tolist()) == ["Ġcat", "Ġsat", "s", "Ġcat"]
    assert pieces.places.tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"run": {"cache": {"pooling": "mean"}}}, "each word is a sample"),
        ({"analyses": {"selection": {"pooling": "mean"}}}, "read at their first piece"),
        ({"analyses": {"exits": {}}}, "exit"),
        ({"run": {"train": {"label_noise": 0.1}}}, "applies to"),
    ],
)
def test_what_cannot_apply_is_refused_at_load(lab, study, changes, problem):
    with pytest.raises(InputError, match=problem):
        lab.freeze(study("bert-tagger", **changes))
