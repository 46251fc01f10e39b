"""Each task through the real pipeline, against the library's own forward pass and plain formulas."""

import contextlib
import io
import json

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image
from scipy import stats
from sklearn import metrics
from torch.nn.functional import cross_entropy

import lamina
from lamina.activations.parquet import FeatureCache
from lamina.errors import InputError
from lamina.models.layered import State
from lamina.registry import TASKS
from lamina.store.manifest import read_manifest
from lamina.tasks import language
from lamina.tasks.boxes import average_precision
from lamina.tasks.metrics import f1, matthews
from lamina.tasks.task import Batch
from tests.lab import TINY_VIT
from tests.zoo import CLASSES, WORDS, tokenizer

NO_HOLDOUT = {"data": {"split": {"validation": 0}}}


def close(expected):
    return pytest.approx(np.asarray(expected, float).tolist(), abs=2e-4, rel=1e-4)


@torch.no_grad()
def test_text_classification_is_bert_s_own_head_on_each_hidden_state(lab, zoo, study, curves):
    found = curves(study("texts", "bert", datasets={"data": {"metrics": ["f1"]}}))
    table, bert = pl.read_csv(lab.folder / "test.csv"), zoo.original("bert")
    labels = torch.tensor([CLASSES.index(label) for label in table["label"]])
    inputs = tokenizer(causal=False)(table["text"].to_list(), padding=True, return_tensors="pt")
    hidden = bert(**inputs, output_hidden_states=True).hidden_states[1:]
    logits = [bert.classifier(bert.bert.pooler(state)) for state in hidden]
    assert found["loss"] == close([cross_entropy(one, labels) for one in logits])
    assert found["accuracy"] == close([(one.argmax(1) == labels).float().mean() for one in logits])
    assert found["f1"] == close([metrics.f1_score(labels, one.argmax(1), average="macro") for one in logits])
    assert "matthews" not in found


@pytest.mark.parametrize("classes", [2, 4])
def test_f1_and_matthews_are_scikit_learn_s(classes):
    labels, noise = np.random.default_rng(0).integers(0, classes, (2, 200))
    predictions = np.where(np.arange(200) % 3, labels, noise)
    average = "binary" if classes == 2 else "macro"
    assert f1(predictions, labels, classes) == pytest.approx(metrics.f1_score(labels, predictions, average=average))
    assert matthews(predictions, labels, classes) == pytest.approx(metrics.matthews_corrcoef(labels, predictions))
    assert matthews(labels * 0, labels, classes) == 0
    assert np.isnan(matthews(predictions, labels * 0, classes))


@torch.no_grad()
def test_regression_gives_both_correlations(lab, zoo, study, curves):
    found = curves(study("scores", {"hf": str(zoo.folder("bert", ("score",)))}))
    table = pl.read_csv(lab.folder / "test-scores.csv")
    inputs = tokenizer(causal=False)(table["text"].to_list(), padding=True, return_tensors="pt")
    estimates, labels = zoo.original("bert", ("score",))(**inputs).logits[:, 0].numpy(), table["label"].to_numpy()
    expected = stats.pearsonr(estimates, labels)[0], stats.spearmanr(estimates, labels)[0]
    assert [found["pearson"][-1], found["spearman"][-1]] == pytest.approx(expected, abs=2e-3)
    assert found["loss"][-1] == pytest.approx(np.mean((estimates - labels) ** 2), rel=1e-4)


@pytest.mark.parametrize("norm", [True, False])
@torch.no_grad()
def test_language_modelling_predicts_each_window_s_later_tokens(lab, zoo, study, curves, monkeypatch, norm):
    monkeypatch.setattr(language, "CHUNK_TOKENS", 7)
    found = curves(study("prose", "gpt2", run={"cache": {"norm": norm}}))
    gpt2, tokens = zoo.original("gpt2"), tokenizer(causal=True)((lab.folder / "test.txt").read_text()).input_ids
    windows = torch.tensor(tokens).split(16)
    assert 1 < len(windows[-1]) < 16
    losses = []
    for window in windows:
        *inner, last = gpt2(window[None], output_hidden_states=True).hidden_states[1:]
        hidden = [*(gpt2.transformer.ln_f(state) if norm else state for state in inner), last]
        losses.append(
            torch.stack([cross_entropy(gpt2.lm_head(h[0, :-1]), window[1:], reduction="none") for h in hidden])
        )
    assert found["loss"] == close(torch.cat(losses, dim=1).mean(dim=1))


