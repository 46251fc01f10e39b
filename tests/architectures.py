"""Every architecture of transformers and timm that lamina might be given, as a small model with random weights.

`load(case, folder)` gives the library's own model and lamina's network with the same weights. After an upgrade of
either library, `python -m tests.architectures` tries them all again and writes `OUTCOMES`, which the reference lists.
"""

import contextlib
import functools
import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import torch

from lamina.errors import InputError
from lamina.models.build import build_network
from lamina.models.network import Shape
from lamina.study.architectures import FAMILIES, hf_family, timm_family
from lamina.study.schema.model import Model
from tests import zoo
from tests.plain_results import assert_plain_results

LANGUAGE, TEXT, IMAGES = "language-modelling", "text-classification", "image-classification"
DEPTH, WIDTH, SIDE = 4, 32, 64
OUTCOMES = Path(__file__).with_name("architectures.json")
"""For each case, what is refused: `load`, or some operations."""
OPERATIONS = ("training", "skipping", "stitching", "exits", "generation")

_SIZES = {
    WIDTH: "hidden_size d_model embedding_size embed_dim word_embed_proj_dim pooler_hidden_size true_hidden_size "
    "attention_hidden_size d_embed",
    48: "intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim ffn_hidden_size hidden_dim dff n_inner "
    "intermediate_size_mlp dense_intermediate_size",
    16: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size kv_lora_rank q_lora_rank "
    "head_dim d_kv v_head_dim global_head_dim index_head_dim linear_key_head_dim linear_value_head_dim "
    "hidden_size_per_layer_input expert_ffn_hidden_size kv_channels mamba_d_head mamba_head_dim swa_head_dim",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim state_size mamba_d_state ssm_state_size mamba_chunk_size "
    "chunk_size",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads mamba_num_heads "
    "linear_num_value_heads zero_expert_num",
    3: "sliding_window window_size attention_chunk_size",
    2: "num_attention_heads num_key_value_heads encoder_attention_heads decoder_attention_heads num_experts_per_tok "
    "moe_k moe_topk linear_num_key_heads index_n_heads",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
    0: "pad_token_id num_kv_shared_layers",
    64: "max_position_embeddings vocab_size vocab_size_per_layer_input",
}
_TEXT = {key: value for value, keys in _SIZES.items() for key in keys.split()}
_TEXT |= dict.fromkeys(["num_hidden_layers", "num_layers", "encoder_layers", "decoder_layers"], DEPTH)
_IMAGES = {key: _TEXT[key] for key in ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")}
_IMAGES |= {"image_size": SIDE}
_STAGES = {"depths": [1, 2, 1, 1], "hidden_sizes": [8, 16, 24, 32], "embedding_size": 8}
_SWIN = {"depths": [2, 2], "num_heads": [1, 2], "embed_dim": 8, "window_size": 4, "image_size": SIDE}
_OWN = {
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "gemma2": {"final_logit_softcapping": 1.0, "attn_logit_softcapping": 1.0},
    "codegen": {"num_attention_heads": 4},
    "mamba2": {"num_heads": 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "modernbert": {"local_attention": 4, "classifier_pooling": "mean"},
    "bamba": {"attn_layer_indices": [1, 3]},
    "falcon_h1": {"mamba_d_ssm": 64},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "gemma3n_text": {"intermediate_size": 48},
    "gemma4_text": {"num_kv_shared_layers": 2, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "deit": _IMAGES | {"architectures": ["DeiTForImageClassificationWithTeacher"]},
    "levit": {"architectures": [], "hidden_sizes": [16, 32, 48], "depths": [1, 1, 1], "image_size": SIDE},
    "bit": _STAGES | {"hidden_sizes": [32, 64, 96, 128], "num_groups": 2},
    "cvt": {"embed_dim": [8, 12, 24], "depth": [1, 2, 3]},
    "focalnet": {"embed_dim": 8, "depths": [1, 2, 1, 1], "image_size": SIDE},
    "hiera": {"embed_dim": 8, "depths": [1, 2, 1, 1], "image_size": [SIDE, SIDE]},
    "swin": _SWIN,
    "swinv2": _SWIN | {"pretrained_window_sizes": [0, 0]},
    "resnet": _STAGES,
    "convnext": _STAGES,
    "convnextv2": _STAGES,
    "regnet": _STAGES | {"groups_width": 8},
    "poolformer": _STAGES,
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 0.5, "hidden_dim": 320},
    "mobilenet_v1": {"depth_multiplier": 0.25},
    "mobilenet_v2": {"depth_multiplier": 0.25},
}
_ONE_WIDTH = {"embed_dim": WIDTH, "depth": DEPTH, "num_heads": 2}
_TIMM_SWIN = {"embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}
_TIMM = {
    "vit_tiny_patch16_224 deit_tiny_distilled_patch16_224 beit_base_patch16_224 eva02_tiny_patch14_224": _ONE_WIDTH,
    "vit_small_patch16_dinov3 cait_xxs24_224 xcit_nano_12_p16_224 vit_relpos_small_patch16_224": _ONE_WIDTH,
    "swin_tiny_patch4_window7_224 swinv2_tiny_window8_256": _TIMM_SWIN,
    "test_convnext test_efficientnet gmlp_ti16_224 test_byobnet test_nfnet test_mambaout mobilenetv3_small_050": {},
    "mobilenetv2_035 regnetx_002 ghostnet_050 repvgg_a0 edgenext_xx_small pvt_v2_b0 mobilevit_xxs": {},
    "starnet_s050 dla46_c pit_ti_224 efficientvit_b0": {},
}
TIMM = {name: args for names, args in _TIMM.items() for name in names.split()}


class Case(NamedTuple):
    name: str
    task: str
    library: str = "transformers"

    def __str__(self):
        return f"{self.library}/{self.name}/{self.task}"


def outcomes():
    """By `Case`."""
    stored = ((key.split("/"), refused) for key, refused in json.loads(OUTCOMES.read_text()).items())
    return {Case(name, task, library): refused for (library, name, task), refused in stored}


def small_config(kind, task):
    import transformers

    def sized(config, sizes):
        """Arguments for a new one, since its other settings follow from these."""
        given = {config.attribute_map.get(key, key): value for key, value in sizes.items()}
        known = set(getattr(type(config), "__dataclass_fields__", ())) | set(sizes) & {"pad_token_id"}
        own = {key: vars(config).get(key) for key in given if key in known}
        fitted = {key: given[key] for key, value in own.items() if not isinstance(value, list | tuple | dict)}
        return fitted | {key: 1 for key in known if key.endswith("token_id") and key not in given}

    config = transformers.AutoConfig.for_model(kind)
    args = {} if kind in _OWN and task == IMAGES else sized(config, _IMAGES if task == IMAGES else _TEXT)
    for key in config.sub_configs:
        if (part := getattr(config, key, None)) is not None:
            args[key] = {"model_type": part.model_type} if part.model_type else {}
            args[key] |= sized(part, _IMAGES if "vision" in key else _TEXT)
    labels = {} if task == LANGUAGE else {"id2label": dict(enumerate(zoo.CLASSES))}
    return transformers.AutoConfig.for_model(kind, **args | _OWN.get(kind, {}) | labels)


def original(case):
    """With the task's head if the library has a class for that, and else the body, or an encoder with its decoder."""
    import timm
    import transformers

    torch.manual_seed(0)
    if case.library == "timm":
        return _scrambled(timm.create_model(case.name, num_classes=len(zoo.CLASSES), **_timm_args(case.name)))
    config = small_config(case.name, case.task)
    head = {LANGUAGE: "CausalLM", TEXT: "SequenceClassification", IMAGES: "ImageClassification"}[case.task]
    auto = getattr(transformers, f"AutoModelFor{'Seq2SeqLM' if config.is_encoder_decoder else head}")
    auto = auto if type(config) in auto._model_mapping else transformers.AutoModel
    with torch.device("meta"):
        if (size := auto.from_config(config).num_parameters()) > 6e6:
            raise ValueError(f"{size:,} parameters are too many")
    return _scrambled(auto.from_config(config, dtype="float32"))


def _timm_args(name):
    import timm

    fixed = timm.get_pretrained_cfg(name).fixed_input_size
    return TIMM[name] | ({"img_size": (SIDE, SIDE)} if fixed else {})


@torch.no_grad()
def _scrambled(model):
    """Each matrix is scaled for its size, so that every block matters and none overflows."""
    for value in model.parameters():
        value += torch.randn_like(value) * (0.2 if value.ndim == 1 else 0.5 / max(1, value[0].numel()) ** 0.5)
    return model.eval()


def settings_of(case, model, folder):
    """Saves the model as its user would."""
    import transformers

    if case.library == "timm":
        torch.save(model.state_dict(), folder / "weights.pth")
        return Model(timm=case.name, pretrained=False, weights=[str(folder / "weights.pth")], args=TIMM[case.name])
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    if case.task == IMAGES:
        transformers.ViTImageProcessor(size={"height": SIDE, "width": SIDE}).save_pretrained(folder)
    else:
        _tokenizer(causal=case.task == LANGUAGE).save_pretrained(folder)
    return Model(hf=str(folder))


@functools.cache
def _tokenizer(causal):
    """As added tokens, its words outlast the architectures that bring a class of tokenizer of their own."""
    tokenizer = zoo.tokenizer(causal)
    tokenizer.add_tokens(zoo.WORDS)
    return tokenizer


def load(case, folder, model=None):
    model = model or original(case)
    shape = Shape([] if case.task == LANGUAGE else zoo.CLASSES, 3, [SIDE, SIDE], case.task)
    with warnings.catch_warnings(action="ignore"):
        return model, build_network(settings_of(case, model, Path(folder)), shape, 0)


def candidates():
    """Of transformers, every type that lamina's catalogue has; language models as classifiers too, now and then."""
    from lamina.study.catalogues import catalogue

    tasks = {"decoder": LANGUAGE, "vision": IMAGES, "stages": IMAGES}
    found = [Case(kind, tasks.get(family, TEXT)) for kind, family in sorted(catalogue("transformers").items())]
    found += [Case(kind, TEXT) for kind in ("bloom", "gemma2", "gpt_neox", "mamba", "opt", "qwen3")]
    own_files = ("clip", "timm_backbone", "timm_wrapper", "whisper")
    return [case for case in found if case.name not in own_files] + [Case(name, IMAGES, "timm") for name in TIMM]


def outcome(case, folder, model=None):
    """What lamina refuses, which it must do by name. All else must give the library's own results."""
    refused = []

    @contextlib.contextmanager
    def noting(what):
        try:
            yield
        except InputError as error:
            refused.append((what, str(error)))

    with noting("load"):
        model, network = load(case, folder, model)
        family = timm_family(case.name) if case.library == "timm" else hf_family(model.config.model_type)
        assert FAMILIES.entries[family].shared_readout == network.model.shared_readout
        saved = model if case.library == "timm" else type(model).from_pretrained(folder)
        assert_plain_results(saved, network)
        for operation in OPERATIONS if case.task == LANGUAGE else OPERATIONS[:-1]:
            with noting(operation):
                network.model.require(operation)
    assert all(str(folder) in message or f"'{case.name}" in message for _, message in refused), refused
    return dict(refused)


def _runs_plainly(case):
    """The library's model, if it can be made small and then runs."""
    model = original(case)
    body = model.get_encoder() if getattr(getattr(model, "config", 0), "is_encoder_decoder", 0) else model
    with torch.no_grad():
        output = body(torch.rand(1, 3, SIDE, SIDE) if case.task == IMAGES else torch.arange(4, 11)[None])
    assert (output if case.library == "timm" else output[0]).isfinite().all()
    return model


def _try_again(names):
    found = {case: refused for case, refused in outcomes().items() if names and case.name not in names}
    for case in (case for case in candidates() if not names or case.name in names):
        try:
            model = _runs_plainly(case)
        except Exception as error:
            print(f"{case} cannot be made small: {error!r:.200}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                refused = outcome(case, folder, model)
            except Exception as error:
                print(f"{case} WRONG: {error!r:.600}")
                continue
        print(case, *(f"\n    {message:.300}" for message in refused.values()), flush=True)
        found[case] = list(refused)
    lines = sorted(f"{json.dumps(str(case))}: {json.dumps(refused)}" for case, refused in found.items())
    OUTCOMES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _try_again(sys.argv[1:])
