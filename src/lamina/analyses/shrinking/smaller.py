"""A model with fewer blocks, and how it is stored: its blocks' numbers, and the weights that have changed."""

import copy
from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import nn

from lamina.models.layered import LayeredModel
from lamina.models.network import Network
from lamina.store.records import read_record, write_record

BLOCKS_FILE, CHANGED_FILE = "blocks.json", "changed.safetensors"


def with_blocks(network: Network, blocks: Sequence[int]) -> LayeredModel:
    """A frozen copy, whose weights share the full model's memory until their `data` is replaced."""
    full = network.model
    if blocks[-1] > len(blocks):
        full.require("skipping")
    smaller = copy.deepcopy(full, {id(one): nn.Parameter(one.data, requires_grad=False) for one in full.parameters()})
    smaller.keep(blocks, {name: value.to(next(full.parameters()).device) for name, value in network.example().items()})
    return smaller


def save_smaller(smaller: LayeredModel, full: LayeredModel, blocks: Sequence[int], folder: Path) -> None:
    shared = {parameter.data_ptr() for parameter in full.parameters()}
    changed = {name: one for name, one in smaller.named_parameters() if one.data_ptr() not in shared}
    save_file({name: one.detach().cpu().contiguous() for name, one in changed.items()}, folder / CHANGED_FILE)
    write_record(folder / BLOCKS_FILE, {"blocks": list(blocks)})


def load_smaller(network: Network, folder: Path) -> tuple[LayeredModel, list[int]]:
    blocks = read_record(folder / BLOCKS_FILE)["blocks"]
    smaller = with_blocks(network, blocks)
    for name, values in load_file(folder / CHANGED_FILE).items():
        parameter = smaller.get_parameter(name)
        parameter.data = values.to(parameter)
    return smaller, blocks
