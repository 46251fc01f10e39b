"""Loading weights by name, with an account of all that does not fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass

from torch import Tensor, nn

from lamina.errors import a_few

StateDict = Mapping[str, Tensor]


@dataclass(frozen=True)
class Mismatch:
    """Names of weights."""

    missing: Sequence[str] = ()
    unexpected: Sequence[str] = ()
    misshapen: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.missing or self.unexpected or self.misshapen)

    def without(self, names: Sequence[str]) -> "Mismatch":
        return Mismatch(*([name for name in kind if name not in names] for kind in astuple(self)))

    def __str__(self) -> str:
        kinds = {"missing": self.missing, "unknown to the model": self.unexpected, "of another shape": self.misshapen}
        return "; ".join(f"{len(names)} {kind} ({a_few(sorted(names), 3)})" for kind, names in kinds.items() if names)


def is_under(name: str, modules: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


def load_by_name(network: nn.Module, weights: StateDict) -> Mismatch:
    own = network.state_dict(keep_vars=True)
    misshapen = [name for name, value in weights.items() if name in own and own[name].shape != value.shape]
    fitting = {name: value for name, value in weights.items() if name not in misshapen}
    missing, unexpected = network.load_state_dict(fitting, strict=False)
    # A tied weight has several names, and files hold only one of them.
    given = {id(own[name]) for name in weights if name in own}
    return Mismatch([name for name in missing if id(own[name]) not in given], unexpected, misshapen)
