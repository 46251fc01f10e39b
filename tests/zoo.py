"""Tiny models of the real classes with random weights, saved as a user's folder would be. Nothing is downloaded."""

import functools
import re

import torch

from lamina.models.build import build_network
from lamina.models.network import Shape
from lamina.study.schema.model import Model

WORDS = [*re.findall(r"\S+", "a the cat dog bird sat ran on under mat tree good bad very photo of ."), "<|endoftext|>"]
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
CLASSES = ["bird", "cat", "dog"]
_SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
_TEXT = {"vocab_size": len(WORDS) + len(SPECIAL), "max_position_embeddings": 34, "pad_token_id": 0}
_PATCHES = {"image_size": 8, "patch_size": 4}
_STAGES = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [2, 1], "layer_type": "basic"}
_GPT2 = {"n_embd": 16, "n_layer": 3, "n_head": 2, "n_positions": 34, "vocab_size": _TEXT["vocab_size"]}
_LLAMA = {**_SIZES, **_TEXT, "num_key_value_heads": 1, "pad_token_id": None}
_DETR = {
    "backbone_config": {"model_type": "resnet", **_STAGES, "out_features": ["stage2"]},
    **{f"{part}_{key}": 2 for part in ("encoder", "decoder") for key in ("layers", "attention_heads")},
    "d_model": 16,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "num_queries": 5,
}
_CLIP = {
    "text_config": {**_SIZES, **_TEXT, "eos_token_id": 3, "bos_token_id": 2},
    "vision_config": {**_SIZES, **_PATCHES, "num_hidden_layers": 2},
    "projection_dim": 8,
}
_WAVES = {
    **_SIZES,
    "conv_dim": [8, 8],
    "conv_kernel": [20, 8],
    "conv_stride": [10, 4],
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "classifier_proj_size": 8,
}
_WHISPER = {
    **{f"{part}_{key}": 2 for part in ("encoder", "decoder") for key in ("attention_heads", "layers")},
    **{f"{part}_ffn_dim": 32 for part in ("encoder", "decoder")},
    **{f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")},
    "encoder_layers": 3,
    "d_model": 16,
    "vocab_size": 8,
    "num_mel_bins": 8,
    "max_source_positions": 50,
    "classifier_proj_size": 8,
}
SAVED = {
    "vit": ("ViTForImageClassification", _SIZES | _PATCHES),
    "vit-body": ("ViTModel", _SIZES | _PATCHES),
    "dinov2": ("Dinov2ForImageClassification", _SIZES | _PATCHES),
    "dinov2-registers": ("Dinov2WithRegistersForImageClassification", _SIZES | _PATCHES),
    "resnet": ("ResNetForImageClassification", _STAGES),
    "bert": ("BertForSequenceClassification", _SIZES | _TEXT),
    "bert-masked": ("BertForMaskedLM", _SIZES | _TEXT),
    "bert-tagger": ("BertForTokenClassification", _SIZES | _TEXT),
    "roberta": ("RobertaForSequenceClassification", _SIZES | _TEXT),
    "xlm-roberta": ("XLMRobertaForSequenceClassification", _SIZES | _TEXT),
    "distilbert": ("DistilBertForSequenceClassification", {"dim": 16, "n_layers": 3, "n_heads": 2, **_TEXT}),
    "gpt2": ("GPT2LMHeadModel", _GPT2),
    "gpt2-classifier": ("GPT2ForSequenceClassification", _GPT2),
    "llama": ("LlamaForCausalLM", _LLAMA),
    "llama-classifier": ("LlamaForSequenceClassification", _LLAMA),
    "clip": ("CLIPModel", _CLIP),
    "detr": ("DetrForObjectDetection", _DETR),
    "detr-auxiliary": ("DetrForObjectDetection", _DETR | {"auxiliary_loss": True}),
    "wav2vec2": ("Wav2Vec2ForSequenceClassification", _WAVES),
    "whisper": ("WhisperForAudioClassification", _WHISPER),
}


@torch.no_grad()
def scramble(network):
    """Gains of one and biases of zero would hide a norm that is missing or applied twice."""
    generator = torch.Generator().manual_seed(1)
    for name, value in network.state_dict().items():
        if value.is_floating_point() and "running_var" not in name:
            value += torch.randn(value.shape, generator=generator) * (0.3 if value.ndim == 1 else 0.1)
    return network.eval()


def tokenizer(causal, words=WORDS):
    """A causal one is awkward in every way: it pads on the left, with its end-of-text token."""
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    core = Tokenizer(models.WordLevel({word: n for n, word in enumerate([*SPECIAL, *words])}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if causal:
        special = {"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>", "padding_side": "left"}
    else:
        special = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
        core.post_processor = processors.TemplateProcessing(
            single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
        )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="[UNK]", **special)


class Zoo:
    def __init__(self, folder):
        self._folder = folder
        self.folder = functools.cache(self._save)

    def original(self, name, classes=tuple(CLASSES)):
        """The library's own model, with the weights that `folder` holds."""
        import transformers

        kind, sizes = getattr(transformers, SAVED[name][0]), SAVED[name][1]
        torch.manual_seed(0)
        return scramble(kind(kind.config_class(**sizes, id2label=dict(enumerate(classes)))))

    def network(self, name, task, classes=CLASSES, **settings):
        return build_network(Model(hf=str(self.folder(name)), **settings), Shape(classes, 3, [8, 8], task), 0)

    def _save(self, name, classes=tuple(CLASSES)):
        import transformers

        transformers.logging.disable_progress_bar()
        folder = self._folder / "-".join([name, *classes])
        self.original(name, classes).save_pretrained(folder)
        family = name.partition("-")[0]
        if family == "wav2vec2":
            transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
        elif family == "whisper":
            transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1).save_pretrained(folder)
        elif family not in ("vit", "dinov2", "resnet", "detr"):
            tokenizer(causal=family in ("gpt2", "llama")).save_pretrained(folder)
        if family == "detr":
            transformers.DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 64}).save_pretrained(folder)
        elif family in ("vit", "dinov2", "resnet", "clip"):
            transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(folder)
        return folder
