import numpy as np
import polars as pl
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy, kl_div

from lamina.analyses.lens import run as lens_step
from lamina.analyses.lens.fit import divergence
from lamina.analyses.lens.least_squares import Moments
from lamina.analyses.lens.report import charts
from lamina.errors import InputError
from lamina.report.tables import load_tables
from tests.report.kit import lay_out
from tests.tasks.conftest import sentences
from tests.zoo import CLASSES

LENS = {"lens": {"steps": 12, "batch_size": 64}}


@pytest.fixture
def fitted(monkeypatch):
    """What each `lens` step fitted on, and its translators."""
    found, fit = [], lens_step.fit

    def watched(head, examples, *rest):
        found.append((examples, fit(head, examples, *rest)))
        return found[-1][1]

    monkeypatch.setattr(lens_step, "fit", watched)
    return found


def test_least_squares_recovers_an_affine_map():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(400, 6) + 3, torch.randn(6, 6), torch.randn(6)
    moments = Moments(x[:100], rescale=False)
    for part in x.split(100):
        moments.add(part, part @ weight + bias)
    identity, nearly_plain, *_ = moments.solved().translators()
    new = torch.randn(9, 6)
    torch.testing.assert_close(identity(new), new)
    torch.testing.assert_close(nearly_plain(new), new @ weight + bias, atol=1e-2, rtol=0)


def test_a_class_that_is_ruled_out_adds_no_divergence_and_a_broken_lens_is_not_perfect():
    last = torch.tensor([[0.5, 0.5, 0.0]] * 2).log()
    found = divergence(last, torch.tensor([[0.25, 0.75, 0.0], [torch.nan] * 3]).log())
    assert found[0] == pytest.approx(0.5 * np.log(2) + 0.5 * np.log(2 / 3))
    assert found[1].isnan()


@torch.no_grad()
def test_a_language_models_figures_are_those_of_its_translators_in_plain_transformers(lab, zoo, study, curves, fitted):
    (lab.folder / "train.txt").write_text("\n".join(sentences(300, seed=1)["text"]))
    found = curves(study("prose", "gpt2", run={"cache": {"skip_first": 2}}, analyses=LENS))
    model, tokenizer = zoo.original("gpt2"), transformers.AutoTokenizer.from_pretrained(zoo.folder("gpt2"))
    windows = torch.tensor(tokenizer((lab.folder / "test.txt").read_text())["input_ids"]).split(16)
    outputs = [model(window[None, :-1], output_hidden_states=True) for window in windows if len(window) > 3]
    labels, last = torch.cat([window[3:] for window in windows]), torch.cat([one.logits[0, 2:] for one in outputs])
    ((_, translators),) = fitted
    for layer, translator in enumerate(translators, start=1):
        hidden = torch.cat([one.hidden_states[layer][0, 2:] for one in outputs])
        plain, logits = (model.lm_head(model.transformer.ln_f(one)) for one in (hidden, translator(hidden)))
        before, kl = (kl_div(one.log_softmax(1), last.softmax(1), reduction="batchmean") for one in (plain, logits))
        expected = [cross_entropy(logits, labels), kl, (logits.argmax(1) == labels).float().mean()]
        own = [found[f"lens_{name}"][layer - 1] for name in ("loss", "kl", "accuracy")]
        assert own == pytest.approx([float(value) for value in expected], rel=1e-3)
        assert kl < 0.8 * before
    assert (found["lens_loss"][-1], found["lens_kl"][-1]) == (pytest.approx(found["loss"][-1]), 0)


def test_the_steps_improve_on_least_squares(lab, study, curves):
    (lab.folder / "train.txt").write_text("\n".join(sentences(300, seed=1)["text"]))
    start, end = (curves(study("prose", "llama", analyses={"lens": {"steps": n}}))["lens_kl"] for n in (0, 40))
    assert sum(end) < sum(start)


@pytest.mark.parametrize(
    ("data", "model"), [("texts", "bert"), ("texts", "llama-classifier"), ("images", "vit"), ("images", "dinov2")]
)
def test_a_classifiers_lens_nears_its_last_layer_and_ends_in_it(lab, zoo, study, curves, data, model):
    sentences(200, seed=1).write_csv(lab.folder / "train.csv")
    folder = zoo.folder(model, tuple(CLASSES) if data == "texts" else ("0", "1", "2"))
    found = curves(study(data, {"hf": str(folder)}, analyses=LENS))
    assert [found[f"lens_{name}"][-1] for name in ("loss", "accuracy")] == pytest.approx(
        [found[name][-1] for name in ("loss", "accuracy")], rel=1e-4
    )
    assert min(found["lens_kl"][:-1]) > found["lens_kl"][-1] == 0


