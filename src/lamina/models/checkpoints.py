"""A user's own weights, loaded strictly."""

from dataclasses import replace
from pathlib import Path

from lamina.errors import InputError
from lamina.models.head import outputs_for
from lamina.models.network import Blueprint, Network
from lamina.models.state_dicts import StateDict, is_under
from lamina.models.weight_names import cure_for, find_model, settled


def load_checkpoint(network: Network, blueprint: Blueprint, tensors: StateDict, path: Path) -> Network:
    """Every weight must be there, except that the head may be absent as a whole."""
    model, outputs = network.model, network.outputs
    found = find_model(tensors, model, blueprint.settings.weights_key, path)
    weights = found.weights
    if model.classifiers and (last := weights.get(f"{model.classifiers[0]}.weight")) is not None:
        outputs = outputs_for(network, last)
    mismatch = model.load_weights(weights)
    deciding = [name for name in model.network.state_dict() if is_under(name, model.classifiers or model.head)]
    headless = any(name in mismatch.missing for name in deciding) and not any(name in weights for name in deciding)
    unfilled = [name for name in mismatch.missing if headless and is_under(name, model.head)]
    mismatch = replace(mismatch, missing=[name for name in mismatch.missing if name not in unfilled])
    if mismatch := settled(mismatch, found, model, blueprint, headless=headless):
        raise InputError(
            f"{path} does not fit the model. Of the weights, {mismatch}. "
            f"Name the architecture, and give the `args`, that the checkpoint was made with{cure_for(mismatch)}"
        )
    return replace(network, has_trained_head=not headless, outputs=outputs, unfilled=unfilled, own_head=True)
