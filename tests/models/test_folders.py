"""Adapters, sentence-transformers models and unusual heads, from the study file on, against their own libraries."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.testing import assert_close

import lamina
from lamina.errors import InputError
from lamina.export.run import export_run
from lamina.models.build import build_network
from lamina.models.network import Origin, Shape
from lamina.study.load import load_study
from lamina.study.plan.runs import plan_runs
from lamina.study.schema.model import Model
from lamina.study.sources import Sources
from tests.lab import TINY_VIT
from tests.zoo import CLASSES, WORDS, scramble, tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TEXT = "text-classification"
TEXTS = [" ".join(np.random.default_rng(row).choice(WORDS[:-1], 3 + row % 7)) for row in range(24)]
LABELS = np.arange(24) % 3
TRAIN = {"train": {"epochs": 1, "batch_size": 8, "lr": 1e-9}}


def study(lab, model, classes=CLASSES, task=TEXT, run=None, texts=TEXTS):
    labels = [classes[row % len(classes)] for row in range(len(texts))]
    pl.DataFrame({"text": texts, "label": labels}).write_csv(lab.folder / "test.csv")
    pl.DataFrame({"text": [f"{text} ." for text in texts], "label": labels}).write_csv(lab.folder / "train.csv")
    files = {"test": "test.csv"} | ({"train": "train.csv"} if run and "train" in run else {})
    return lab.write({"datasets": {"d": {"task": task, "files": files}}, "models": {"m": model}, "run": run}, base={})


def planned(lab, path):
    sources = Sources(lab.results, provisional=False)
    return plan_runs(load_study(path), sources)[0], sources


def built(lab, model, task=TEXT, classes=CLASSES):
    """As a job would, without the cost of running one."""
    run, sources = planned(lab, study(lab, model, classes, task))
    given = run.subject.spec
    origin = Origin(lambda name: lab.folder / sources.locations[name][0][0], given.commit, **given.reading)
    return build_network(given.model, Shape(classes, 3, [8, 8], task), 0, origin)


@torch.no_grad()
def logits(model, causal=False):
    words = tokenizer(causal)
    return torch.cat([model(input_ids=torch.tensor([words(text)["input_ids"]])).logits for text in TEXTS])


@torch.no_grad()
def ours(network):
    return network.model(network.tokenizer(TEXTS))


def last_loss(lab, path):
    lab.run(path)
    return lab.table(path, "layers").filter(metric="loss").sort("layer")["value"][-1]


def exported(lab, path, depth=3):
    export_run(lab.freeze(path), planned(lab, path)[0], lab.folder / "export", depth)
    return lab.folder / "export"


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@torch.no_grad()
def tune(base, folder, named, kind="LoraConfig", safe=True, **options):
    """An adapter whose every weight has moved. `named` is what it calls its base."""
    import peft

    model = peft.get_peft_model(base, getattr(peft, kind)(**options))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder, safe_serialization=safe, save_embedding_layers=base.config.vocab_size > 21)
    edit(folder / "adapter_config.json", base_model_name_or_path=str(named))
    return model.eval()


@pytest.fixture
def base(lab, zoo):
    return shutil.copytree(zoo.folder("bert"), lab.folder / "base")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LoraConfig", {"lora_alpha": 32, "task_type": "SEQ_CLS"}),
        ("LoraConfig", {"use_dora": True, "target_modules": ["dense"], "safe": False}),
        ("LoraConfig", {"use_rslora": True, "bias": "all", "rank_pattern": {"value": 2}}),
        ("LoraConfig", {"target_modules": ["word_embeddings", "key"], "init_lora_weights": "gaussian"}),
        ("IA3Config", {"task_type": "SEQ_CLS"}),
        ("LoHaConfig", {"target_modules": ["query"]}),
        ("VeraConfig", {"r": 4}),
    ],
)
def test_an_adapter_gives_the_tuned_model(lab, zoo, base, kind, options):
    tuned = tune(zoo.original("bert"), lab.folder / "runs/tuned", "base", kind, **options)
    assert not torch.allclose(logits(tuned), logits(zoo.original("bert")), atol=1e-3)
    network = built(lab, {"hf": "./runs/tuned"})
    assert_close(ours(network), logits(tuned), atol=1e-4, rtol=1e-4)
    assert all(parameter.requires_grad for parameter in network.model.parameters())


def test_an_adapter_beside_its_base_is_merged_unless_that_is_declined(lab, zoo, base):
    tuned = tune(zoo.original("bert"), base, "somewhere/else")
    assert_close(ours(built(lab, {"hf": "./base"})), logits(tuned))
    assert_close(ours(built(lab, {"hf": "./base", "adapter": False})), logits(zoo.original("bert")))


def test_an_adapter_in_a_subfolder_of_a_whole_model_must_be_asked_for(lab, zoo, base):
    tuned = tune(zoo.original("bert"), base / "lora", base)
    with pytest.raises(InputError, match="`adapter: lora`"):
        built(lab, {"hf": "./base"})
    assert_close(ours(built(lab, {"hf": "./base", "adapter": "lora"})), logits(tuned))


def test_the_base_s_content_is_in_the_id_and_a_lost_base_is_refused(lab, zoo, base):
    tune(zoo.original("bert"), lab.folder / "out/lora", base)
    path = study(lab, {"hf": "./out"})
    before = planned(lab, path)[0].id
    scramble(zoo.original("bert")).save_pretrained(base)
    assert planned(lab, path)[0].id != before
    shutil.rmtree(base)
    with pytest.raises(InputError, match="no model is there; name the base under `hf`"):
        planned(lab, path)


def test_an_adapter_and_its_base_on_the_hub_are_pinned_to_their_commits(lab, zoo, offline, tmp_path):
    def publish(name, commit):
        (home := tmp_path / "hub" / f"models--me--{name}" / "refs").mkdir(parents=True)
        (home / "main").write_text(commit)
        return home.parent / "snapshots" / commit

    shutil.copytree(zoo.folder("bert"), publish("base", "a" * 40))
    tuned = tune(zoo.original("bert"), publish("lora", "b" * 40) / "best", "me/base")
    model = {"hf": "me/lora", "adapter": "best"}
    assert planned(lab, study(lab, model))[1].hub_models == {"a" * 40: "me/base", "b" * 40: "me/lora"}
    assert_close(ours(built(lab, model)), logits(tuned))


@pytest.mark.parametrize(("name", "causal"), [("gpt2", True), ("bert-masked", False)])
def test_an_adapter_brings_a_head_to_a_base_without_one(lab, zoo, name, causal):
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(zoo.folder(name), id2label={0: "yes", 1: "no"})
    model.config.save_pretrained(lab.folder / "lora")
    tuned = tune(model, lab.folder / "lora", zoo.folder(name), task_type="SEQ_CLS", modules_to_save=["pooler"])
    network = built(lab, {"hf": "./lora"}, classes=["no", "yes"])
    assert_close(ours(network), logits(tuned, causal).flip(1), atol=1e-4, rtol=1e-4)


def test_a_head_on_a_pooler_that_was_never_saved_is_refused(lab, zoo):
    tune(zoo.original("bert"), lab.folder / "lora", zoo.folder("bert-masked"), task_type="SEQ_CLS")
    with pytest.raises(InputError, match=r"on top of bert\.pooler"):
        built(lab, {"hf": "./lora"})


@pytest.mark.parametrize("targets", [["c_attn"], ["c_attn", "wte"]])
def test_a_language_model_s_adapter_with_added_tokens_is_merged_trained_and_exported(lab, zoo, targets):
    from transformers import AutoModelForCausalLM

    model, words = zoo.original("gpt2"), tokenizer(causal=True, words=[*WORDS, "fish", "swam"])
    model.resize_token_embeddings(len(words), mean_resizing=False)
    tuned = tune(model, lab.folder / "lora", zoo.folder("gpt2"), task_type="CAUSAL_LM", target_modules=targets)
    words.save_pretrained(lab.folder / "lora")
    lab.run(path := study(lab, {"hf": "./lora"}, task="language-modelling", run=TRAIN, texts=["fish swam", *TEXTS]))
    again = AutoModelForCausalLM.from_pretrained(exported(lab, path))
    tokens = torch.tensor([words("the fish swam")["input_ids"]])
    assert_close(again(tokens).logits, tuned(input_ids=tokens).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layers", [{}, {"layers": [2, 3, "last"]}])
def test_tuning_starts_from_the_merged_model(lab, zoo, base, layers):
    tuned = tune(zoo.original("bert"), base, base, task_type="SEQ_CLS")
    path = study(lab, {"hf": "./base"}, run={"train": TRAIN["train"] | layers})
    assert last_loss(lab, path) == pytest.approx(float(cross_entropy(logits(tuned), torch.tensor(LABELS))), abs=1e-4)


def test_a_run_on_other_classes_can_start_from_a_tuned_adapter(lab, zoo, base):
    from transformers import AutoModel

    tuned = tune(zoo.original("bert"), base, base, task_type="SEQ_CLS").merge_and_unload()
    run = {"data": {"coarse": {"a": ["bird"], "b": ["cat", "dog"]}}, "train": TRAIN["train"]}
    run["train"] = run["train"] | {"start_from": {"data": {"coarse": None}}}
    lab.run(path := study(lab, {"hf": "./base"}, run=run))
    assert_close(AutoModel.from_pretrained(exported(lab, path)).state_dict(), tuned.bert.state_dict())


def test_an_adapter_of_the_body_alone_reaches_the_body(lab, zoo, base):
    model = zoo.original("bert")
    tune(model.bert, lab.folder / "lora", base, task_type="FEATURE_EXTRACTION")
    assert_close(ours(built(lab, {"hf": "./lora"})), logits(model))


def test_an_adapter_with_the_module_names_of_an_earlier_transformers_is_merged(lab, zoo):
    from safetensors.torch import load_file, save_file

    model = zoo.original("vit")
    model.config.vocab_size = 0
    tuned = tune(model, folder := lab.folder / "lora", zoo.folder("vit"), target_modules=["v_proj"])
    weights = load_file(folder / "adapter_model.safetensors")
    old = {
        n.replace("layers", "encoder.layer").replace("v_proj", "attention.value"): v.clone() for n, v in weights.items()
    }
    save_file(old, folder / "adapter_model.safetensors")
    edit(folder / "adapter_config.json", target_modules=["value"])
    network = build_network(Model(hf=str(zoo.folder("vit")), adapter=str(folder)), Shape(CLASSES, 3, [8, 8]), 0)
    pixels = torch.randn(2, 3, 8, 8)
    assert_close(network.model({"pixels": pixels}), tuned(pixels).logits)


def test_weights_may_be_a_wrapped_state_dict_or_an_adapter_s_file(lab, zoo, base):
    tuned = tune(zoo.original("bert"), lab.folder / "lora", base, task_type="SEQ_CLS", lora_alpha=32)
    for place in ("last.ckpt", "lora/last.ckpt"):
        torch.save({"state_dict": {f"model.{name}": v for name, v in tuned.state_dict().items()}}, lab.folder / place)
    for weights in ("lora/last.ckpt", "lora/adapter_model.safetensors"):
        assert_close(ours(built(lab, {"hf": "./base", "weights": weights})), logits(tuned))
    with pytest.raises(InputError, match=r"put its adapter_config\.json beside"):
        built(lab, {"hf": "./base", "weights": "last.ckpt"})


def test_adapters_that_cannot_be_merged_or_do_not_fit_are_refused(lab, zoo, base):
    options = {"task_type": "SEQ_CLS", "num_virtual_tokens": 2}
    tune(zoo.original("bert"), lab.folder / "prompt", base, "PromptTuningConfig", **options)
    with pytest.raises(InputError, match=r"PROMPT_TUNING adapter.*cannot be merged"):
        built(lab, {"hf": "./prompt"})
    tune(zoo.original("bert"), lab.folder / "lora", base)
    for targets, message in ((["query"], "unknown to the model"), (["query", "key", "value"], "missing")):
        edit(lab.folder / "lora/adapter_config.json", target_modules=targets)
        with pytest.raises(InputError, match=f"does not fit.*{message}"):
            built(lab, {"hf": "./lora"})


def sentence_model(zoo, folder, name="bert", mode="mean", later=False, **options):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    steps = [modules.Transformer(str(zoo.folder(name))), modules.Pooling(16, mode, include_prompt=not later)]
    torch.manual_seed(0)
    width = steps[1].pooling_output_dimension
    steps += [scramble(modules.Dense(width, 8)), scramble(modules.LayerNorm(8)), modules.Normalize()] if later else []
    SentenceTransformer(modules=steps, device="cpu", **options).save(str(folder), create_model_card=False)


def encoded(folder, texts=TEXTS):
    from sentence_transformers import SentenceTransformer

    # Alone, since left padding would shift GPT-2's positions.
    return SentenceTransformer(str(folder), device="cpu").encode(texts, batch_size=1)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("bert", "cls"), ("bert", ("max", "mean_sqrt_len_tokens")), ("gpt2", "weightedmean"), ("llama", "lasttoken")],
)
@torch.no_grad()
def test_a_sentence_model_is_read_out_by_its_own_pooling(lab, zoo, name, mode):
    sentence_model(zoo, lab.folder / "st", name, mode)
    network = built(lab, {"hf": "./st"})
    last = network.model.advance(network.model.embed(network.tokenizer(TEXTS)))
    assert_close(network.model.pool(last, "readout").numpy(), encoded(lab.folder / "st"), atol=1e-5, rtol=1e-4)


def test_an_old_layout_with_a_prompt_and_further_modules_is_cached_as_the_library_encodes(lab, zoo):
    sentence_model(zoo, folder := lab.folder / "st", later=True, prompts={"q": "a photo of "}, default_prompt_name="q")
    (inner := folder / "0_Transformer").mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (folder / name).rename(inner / name)
    (folder / "sentence_bert_config.json").unlink()
    (inner / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 9, "do_lower_case": True}))
    modules = json.loads((folder / "modules.json").read_text())
    modules = [one | {"type": f"sentence_transformers.models.{one['type'].rpartition('.')[2]}"} for one in modules]
    (folder / "modules.json").write_text(json.dumps([modules[0] | {"path": "0_Transformer"}, *modules[1:]]))
    texts = [text.upper() for text in TEXTS]

    def features(**cache):
        lab.run(path := study(lab, {"hf": "./st"}, run={"cache": cache}, texts=texts))
        return np.stack(pl.read_parquet((lab.folders(path, "cache")[0] / "features.parquet").read_bytes())["layer_3"])

    assert_close(features(), encoded(folder, texts), atol=1e-5, rtol=1e-4)
    assert features(pooling="first").shape == (24, 16)


@torch.no_grad()
def test_an_adapter_on_a_sentence_model_keeps_its_pooling(lab, zoo):
    sentence_model(zoo, lab.folder / "st")
    tuned = tune(zoo.original("bert").bert, lab.folder / "lora", "st")
    network = built(lab, {"hf": "./lora"})
    batch = network.tokenizer(TEXTS[:1])
    last = network.model.advance(network.model.embed(batch))
    assert_close(network.model.pool(last, "readout"), tuned(batch["tokens"]).last_hidden_state.mean(1))


def test_only_a_sentence_model_that_is_read_out_as_one_has_that_in_its_id(lab, zoo):
    sentence_model(zoo, folder := lab.folder / "st")
    assert "reading" not in planned(lab, study(lab, {"hf": "./st"}, run=TRAIN))[0].subject.spec.identity()
    assert "reading" not in planned(lab, study(lab, {"hf": str(zoo.folder("bert"))}))[0].subject.spec.identity()
    (folder / "modules.json").write_text((folder / "modules.json").read_text().replace('.Pooling"', '.CNN"'))
    with pytest.raises(InputError, match="module CNN cannot read out a layer"):
        planned(lab, study(lab, {"hf": "./st"}))


@pytest.mark.parametrize(
    ("output", "classes", "head", "positive"),
    [
        ("LABEL_0", ["0", "1"], "by-name", 1),
        ("LABEL_0", ["Negative", "Positive"], "by-name", 1),
        ("toxic", ["0", "1"], "by-name", 1),
        ("bad", ["bad", "good"], "by-name", 0),
        ("LABEL_0", ["cat", "dog"], ["cat"], 0),
        ("LABEL_0", ["cat", "dog"], ["dog", "cat"], 0),
    ],
)
def test_one_logit_is_the_log_odds_of_its_class(lab, zoo, output, classes, head, positive):
    network = built(lab, {"hf": str(zoo.folder("bert", (output,))), "head": head}, classes=classes)
    assert_close(ours(network).softmax(1)[:, positive], logits(zoo.original("bert", (output,)))[:, 0].sigmoid())


def test_one_logit_is_trained_on_and_exported_and_one_value_stays_a_regression(lab, zoo):
    model, z = {"hf": str(zoo.folder("bert", ("LABEL_0",)))}, logits(zoo.original("bert", ("LABEL_0",)))[:, 0]
    path = study(lab, model, ["0", "1"], run=TRAIN)
    expected = binary_cross_entropy_with_logits(z, torch.arange(24.0) % 2)
    assert last_loss(lab, path) == pytest.approx(float(expected), abs=1e-4)
    assert lamina.load(exported(lab, path)).predict(TEXTS) == [str(int(value > 0)) for value in z]
    assert_close(ours(built(lab, model, "regression"))[:, 0], z)
    with pytest.raises(InputError, match=r"unclear which class.*`head: \[dog\]`"):
        built(lab, model, classes=["cat", "dog"])


def test_label_maps_that_disagree_are_refused_and_a_placeholder_gives_way(lab, zoo, base):
    original = logits(zoo.original("bert"))
    edit(base / "config.json", label2id={"dog": 0, "bird": 1, "cat": 2})
    with pytest.raises(InputError, match="`label2id` calls output 0 'dog', and `id2label` calls it 'bird'"):
        built(lab, {"hf": "./base"})
    assert_close(ours(built(lab, {"hf": "./base", "head": ["dog", "bird", "cat"]})), original[:, [1, 2, 0]])
    edit(base / "config.json", id2label={place: f"LABEL_{place}" for place in range(3)})
    assert_close(ours(built(lab, {"hf": "./base"})), original[:, [1, 2, 0]])
    edit(base / "config.json", id2label=dict(enumerate(CLASSES)), label2id={"LABEL_0": 0, "LABEL_1": 1})
    assert_close(ours(built(lab, {"hf": "./base"})), original)


def test_numbered_folders_are_refused_for_own_weights_until_their_order_is_given(lab):
    import timm
    from torchvision.datasets import ImageFolder
    from torchvision.transforms.functional import to_tensor

    for row, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), dtype=np.uint8)):
        (folder := lab.folder / "images" / ("1", "2", "10")[row % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{row}.png")
    model = scramble(timm.create_model(TINY_VIT["timm"], img_size=8, num_classes=3, **TINY_VIT["args"]))
    torch.save(model.state_dict(), lab.folder / "own.pth")
    given = {"datasets": {"d": {"files": {"test": "images"}}}, "models": {"m": TINY_VIT | {"weights": "own.pth"}}}
    with pytest.raises(InputError, match="`head: text-order` if it was 1, 10, 2"):
        lab.run(lab.write(base=given))
    images, labels = zip(*ImageFolder(lab.folder / "images", to_tensor), strict=True)
    expected = cross_entropy(model(torch.stack(images) * 2 - 1), torch.tensor(labels)).item()
    path = lab.write({"models": {"m": {"head": "text-order"}}}, base=given)
    assert last_loss(lab, path) == pytest.approx(expected, abs=1e-4)
