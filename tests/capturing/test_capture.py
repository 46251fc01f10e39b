"""Expected features come from calling each module by hand, or from a library's own hidden states."""

import copy
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import lamina

pytestmark = pytest.mark.filterwarnings("error::lamina.errors.Notice")
LENGTHS = [6, 3, 1, 5, 6, 2]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def same(features, expected):
    for ours, theirs in zip(features.values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def outputs(modules, x):
    return [(x := module(x.clone())) for module in modules]


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(8, 3))


def encoder(batch_first):
    layer = nn.TransformerEncoderLayer(6, 2, 8, batch_first=batch_first)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=batch_first)


def padded(texts, side):
    pad = lambda rows: nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)  # noqa: E731
    return pad(texts), pad([torch.ones(len(text), dtype=torch.long) for text in texts])


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: DataLoader(x, batch_size=4),
        lambda x, y: DataLoader(TensorDataset(x, y), batch_size=4),
        lambda x, y: DataLoader(TensorDataset(x, y), batch_size=3, shuffle=True),
        lambda x, y: DataLoader([{"id": "a", "row": a, "label": b} for a, b in zip(x, y, strict=True)], batch_size=4),
        lambda x, y: (part.double().numpy() for part in x.split(4)),
        lambda x, y: x,
    ],
    ids=["tensors", "pairs", "shuffled", "dicts", "generator", "one batch"],
)
def test_any_iterable_gives_each_layer_before_later_writes(form):
    model, x, y = mlp(), torch.randn(9, 4), torch.arange(9) % 3
    features = lamina.capture(model, form(x, y))
    assert list(features) == ["0", "1", "2", "4"]
    same(features, [outputs(model.eval(), x)[at] for at in (0, 1, 2, 4)])
    assert features.labels is None or features.labels.tolist() == y.tolist()


def test_the_result_goes_to_the_measures_with_its_labels():
    x, y = torch.randn(1500, 4), torch.arange(1500) % 2
    x[:, 0] += 4 * y
    features = lamina.capture(mlp(), DataLoader(TensorDataset(x, y), batch_size=500, shuffle=True))
    np.testing.assert_array_equal(lamina.variability(features), lamina.variability(list(features.values()), y))
    assert lamina.similarity(features, layers=["4", "0"])[0, 1] == pytest.approx(lamina.similarity(features)[3, 0])


def test_captures_of_the_same_samples_in_another_order_are_not_compared():
    x, y = torch.randn(40, 4), torch.arange(40) // 20
    for other in (x.flip(0), [(2 * x.flip(0), y.flip(0))]):
        with pytest.raises(ValueError, match="in another order"):
            lamina.similarity(lamina.capture(mlp(), [(x, y)]), lamina.capture(mlp(), other))


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_and_the_batches_are_left_as_they_were(fails):
    class Counting(nn.ReLU):
        def forward(self, x):
            self.seen += 1
            return super().forward(x)

    model = nn.Sequential(Counting(inplace=True), *mlp())
    model[0].register_buffer("seen", torch.tensor(0))
    model[4].eval()
    model[1].register_forward_hook(lambda *_: None)
    x, state = torch.randn(5, 4), copy.deepcopy(model.state_dict())
    if fails:
        with pytest.raises(RuntimeError):
            lamina.capture(model, [x, torch.randn(5, 7)])
    else:
        lamina.capture(model, [x])
    assert [module.training for module in model] == [True, True, True, True, False, True]
    assert [len(module._forward_hooks) for module in model] == [0, 1, 0, 0, 0, 0]
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert x.min() < 0
    assert torch.backends.mha.get_fastpath_enabled()


def test_no_batch_or_output_outlives_its_turn():
    model, held = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), []
    model[0].register_forward_hook(lambda _, given, made: held.extend(map(weakref.ref, (given[0], made))))

    def batches():
        for _ in range(3):
            assert not any(one() is not None for one in held)
            yield torch.randn(2, 5, 4)

    assert lamina.capture(model, batches(), pooling="first")["0"].shape == (6, 4)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("rows", [6, 4], ids=["as many samples as tokens and channels", "fewer"])
