"""`lamina shrink`, whose folder is loaded without lamina. All but one test run the steps in this process."""

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from scipy.stats import spearmanr

from lamina.cli.shrink import shrink
from lamina.errors import InputError
from lamina.launch.folder import launching
from tests.lab import bars
from tests.tasks.conftest import sentences
from tests.tasks.test_similarity import pairs
from tests.tasks.test_speech import saved, write_clips  # noqa: F401
from tests.zoo import CLASSES

TRAIN = sentences(90, seed=0)
TEST = sentences(60, seed=1).filter(~pl.col("text").is_in(TRAIN["text"].to_list()))


@pytest.fixture
def command(lab, monkeypatch):
    """Gives the table of each study that the command ran."""
    tables = []

    def run_plan(frozen, *_, **__):
        with launching(frozen):
            lab._run(frozen, report=True)
        folder = lab.results.step(frozen.plan.studies[0].report).path
        tables.append(pl.read_parquet((folder / "tables/shrinking.parquet").read_bytes()).sort("keep"))

    def run(model, data, **options):
        shrink(str(model), data, lab.folder / "out", results=lab.results.root, **options)
        return tables

    monkeypatch.setitem(shrink.__globals__, "run_plan", run_plan)
    monkeypatch.chdir(lab.folder)
    TRAIN.write_csv("train.csv")
    TEST.write_csv("test.csv")
    return run


@torch.no_grad()
def logits(folder):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return model(**tokenizer(TEST["text"].to_list(), padding=True, return_tensors="pt")).logits


def accuracy(folder):
    return (np.array(CLASSES)[logits(folder).argmax(dim=1)] == TEST["label"].to_numpy()).mean()


@pytest.mark.slow
def test_the_real_command_prints_what_the_saved_model_scores(lab, zoo, command):
    done = lab.cli("shrink", zoo.folder("bert"), "train.csv", "out", "--keep", 2, "--test", "test.csv", "--cores", 1)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "--choose greedy --repair distil" in done.stdout
    for start, folder in (("full model", zoo.folder("bert")), ("greedy", lab.folder / "out")):
        for text in (done.stdout, (lab.folder / "out/README.md").read_text()):
            (line,) = (line for line in text.splitlines() if line.lstrip("| ").startswith(start))
            assert f" {accuracy(folder):.3f} (" in line


@pytest.mark.slow
@pytest.mark.parametrize("data", ["bare.csv", "bare.txt"])
def test_data_needs_no_labels_beside_a_test_file(lab, zoo, command, data):
    TRAIN.select("text").write_csv(data, include_header=data.endswith("csv"))
    with pytest.raises(InputError, match="With labelled rows under --test, DATA needs no labels"):
        command(zoo.folder("bert"), data, keep=2)
    (table,) = command(zoo.folder("bert"), data, keep=2, test="test.csv", repair="linear")
    assert table["value"][0] == pytest.approx(accuracy("out"))
    (lab.folder / "out").rename("bare")
    command(zoo.folder("bert"), "train.csv", keep=2, test="test.csv", repair="linear")
    assert torch.equal(logits("bare"), logits("out"))


@pytest.mark.parametrize("run", [{}, {"train": None, "cache": {"splits": ["train"]}}])
def test_no_other_step_takes_unlabelled_rows(lab, run):
    with pytest.raises(InputError, match="needs labels"):
        lab.run(lab.write({"datasets": {"bars": {"unlabelled_train": True}}, "run": run}))


def test_within_decides_on_rows_that_are_neither_repaired_on_nor_reported(lab, zoo, command, tmp_path):
    """The model's labels are its own predictions, and its second block does nothing."""
    model, texts = zoo.original("gpt2-classifier"), sentences(300, seed=0)["text"].to_list()
    tokenizer = transformers.AutoTokenizer.from_pretrained(zoo.folder("gpt2-classifier"))
    with torch.no_grad():
        for name, weights in model.transformer.h.named_parameters():
            weights *= (0 if name.startswith("1.") else 8) if "c_proj" in name else 1
        predicted = [CLASSES[model(**tokenizer(text, return_tensors="pt")).logits.argmax()] for text in texts]
    pl.DataFrame({"text": texts, "label": predicted}).write_csv("own.csv")
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    tried, reported = command(tmp_path / "model", "own.csv", within=0.01, repair="none")
    assert (set(tried["split"]), tried["keep"].to_list()) == ({"validation"}, [1, 2, 3])
    assert reported.select("split", "blocks", "value").rows() == [("test", "1 3", 1), ("test", "1 2 3", 1)]
    assert transformers.AutoConfig.from_pretrained(lab.folder / "out").n_layer == 2


@torch.no_grad()
def test_a_language_model_has_the_loss_that_was_reported(lab, zoo, command):
    for name, rows in (("train.txt", TRAIN), ("test.txt", TEST[:4])):
        (lab.folder / name).write_text("\n".join(rows["text"]))
    (table,) = command(zoo.folder("llama"), "train.txt", keep=1, test="test.txt", repair="linear")
    model = transformers.AutoModelForCausalLM.from_pretrained("out")
    tokens = transformers.AutoTokenizer.from_pretrained("out")(" ".join(TEST["text"][:4]), return_tensors="pt")
    assert table["value"][0] == pytest.approx(float(model(tokens.input_ids, labels=tokens.input_ids).loss), rel=1e-4)
    figures = {path.stem for path in lab.results.store.glob("report/*/figures/*.png")}
    assert figures == {"shrinking-loss-depth", "shrinking-loss-speed"}


