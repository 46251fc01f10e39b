"""What plain transformers or timm gives for one input at a time, set against lamina's layers."""

import contextlib

import numpy as np
import torch
from torch.testing import assert_close

# One is far shorter than the others, which outrun the small models' sliding windows.
TEXTS = ["the good dog ran under the tree . a very bad cat sat on a mat", "bird", "a photo of the cat under a tree"]


@torch.no_grad()
def assert_plain_results(library, network):
    """The state and the logits at an inner layer and at the last, for each input alone and in a batch."""
    model = network.model
    images = np.random.default_rng(0).integers(0, 256, (2, 70, 70, 3), dtype=np.uint8)
    prepare, rows = (network.tokenizer, TEXTS) if network.tokenizer else (network.preprocess, list(images))
    batched = _layers(model, prepare(rows))
    assert len(batched) == 2
    for row, one in enumerate(rows):
        inputs = prepare([one])
        for layer, alone in _layers(model, inputs).items():
            hidden, logits = _plain(library, model, inputs, layer)
            for (our_hidden, our_logits), place in ((alone, 0), (batched[layer], row)):
                _assert_row(our_hidden[place], _laid_out_like(our_hidden, hidden)[0])
                if layer in model.readout_layers:
                    _assert_row(our_logits[place], logits[0])


def _layers(model, inputs):
    found = {}
    for layer, state in enumerate(model.states(model.embed(inputs)), start=1):
        if layer in (max(1, model.depth // 2), model.depth):
            found[layer] = state.hidden.clone(), model.readout(state) if layer in model.readout_layers else None
    return found


def _assert_row(ours, theirs):
    assert theirs.std() > 0
    assert_close(ours[: len(theirs)], theirs, rtol=0, atol=1e-3 * float(theirs.nan_to_num(neginf=0).abs().max()))


def _laid_out_like(ours, theirs):
    """lamina shows every layer of a model of stages as a map with its channels first."""
    if ours.ndim == 3 or ours.shape[1:] == theirs.shape[1:]:
        return theirs
    return theirs.movedim(-1, 1).reshape(1, *ours.shape[1:])


def _plain(library, model, inputs, layer):
    """The layer's state, and the logits if the last block gave that state."""
    given, last = (_module(library, model, model.blocks[place]) for place in (layer - 1, -1))
    seen = []

    def replace(_, __, output):
        return (seen[0], *output[1:]) if isinstance(output, tuple | list) else seen[0]

    with contextlib.ExitStack() as hooks:
        hooks.enter_context(given.register_forward_hook(lambda _, __, output: seen.append(_first(output).clone())))
        if model.shared_readout:
            hooks.enter_context(last.register_forward_hook(replace))
        if not hasattr(library, "config"):
            logits = library(inputs["pixels"])
            return seen[0], logits
        runs = library.get_encoder() if library.config.is_encoder_decoder else library
        output = runs(inputs.get("tokens", inputs.get("pixels")), output_hidden_states=True)
    if "tokens" in inputs and layer < model.depth:
        # The library's own list shows that these are its layers. Some leave the embedding out of it.
        assert any(torch.equal(seen[0], state) for state in output.hidden_states[layer - 1 : layer + 1])
    if "logits" in output:
        return seen[0], output.logits
    places = {"first": 0, "last": -1}
    top = output.last_hidden_state
    return seen[0], model.linears[0](top[:, places[model.reads]] if model.reads in places else top.mean(dim=1))


def _first(output):
    return output[0] if isinstance(output, tuple | list) else output


def _module(library, model, block):
    """A body that has no class with a head is the whole of the library's model."""
    name = next(name for name, module in model.network.named_modules() if module is block)
    modules = dict(library.named_modules())
    return modules[name] if name in modules else modules[name.partition(".")[2]]