def test_torch_s_encoder_gives_each_sequence_what_it_gives_it_alone(batch_first, side, rows):
    model, texts = encoder(batch_first).eval(), [torch.randn(length, 6) for length in LENGTHS[:rows]]
    x, mask = padded(texts, side)
    batch = {"src_key_padding_mask": mask == 0, "src": x if batch_first else x.transpose(0, 1)}
    alone = [outputs(model.layers, text) for text in texts]
    poolings = {"mean": lambda h: h.mean(0)[None], "first": lambda h: h[:1], "last": lambda h: h[-1:]}
    for name, pool in (poolings | {"tokens": lambda h: h}).items():
        same(lamina.capture(model, [batch], pooling=name), [torch.cat([pool(h[at]) for h in alone]) for at in (0, 1)])


def test_a_mask_and_a_transposition_that_the_model_makes_itself_are_followed():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.encoder = nn.Embedding(9, 6, padding_idx=0), encoder(False)

        def forward(self, ids):
            return self.encoder(self.embed(ids).transpose(0, 1), src_key_padding_mask=ids == 0)

    model, texts = Tagger().eval(), [torch.randint(1, 9, (length,)) for length in LENGTHS]
    features = lamina.capture(model, padded(texts, "right")[0], ["embed", "encoder.layers"])
    alone = [outputs([model.embed, *model.encoder.layers], text) for text in texts]
    same(features, [torch.stack([one[at].mean(0) for one in alone]) for at in range(3)])


@pytest.mark.parametrize("marks", [1, 0])
def test_a_mask_of_either_meaning_is_read_from_a_sample_without_padding(marks):
    class Own(nn.Sequential):
        def forward(self, x, mask):
            return super().forward(x)

    model, texts = Own(nn.Linear(4, 4)), [torch.randn(length, 4) for length in LENGTHS]
    x, mask = padded(texts, "left")
    same(lamina.capture(model, [(x, mask == marks)]), [torch.stack([model[0](text).mean(0) for text in texts])])
    with pytest.raises(ValueError, match="cannot tell whether `mask` marks"):
        lamina.capture(model, [(x[1:4], mask[1:4] == marks)])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", ["gpt2", "bert"])
def test_a_text_of_transformers_gives_the_same_alone_and_padded(kind, side):
    from transformers import AutoConfig, AutoModel, BatchEncoding

    sizes = {"hidden_size": 6, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 8}
    model = AutoModel.from_config(AutoConfig.for_model(kind, vocab_size=9, **sizes)).eval()
    texts = [torch.randint(1, 9, (length,)) for length in LENGTHS]
    ids, mask = padded(texts, side)
    batch = BatchEncoding({"labels": torch.arange(6), "input_ids": ids, "attention_mask": mask, "idx": ids[:, 0]})
    features = lamina.capture(model, [batch])
    assert list(features) == [f"{'h' if kind == 'gpt2' else 'encoder.layer'}.{at}" for at in range(3)]
    features.popitem()  # The last hidden state may have been through a norm.
    alone = [model(text[None], output_hidden_states=True).hidden_states for text in texts]
    same(features, [torch.cat([one[at].mean(1) for one in alone]) for at in (1, 2)])
    with pytest.raises(ValueError, match="which are inputs, masks or labels"):
        lamina.capture(model, [(ids, mask, torch.arange(6))])
    if kind == "bert":
        with pytest.warns(UserWarning, match="padding token 0 and no mask"):
            lamina.capture(model, [ids])