def test_words_whose_tag_the_head_lacks_count_as_in_the_plain_readout(lab, zoo, curves):
    random = np.random.default_rng(0)
    for split, tags in (("train", CLASSES), ("test", [*CLASSES, "fish"])):
        rows = [{"text": text.split()} for text in sentences(40, seed=len(split))["text"]]
        rows = [row | {"label": random.choice(tags, len(row["text"])).tolist()} for row in rows]
        pl.DataFrame(rows).write_ndjson(lab.folder / f"{split}.jsonl")
    data = {"task": "token-classification", "files": {split: f"{split}.jsonl" for split in ("train", "test")}}
    base = {"datasets": {"tags": data}, "models": {"tagger": {"hf": str(zoo.folder("bert-tagger"))}}}
    found = curves(lab.write({"analyses": LENS}, base=base))
    for name in ("loss", "accuracy"):
        assert found[f"lens_{name}"][-1] == pytest.approx(found[name][-1], rel=1e-4)


def test_no_scored_row_is_fitted_on(lab, study, fitted):
    test, train = pl.read_csv(lab.folder / "test.csv"), pl.read_csv(lab.folder / "train.csv")
    pl.concat([test[:10], train]).write_csv(lab.folder / "train.csv")
    lab.run(study("texts", "bert", analyses={"lens": {"steps": 0}}))
    ((examples, _),) = fitted
    assert set(examples.split.cells("text", examples.rows)) == set(train["text"]) - set(test["text"])


def test_claims_the_ablation_and_the_figure_read_it(lab):
    compare = {"train.objective": ["aligned", "standard"], "figure.metric": ["accuracy", "lens_accuracy"]}
    claim = {"claim": "It beats a lens", "figure": {"metric": "accuracy", "layer": 1}, "compare": compare}
    grid = {"train.objective": ["standard", "aligned"], "seed": [0, 1]}
    study = lab.write({"grid": grid, "analyses": LENS, "claims": [claim | {"expect": "higher"}]})
    lab.run(study)
    layers = lab.table(study, "layers").join(lab.table(study, "runs"), on="run").filter(layer=1)

    def mean(objective, metric):
        return layers.filter(pl.col("train.objective") == objective, pl.col("metric") == metric)["value"].mean()

    (verdict,) = lab.table(study, "claims").to_dicts()
    assert verdict["effect"] == pytest.approx(mean("aligned", "accuracy") - mean("standard", "lens_accuracy"))
    assert verdict["low"] < verdict["effect"] < verdict["high"]
    (row,) = lab.table(study, "ablation").filter(metric="lens_accuracy", layer="first").to_dicts()
    assert row["delta"] == pytest.approx(mean("aligned", "lens_accuracy") - mean("standard", "lens_accuracy"))
    assert row["low"] < row["delta"] < row["high"]
    tables = load_tables(lab.folders(study, "tables")[0])
    layout = lay_out(tables["runs"], [{"name": name, "sets": [name]} for name in grid])
    (axes,) = next(charts(tables, layout)).figure.axes
    expected = [
        mean(objective, metric) for objective in ("standard", "aligned") for metric in ("accuracy", "lens_accuracy")
    ]
    assert [line.get_ydata()[0] for line in axes.lines] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("data", "model", "run", "words"),
    [
        ("images", "resnet", {}, "widths of 'model' differ"),
        ("images", "vit-body", {}, "no trained head"),
        ("scores", "bert", {}, "'data' is regression"),
        ("boxes", "detr", {}, "'data' is detection"),
        ("texts", "bert", {"cache": {"splits": "train"}}, "only train rows are reported"),
    ],
)
def test_what_cannot_apply_is_refused_at_load(lab, study, data, model, run, words):
    with pytest.raises(InputError, match=f"analyses.lens: does not apply: .*{words}"):
        lab.freeze(study(data, model, run=run, analyses=LENS))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"test": "test.parquet"}, "has only test rows"),
        ({"train": "test.parquet"}, "has only train rows"),
    ],
)
def test_data_without_held_out_rows_is_refused_at_load(lab, study, zoo, files, words):
    base = {"datasets": {"bars": {"files": files}}, "models": {"vit": {"hf": str(zoo.folder("vit"))}}}
    with pytest.raises(InputError, match=words):
        lab.freeze(lab.write({"analyses": LENS}, base=base))