@pytest.mark.slow
def test_an_embedding_model_has_the_correlation_that_was_reported(lab, zoo, command):
    from sentence_transformers import SentenceTransformer

    pairs(64, seed=5).write_csv("train.csv")
    (test := pairs(40, seed=0)).write_csv("test.csv")
    (table,) = command(zoo.folder("bert-masked"), "train.csv", keep=2, test="test.csv", task="text-similarity")
    model = SentenceTransformer("out")
    cosines = model.similarity_pairwise(*(model.encode(test[name].to_list()) for name in ("sentence1", "sentence2")))
    assert table["value"][0] == pytest.approx(spearmanr(cosines, test["score"]).statistic, abs=1e-4)


@pytest.mark.slow
def test_a_tagger_has_the_accuracy_that_was_reported(lab, zoo, command):
    def tags(text):
        return [CLASSES[len(word) % 3] for word in text.split()]

    for name, rows in (("train.conll", TRAIN), ("test.conll", TEST)):
        lines = ("".join(map("{} {}\n".format, text.split(), tags(text))) for text in rows["text"])
        (lab.folder / name).write_text("\n".join(lines))
    (table,) = command(zoo.folder("bert-tagger"), "train.conll", keep=2, test="test.conll")
    model = transformers.AutoModelForTokenClassification.from_pretrained("out")
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    found = [model(**tokenizer(text, return_tensors="pt")).logits[0, 1:-1].argmax(dim=1) for text in TEST["text"]]
    right = np.array(CLASSES)[torch.cat(found)] == np.concatenate([tags(text) for text in TEST["text"]])
    assert table["value"][0] == pytest.approx(right.mean())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::lamina.errors.Notice", "ignore:Support for mismatched key_padding")
def test_a_speech_model_has_the_accuracy_that_was_reported(lab, saved, command):  # noqa: F811
    write_clips(lab.folder / "train", 8, seed=0)
    waves = write_clips(lab.folder / "test", 8, seed=1)
    (table,) = command(saved("Wav2Vec2ForSequenceClassification")[0], "train", keep=1, test="test")
    model = transformers.AutoModelForAudioClassification.from_pretrained("out")
    extractor = transformers.AutoFeatureExtractor.from_pretrained("out")
    found = [int(model(**extractor(wave, sampling_rate=16_000, return_tensors="pt")).logits.argmax()) for wave in waves]
    assert table["value"][0] == np.mean(np.array(found) == np.arange(8) // 4)


@torch.no_grad()
def test_a_model_without_a_head_is_scored_by_its_likeness_to_the_full_one_and_saved_without_a_head(zoo, command):
    (table,) = command(zoo.folder("vit-body"), "train.parquet", keep=2, test="test.parquet", repair="linear")
    assert transformers.AutoConfig.from_pretrained("out").architectures == ["ViTModel"]
    pixels = torch.from_numpy(bars(45, seed=1)[0])[:, None].expand(-1, 3, -1, -1) / 127.5 - 1
    models = [transformers.AutoModel.from_pretrained(folder) for folder in ("out", zoo.folder("vit-body"))]
    cosines = torch.cosine_similarity(*(model(pixels).last_hidden_state[:, 0] for model in models))
    assert table.select("metric", "value").row(0) == ("agreement", pytest.approx(float(cosines.mean()), abs=1e-4))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "give either --keep N"),
        ({"keep": 1, "within": 0.1}, "give either --keep N"),
        ({"within": float("nan")}, "--within nan: give how much"),
        ({"keep": 3}, "the model has 3 blocks; give --keep 1 to 2"),
        ({"keep": 2, "test": "train.csv"}, "cannot shrink: the train rows.* may include the test rows"),
        ({"keep": 2, "overrides": ["analyses.shrinking.keep=[1,2]"]}, "makes one model"),
    ],
)
def test_bad_options_are_refused_before_any_job(lab, zoo, command, options, problem):
    with pytest.raises(InputError, match=problem):
        command(zoo.folder("bert"), "train.csv", **options)
    assert not lab.results.store.exists()


def test_a_model_whose_kv_cache_is_wrong_is_refused_before_any_job(lab, zoo, command, monkeypatch):
    def forgetful(self, keys, values, *rest, update=transformers.DynamicCache.update, **named):
        return update(self, keys, values * (keys.shape[2] > 1), *rest, **named)

    monkeypatch.setattr(transformers.DynamicCache, "update", forgetful)
    with pytest.raises(InputError, match="generates otherwise with its KV cache than without"):
        command(zoo.folder("llama"), "train.csv", keep=2, task="language-modelling")
    assert not lab.results.store.exists()


def test_the_results_may_not_go_into_the_model_s_folder(tmp_path):
    with pytest.raises(InputError, match="would hold the results too"):
        shrink("model", "data.csv", tmp_path / "out", keep=1, results=tmp_path / "out/results")
    assert not list(tmp_path.iterdir())


def test_a_text_of_one_line_is_refused_with_the_cause(lab, zoo, command):
    (lab.folder / "line.txt").write_text(" ".join(TRAIN["text"]))
    with pytest.raises(InputError, match="line 1 is the whole text, and splits are cut by lines"):
        command(zoo.folder("llama"), "line.txt", keep=2)
