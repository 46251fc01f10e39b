"""Bottleneck adapters (Houlsby et al. 2019)."""

from torch import Tensor, nn
from torch.nn.functional import gelu

from lamina.errors import InputError
from lamina.models.layered import LayeredModel


class Adapter(nn.Module):
    """x + W_up gelu(W_down x). `up` starts at zero, so tuning starts from the model's own function."""

    def __init__(self, width: int, bottleneck: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, bottleneck), nn.Linear(bottleneck, width)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, hidden: Tensor) -> Tensor:
        update: Tensor = self.up(gelu(self.down(hidden)))
        return hidden + update

    def follow(self, site: nn.Module, given: object, output: Tensor) -> Tensor:
        """A forward hook. It is a method so that a deep copy of the model calls the copy's own adapter."""
        adapted: Tensor = self(output)
        return adapted


def add_adapters(model: LayeredModel, layers: range, width: int, bottleneck: int) -> None:
    """Through hooks, so that the library's model keeps its weights' names, and its own forward pass has them too."""
    if not model.adapter_sites:
        raise InputError("the model names no `adapter_sites`; add them to its family, or remove `train.adapters`")
    for layer in layers:
        adapters = [Adapter(width, bottleneck) for _ in model.adapter_sites]
        model.adapters[str(layer)] = nn.ModuleList(adapters)
        for site, adapter in zip(model.adapter_sites, adapters, strict=True):
            model.blocks[layer - 1].get_submodule(site).register_forward_hook(adapter.follow)
