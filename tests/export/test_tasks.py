"""Embeddings, tags and sound: from a study to a folder, and from there to predictions with and without lamina."""

import numpy as np
import polars as pl
import pytest
import soundfile
import torch
import transformers
from numpy.testing import assert_allclose

import lamina
from lamina.errors import InputError
from tests.models.test_folders import TEXTS, encoded, exported, sentence_model
from tests.tasks.test_similarity import TEST as PAIRS
from tests.tasks.test_similarity import spearman
from tests.tasks.test_tagging import byte_level
from tests.zoo import CLASSES, scramble

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def shipped(lab, model, data, **run):
    """The folder with two of three blocks, and the study's figures for that layer."""
    lab.run(path := lab.write({"datasets": {"d": data}, "models": {"m": {"hf": str(model)}}, "run": run}, base={}))
    return exported(lab, path, 2), dict(lab.table(path, "layers").filter(layer=2).select("metric", "value").rows())


@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("sentences", {}),
        pytest.param("sentences", {"cache": {"pooling": "first"}}, marks=pytest.mark.slow),
        pytest.param("sentences", {"train": {"epochs": 1, "lr": 0.01}}, marks=pytest.mark.slow),
        pytest.param("gpt2", {}, marks=pytest.mark.slow),
    ],
)
def test_embeddings_load_in_sentence_transformers_and_give_the_study_s_correlation(lab, zoo, name, run):
    prompts = {"prompts": {"query": "photo of "}, "default_prompt_name": "query"}
    sentence_model(zoo, lab.folder / "sentences", mode="max", later=True, truncate_dim=6, **prompts)
    PAIRS.write_csv(lab.folder / "test.csv")
    PAIRS.with_columns(pl.col("sentence1") + " .").write_csv(lab.folder / "train.csv")
    data = {"task": "text-similarity", "files": {split: f"{split}.csv" for split in ("train", "test")}}
    folder, figures = shipped(lab, lab.folder / name if name == "sentences" else zoo.folder(name), data, **run)
    first, second = (encoded(folder, PAIRS[column].to_list()) for column in ("sentence1", "sentence2"))
    assert spearman(first, second) == pytest.approx(figures["spearman"], abs=1e-3)
    model = lamina.load(folder)
    assert_allclose(model.embed(PAIRS["sentence1"]), first, atol=1e-5)
    assert model.embed([]).shape == (0, first.shape[1])
    cosines = torch.cosine_similarity(torch.tensor(first), torch.tensor(second))
    assert_allclose(model.predict(PAIRS.select("sentence1", "sentence2").rows(), batch_size=7), cosines, atol=1e-5)
    with pytest.raises(InputError, match="input 0 must be a pair of texts"):
        model.predict("a dog")


@torch.no_grad()
def test_a_tagger_keeps_its_tags_in_their_order_and_tags_sentences_of_any_length(lab, zoo):
    tags = ("O", "B-PET", "I-PET")
    sentences = [*(text.split() for text in TEXTS), " ".join(TEXTS).split()]
    truth = [["B-PET" if word in CLASSES else "O" for word in words] for words in sentences]
    pl.DataFrame({"tokens": sentences, "ner_tags": truth}).write_ndjson(lab.folder / "test.jsonl")
    data = {"task": "token-classification", "files": {"test": "test.jsonl"}}
    folder, figures = shipped(lab, zoo.folder("bert-tagger", tags), data)
    found = lamina.load(folder).predict(sentences, batch_size=4)
    assert np.mean(np.concatenate(found) == np.concatenate(truth)) == pytest.approx(figures["accuracy"])
    plain = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    assert tuple(plain.config.id2label.values()) == tags
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    logits = [plain(**tokenizer(text, return_tensors="pt")).logits[0, 1:-1] for text in TEXTS]
    assert found[:-1] == [[tags[place] for place in words.argmax(dim=1)] for words in logits]
    assert_allclose(lamina.load(folder).infer(sentences[:-1]).logits, torch.cat(logits), atol=1e-5)
    with pytest.raises(InputError, match="input 0 must be a sentence as a list of its words"):
        lamina.load(folder).predict(["a dog"])


@pytest.mark.slow
@torch.no_grad()
def test_a_byte_level_tagger_gives_plain_transformers_the_study_s_loss_in_a_padded_batch(lab):
    sentences, tags = [["cat", "sat", "cat"], ["the", "cat"]], [["N", "V", "N"], ["D", "N"]]
    byte_level().save_pretrained(base := lab.folder / "base")
    config = transformers.GPT2Config(vocab_size=300, n_embd=16, n_layer=3, n_head=2, id2label=dict(enumerate("DNV")))
    scramble(transformers.GPT2ForTokenClassification(config)).save_pretrained(base)
    pl.DataFrame({"tokens": sentences, "tags": tags}).write_ndjson(lab.folder / "test.jsonl")
    folder, figures = shipped(lab, base, {"task": "token-classification", "files": {"test": "test.jsonl"}})
    given = transformers.AutoTokenizer.from_pretrained(folder)(sentences, is_split_into_words=True, padding=True)
    logits = transformers.AutoModelForTokenClassification.from_pretrained(folder)(torch.tensor(given.input_ids)).logits
    words = [logits[row, given.word_ids(row).index(word)] for row in (0, 1) for word in range(len(tags[row]))]
    loss = torch.nn.functional.cross_entropy(torch.stack(words), torch.tensor([1, 2, 1, 0, 1]))
    assert float(loss) == pytest.approx(figures["loss"], abs=1e-4)


@pytest.mark.slow
@torch.no_grad()
def test_a_model_of_speech_gives_the_study_s_loss_on_clips_cut_as_its_data_set_did(lab, zoo):
    files, rate = [lab.folder / "clips" / label / "one.wav" for label in CLASSES], 16_000
    for number, file in enumerate(files, 1):
        file.parent.mkdir(parents=True)
        soundfile.write(file, np.random.default_rng(number).normal(0, 0.1, 1500 * number), rate)
    data = {"task": "audio-classification", "files": {"test": "clips"}, "max_seconds": 0.25}
    folder, figures = shipped(lab, zoo.folder("wav2vec2"), data)
    plain = transformers.AutoModelForAudioClassification.from_pretrained(folder)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    clips = [extractor(soundfile.read(file)[0][:4000], sampling_rate=rate, return_tensors="pt") for file in files]
    expected = torch.cat([plain(**clip).logits for clip in clips])
    assert torch.nn.functional.cross_entropy(expected, torch.arange(3)) == pytest.approx(figures["loss"], abs=1e-4)
    assert_allclose(lamina.load(folder).infer(files).logits, expected, atol=1e-4)
    assert list(plain.config.id2label.values()) == CLASSES