def test_the_chunked_loss_has_the_plain_gradient_and_keeps_no_logits(zoo, monkeypatch):
    monkeypatch.setattr(language, "CHUNK_TOKENS", 7)
    model = zoo.network("llama", "language-modelling").model
    hidden, labels = torch.randn(2, 9, 16, requires_grad=True), torch.randint(model.network.config.vocab_size, (2, 9))
    labels[1, 5:] = language.IGNORED
    kept, made = [], []
    hook = model.network.lm_head.register_forward_hook(lambda _, __, logits: made.append(len(logits)))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.shape) or x, lambda x: x):
        ours = TASKS.load("language-modelling").loss(model, State(hidden), Batch({}, labels, np.arange(2)))
    hook.remove()
    plain = cross_entropy(model.readout(State(hidden)).flatten(0, 1), labels.flatten())
    wrt = hidden, model.network.lm_head.weight
    torch.testing.assert_close(torch.autograd.grad(ours, wrt), torch.autograd.grad(plain, wrt))
    assert made == [7, 7]
    assert not any(model.network.config.vocab_size in shape for shape in kept)


def test_average_precision_is_pycocotools_on_the_boxes_in_pixels():
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    random = np.random.default_rng(0)
    truth = random.uniform(0.2, 0.6, (8, 5, 4))
    boxes, confidence = truth + random.normal(0, 0.03, truth.shape), random.random((8, 5))
    classes, crowds = random.integers(0, 3, (8, 5)), random.random((8, 5)) < 0.2
    predicted = np.where(random.random((8, 5)) < 0.8, classes, 3)
    classes[:, 4] = -1

    def annotation(at, classes, boxes):
        x, y, w, h = boxes[at] * ([300 + 50 * at[0], 200] * 2)
        return {"image_id": at[0], "category_id": classes[at], "bbox": [x - w / 2, y - h / 2, w, h], "area": w * h}

    objects = [annotation(at, classes, truth) | {"iscrowd": int(crowds[at])} for at in np.ndindex(8, 4)]
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": n} for n in range(8)],
            "categories": [{"id": n} for n in range(4)],
            "annotations": [one | {"id": n + 1} for n, one in enumerate(objects)],
        }
        coco.createIndex()
        found = coco.loadRes([annotation(at, predicted, boxes) | {"score": confidence[at]} for at in np.ndindex(8, 5)])
        evaluation = COCOeval(coco, found, "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    labels = np.concatenate([classes[..., None], crowds[..., None], truth], axis=2)
    assert 0.1 < evaluation.stats[0] < evaluation.stats[1] < 1
    assert average_precision(predicted, confidence, boxes, labels) == pytest.approx(evaluation.stats[:2])


@torch.no_grad()
def test_detection_s_loss_is_detr_s_own_with_the_classes_matched_by_name(lab, zoo, study, curves):
    import transformers

    found, detr = curves(study("boxes", "detr")), zoo.original("detr")
    processor, losses = transformers.AutoImageProcessor.from_pretrained(zoo.folder("detr")), []
    for number, box in enumerate(json.loads((lab.folder / "boxes.json").read_text())["annotations"]):
        target = {"image_id": number, "annotations": [box | {"category_id": number % 3}]}
        losses.append(
            detr(**processor(Image.open(lab.folder / f"scenes/{number}.png"), target, return_tensors="pt")).loss
        )
    assert found["loss"][-1] == pytest.approx(np.mean(losses), rel=1e-4)
    assert len(found["ap"]) == len(found["ap50"]) == len(found["cka_to_last"]) == 2


def clip_output(lab, zoo, texts):
    import transformers

    images = [Image.open(lab.folder / f"scenes/{number}.png") for number in range(6)]
    pixels = transformers.AutoImageProcessor.from_pretrained(zoo.folder("clip"))(images, return_tensors="pt")
    inputs = tokenizer(causal=False)(texts, padding=True, return_tensors="pt")
    return zoo.original("clip")(inputs.input_ids, pixels.pixel_values, inputs.attention_mask)


@pytest.mark.parametrize(("tower", "depth"), [("image", 2), ("text", 3)])
@torch.no_grad()
def test_each_of_clip_s_towers_is_matched_against_the_other(lab, zoo, study, curves, tower, depth):
    path = study("captions", {"hf": "clip", "args": {"tower": tower}})
    found = curves(path)
    output = clip_output(lab, zoo, [f"{'very ' * n}good {CLASSES[n % 3]}" for n in range(6)])
    logits = output[f"logits_per_{tower}"]
    assert len(found["retrieval"]) == depth
    assert [found["loss"][-1]] == close([cross_entropy(logits, torch.arange(6))])
    assert [found["retrieval"][-1]] == close([(logits.argmax(1) == torch.arange(6)).float().mean()])
    across = lab.table(path, "similarity").filter(measure="cosine_across_towers").sort("layer_a", "layer_b")
    centred = [vectors - vectors.mean(0) for vectors in (output.image_embeds, output.text_embeds)]
    assert across.row(-1, named=True)["layer_b"] == 3
    assert [across["value"][-1]] == close([torch.cosine_similarity(*centred).mean()])


@torch.no_grad()
def test_clip_classifies_by_a_prompt_for_each_class(lab, zoo, study, curves):
    for number in range(6):
        (folder := lab.folder / "classes" / CLASSES[number % 3]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes((lab.folder / f"scenes/{number}.png").read_bytes())
    files = {"files": {"train": "classes", "test": "classes"}}
    found = curves(study("images", {"hf": "clip", "preprocess": {"prompt": "a good {}"}}, datasets={"data": files}))
    logits = clip_output(lab, zoo, [f"a good {name}" for name in CLASSES]).logits_per_image
    assert [found["loss"][-1]] == close([cross_entropy(logits, torch.arange(6) % 3)])


@pytest.mark.parametrize(
    ("data", "model"),
    [
        ("images", {"family": "mlp", "args": {"depth": 2, "width": 16}}),
        ("texts", "distilbert"),
        ("texts", "llama"),
        ("scores", "roberta"),
        ("prose", "gpt2"),
        ("boxes", "detr"),
        ("captions", "clip"),
    ],
    ids=str,
)
def test_standard_and_aligned_training_lower_the_loss_that_they_are_about(lab, study, data, model):
    run = {"train": {"steps": 12, "batch_size": 16, "lr": 0.01}, "cache": {"splits": "train"}}
    grid = {
        "method": {
            "before": {"train.lr": 1e-9, "train.steps": 1},
            "standard": {},
            "aligned": {"train.objective": "aligned"},
        }
    }
    path = study(data, model, run=run | NO_HOLDOUT, grid=grid)
    lab.run(path)
    losses = lab.table(path, "layers").filter(metric="loss").join(lab.table(path, "runs"), on="run").sort("layer")
    before, standard, aligned = (losses.filter(method=method)["value"].to_numpy() for method in grid["method"])
    assert standard[-1] < before[-1]
    assert (aligned < before).all()


def test_a_resnet_has_an_accuracy_at_its_last_layer_alone_and_probes_at_all(lab, study, curves):
    model = {"timm": "resnet18", "pretrained": False, "args": {"width": 0.0625, "layers": [1, 1, 1, 1]}}
    path = study("images", model, run={"train": {"steps": 2}}, analyses={"similarity": {}})
    found = curves(path, report=True)
    assert {name: len(values) for name, values in found.items()} == {
        "accuracy": 1,
        "loss": 1,
        "cka_to_last": 4,
        "cka_debiased_to_last": 4,
        "probe": 4,
    }
    assert lab.table(path, "layers").filter(metric="accuracy")["layer"].to_list() == [4]
    assert set(lab.table(path, "similarity")["measure"]) == {"cka", "cka_debiased"}
    assert "validation_by_layer/loss/04" in lab.table(path, "training")["metric"]
    assert "cropped at the centre to 8 × 8" in (lab.results.study("study") / "report.html").read_text()


def test_a_model_with_a_random_head_gets_a_probe_that_never_saw_the_rows_it_is_scored_on(lab, study, curves):
    wide = TINY_VIT | {"args": TINY_VIT["args"] | {"embed_dim": 128, "depth": 1, "global_pool": "avg"}}
    found = curves(study("images", wide))
    assert set(found) == {"cosine_to_last", "cka_to_last", "cka_debiased_to_last", "probe"}
    assert found["probe"][0] > 0.5
    # With more columns than rows, a probe could learn any labels by heart.
    table = pl.read_parquet(lab.folder / "test.parquet")
    table.with_columns(pl.col("label").shuffle(seed=0)).write_parquet(lab.folder / "test.parquet")
    assert curves(study("images", wide))["probe"][0] < 0.55
    alone = study(
        "images", wide, datasets={"data": {"files": {"train": "test.parquet"}}}, run={"cache": {"splits": "train"}}
    )
    assert curves(alone)["probe"][0] < 0.55


@pytest.mark.parametrize(
    ("data", "model", "unit"),
    [
        ("images", {"hf": "resnet", "pretrained": False}, "share"),
        ("texts", "bert", "share"),
        ("prose", "llama", "nats"),
    ],
    ids=str,
)
def test_a_network_stitched_to_itself_has_no_penalty(lab, study, data, model, unit):
    stitching = {"name": "seeds", "vary": "seed", "top": {"seed": 0}}
    run = {"train": {"steps": 8, "lr": 0.01}} | NO_HOLDOUT
    path = study(data, model, run=run, grid={"seed": [0, 1]}, analyses={"stitching": stitching})
    test, train = (pl.read_csv(lab.folder / f"{split}.csv") for split in ("test", "train"))
    test.join(train, on="text", how="anti", maintain_order="left").write_csv(lab.folder / "test.csv")
    lab.run(path)
    table, layers = lab.table(path, "stitching"), lab.table(path, "layers")
    top = layers.filter(run=table["top"][0], layer=3, metric="loss" if unit == "nats" else "accuracy")["value"][0]
    assert set(table["unit"]) == {unit}
    assert table["top_error"].to_list() == close([top if unit == "nats" else 1 - top] * 9)
    assert table.filter(control="self")["penalty"].to_list() == close([0] * 3)
    assert table.filter(control="random")["penalty"].abs().max() > 0


def test_selection_scores_the_training_rows_with_the_run_s_pooling(lab, study):
    path = study("texts", "bert-masked", run={"cache": {"pooling": "mean"}}, analyses={"selection": {}})
    lab.run(path)
    found = lab.table(path, "layers").filter(metric="variability").sort("layer")
    cache = FeatureCache(lab.results.step(lab.steps(path, "analyse")[0].inputs["selection"]).path)
    assert (set(found["split"]), cache.samples) == ({"train"}, 45)
    assert found["value"].to_list() == close(lamina.variability(cache.path, cache.column("label")))
    assert {step.settings["cache"]["pooling"] for step in lab.steps(path, "cache")} == {"mean"}


@pytest.mark.parametrize(("cut", "folded"), [({"test": 0.5}, False), ({}, True)])
def test_a_probe_is_never_scored_on_a_group_that_it_was_fitted_on(lab, zoo, cut, folded):
    """Each patient's rows are alike and share a label that the words do not tell, so only a leak gets them right."""
    random = np.random.default_rng(0)
    patients = [(" ".join(random.choice(WORDS[5:], 12)), number % 2, number) for number in range(16)]
    rows = "".join(f"{text},{label},p{number}\n" for text, label, number in patients * 10)
    (lab.folder / "rows.csv").write_text(f"text,label,patient\n{rows}")
    torch.save(zoo.original("bert-masked").state_dict(), lab.folder / "mine.pth")
    data = {"task": "text-classification", "files": {"train": "rows.csv"}, "split": cut | {"group": "patient"}}
    model = {"hf": str(zoo.folder("bert-masked")), "weights": "mine.pth"}
    study = lab.write(base={"datasets": {"d": data}, "models": {"m": model}, "run": {"cache": {"pooling": "mean"}}})
    lab.run(study)
    assert lab.table(study, "layers").filter(metric="probe")["value"].max() < 0.9
    assert any("cross-validated" in notice for notice in analysis_notices(lab, study)) == folded


def analysis_notices(lab, study):
    return read_manifest(lab.results.step(lab.steps(study, "analyse")[0].key)).notices


def test_f1_is_of_the_positive_class_and_a_class_chosen_by_spelling_is_told(lab, zoo, curves):
    labels = ["same", "other", "other"] * 10
    (lab.folder / "rows.csv").write_text("text,label\n" + "".join(f"a good dog,{label}\n" for label in labels))

    def write(**keys):
        data = {"task": "text-classification", "files": {"test": "rows.csv"}} | keys
        return lab.write(
            base={"datasets": {"d": data}, "models": {"m": {"hf": str(zoo.folder("bert", ("same", "other")))}}}
        )

    found = curves(write())
    predicted = ["other" if found["accuracy"][-1] > 0.5 else "same"] * len(labels)
    assert found["f1"][-1] == pytest.approx(metrics.f1_score(labels, predicted, pos_label="same"))
    assert any("F1 is of the class 'same'" in notice for notice in analysis_notices(lab, write()))
    chosen = write(positive="other")
    assert {step.kind for step in lab.run(chosen)} == {"analyse", "tables"}
    assert curves(chosen)["f1"][-1] == pytest.approx(metrics.f1_score(labels, predicted, pos_label="other"))
    assert not any("F1" in notice for notice in analysis_notices(lab, chosen))
    with pytest.raises(InputError, match="no such class; did you mean 'other'"):
        lab.run(write(positive="othr"))