def cubes():
    """Models whose first blocks give 8 x 8 maps of 8 channels, with the axes of their positions and their depth."""
    import timm
    from torchvision.models import ConvNeXt, ResNet, SwinTransformer
    from torchvision.models.convnext import CNBlockConfig
    from torchvision.models.resnet import BasicBlock

    swin = {"embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2]}
    yield timm.models.SwinTransformer(32, window_size=4, **swin), (1, 2), 3
    yield timm.models.ConvNeXt(depths=(1, 1, 2, 1), dims=(8, 8, 8, 8), ls_init_value=1), (2, 3), 5
    yield timm.models.MlpMixer(img_size=(32, 64), num_blocks=2, embed_dim=8), (1,), 2
    yield SwinTransformer([4, 4], window_size=[4, 4], **swin), (1, 2), 3
    yield ConvNeXt([CNBlockConfig(8, 8, 2), CNBlockConfig(8, None, 1)], layer_scale=1), (2, 3), 3
    yield ResNet(BasicBlock, [2, 1, 1, 1]), (2, 3), 5


def test_maps_are_pooled_over_their_positions_wherever_the_channels_are():
    for model, positions, count in cubes():
        x, seen = torch.randn(8, 3, 32, 64 if positions == (1,) else 32), []
        features = lamina.capture(model, x)
        assert len(features) == count
        for name in features:
            model.get_submodule(name).register_forward_hook(lambda _, __, h, to=seen: to.append(h.clone()))
        model.eval()(x)
        same(features, [hidden.mean(positions) for hidden in seen])


def test_the_blocks_are_found_within_a_sequence_of_embedding_encoder_and_head():
    model = nn.Sequential(nn.Embedding(9, 6), encoder(True), nn.Linear(6, 2))
    assert list(lamina.capture(model, torch.randint(9, (3, 4)))) == ["1.layers.0", "1.layers.1"]


def test_a_convolution_over_time_is_pooled_over_time():
    model, x = nn.Sequential(nn.Conv1d(2, 5, 1), nn.ReLU()), torch.randn(5, 2, 5)
    same(lamina.capture(model, x), [hidden.mean(2) for hidden in outputs(model, x)])
    same(lamina.capture(model, x, pooling=lambda h: h.amax(2)), [hidden.amax(2) for hidden in outputs(model, x)])


def test_a_module_that_is_called_twice_gives_two_layers():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = nn.Linear(4, 4)

        def forward(self, x):
            return self.block(self.block(x))

    model, x = Twice(), torch.randn(3, 4)
    for holder, names in ((model, ["block#1", "block#2"]), (nn.Sequential(model.block, model.block), ["0", "1"])):
        features = lamina.capture(holder, [x[:2], x[2:]])
        assert list(features) == names
        same(features, outputs([model.block] * 2, x))


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda model: torch.compile(model, backend="eager")])
def test_a_wrapper_changes_no_name_and_no_value(wrap):
    model, x = encoder(True).eval(), torch.randn(3, 4, 6)
    expected, wrapped = [hidden.mean(1) for hidden in outputs(model.layers, x)], wrap(model)
    own = [name for name, module in wrapped.named_modules() if isinstance(module, nn.TransformerEncoderLayer)]
    for layers in (None, own, "layers.*", model.layers):
        features = lamina.capture(wrapped, x, layers)
        assert list(features) == ["layers.0", "layers.1"]
        same(features, expected)


def test_half_precision_is_pooled_in_float32():
    model = nn.Sequential(nn.Linear(1, 1, bias=False)).half()
    model[0].weight.fill_(1)
    batch = {"x": torch.full((2, 9, 1), 6e4), "attention_mask": torch.arange(9) < torch.tensor([[9], [5]])}
    same(lamina.capture(model, batch), [[[6e4], [6e4]]])


@pytest.mark.parametrize(
    ("model", "batches", "options", "message"),
    [
        (mlp(), iter([]), {}, "spent after one use"),
        (mlp(), TensorDataset(torch.ones(2, 4)), {}, "wrap it in a DataLoader"),
        (mlp(), [["a text"]], {}, "holds no tensor"),
        (mlp(), torch.ones(2, 4), {"layers": ["9"]}, "has no module '9'"),
        (mlp(), torch.ones(2, 4), {"layers": [1]}, "modules or their names"),
        (mlp(), torch.ones(2, 4), {"layers": 1}, "modules or their names"),
        (mlp(), torch.ones(2, 4), {"pooling": "maen"}, "did you mean 'mean'"),
        (encoder(True), torch.ones(2, 3, 6), {"layers": "layers.0.self_attn.out_proj"}, "does not call"),
        (encoder(True), [torch.ones(2, 3, 6), torch.ones(2, 4, 6)], {"pooling": "flatten"}, "differs between"),
        (encoder(False), DataLoader(torch.ones(4, 3, 6), batch_size=2), {}, "the model takes tokens first"),
        (nn.Sequential(nn.Flatten(0, 1), nn.Linear(4, 4)), torch.ones(2, 3, 4), {}, "with no axis for them"),
        (nn.Sequential(nn.Conv2d(1, 2, 1)), torch.ones(2, 1, 3, 3), {"pooling": "first"}, "no first token"),
        (mlp()[:1], {"x": torch.ones(2, 3, 4), "attention_mask": torch.eye(2)}, {}, "its padding is unknown"),
        (mlp()[:1], {"x": torch.ones(2, 3, 4), "attention_mask": torch.zeros(2, 3)}, {}, "all padding"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_its_cure(model, batches, options, message):
    with pytest.raises(ValueError, match=message):
        lamina.capture(model, batches, **options)


def test_a_block_that_a_list_repeats_gives_a_layer_for_each_place():
    model, x = encoder(True).eval(), torch.randn(3, 4, 6)
    model.layers = nn.ModuleList([*model.layers] * 2)
    same(lamina.capture(model, x), [hidden.mean(1) for hidden in outputs(model.layers, x)])


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("attn_mask", lambda mask: mask),
        ("input_masks", lambda mask: mask == 0),
        ("src_mask", lambda mask: mask[:, None, None]),
        ("lengths", lambda mask: mask.sum(1)),
    ],
)
def test_padding_is_left_out_under_its_other_usual_names(name, form):
    model, texts = nn.Sequential(nn.Linear(4, 4)), [torch.randn(length, 4) for length in LENGTHS]
    model.forward = lambda x, **_: model[0](x)
    x, mask = padded(texts, "right")
    features = lamina.capture(model, {"x": x, name: form(mask)})
    same(features, [torch.stack([model[0](text).mean(0) for text in texts])])


def test_attention_to_equal_copies_of_a_sequence_tells_its_padding():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.attention = nn.LayerNorm(4), nn.MultiheadAttention(4, 2, batch_first=True)

        def forward(self, x):
            return self.attention(self.norm(x), self.norm(x), x, key_padding_mask=(x == 0).all(-1))[0]

    model, texts = Block(), [torch.randn(length, 4) for length in LENGTHS]
    features = lamina.capture(model, padded(texts, "right")[0], "")
    same(features, [torch.stack([model(text).mean(0) for text in texts])])


def test_a_mask_that_would_not_reach_the_model_is_refused():
    x, mask = padded([torch.randn(length, 6) for length in LENGTHS], "right")
    with pytest.raises(ValueError, match=r"would not get the batch's `attention_mask`.*src_key_padding_mask"):
        lamina.capture(encoder(True), {"src": x, "attention_mask": mask})


def test_a_pooling_of_one_s_own_finds_the_padding_where_the_batch_has_it():
    from transformers import AutoConfig, AutoModel

    model = AutoModel.from_config(AutoConfig.for_model("gpt2", vocab_size=9, n_embd=6, n_layer=2, n_head=2)).eval()
    ids, mask = padded([torch.randint(1, 9, (length,)) for length in LENGTHS], "left")
    batch = {"input_ids": ids, "attention_mask": mask}
    features = lamina.capture(model, batch, "h.0", pooling=lambda hidden: hidden[:, -1])
    same(features, [model(**batch, output_hidden_states=True).hidden_states[1][:, -1]])
