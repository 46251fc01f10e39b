"""Which axis of a tensor holds its channels. Shapes cannot say: a map may be as wide as it has channels."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from lamina.capturing.batches import tensors_in

_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
_FIRST = (*_CONVOLUTIONS, "batch_norm", "group_norm", "instance_norm")
_LAST = ("linear", "addmm", "embedding", "multi_head_attention_forward", "lstm", "gru", "rnn_tanh", "rnn_relu")
_AXES = dict.fromkeys(_FIRST, 1) | dict.fromkeys(_LAST, -1)


class Channels(TorchFunctionMode):
    """Follows a forward pass. Convolutions and linear maps say where the channels are, and the rest hand that on."""

    def __init__(self) -> None:
        super().__init__()
        self._axes: Any = WeakTensorKeyDictionary()
        self._seen: dict[int, set[int]] = defaultdict(set)

    def of(self, tensor: Tensor) -> int | None:
        """1 or -1, if the pass has shown it."""
        axis: int | None = self._axes.get(tensor)
        return axis

    def usual(self, dimensions: int) -> int | None:
        """For a tensor that no weight has touched: the model's one habit, or else PyTorch's."""
        habits = self._seen[dimensions] or {-1 if dimensions <= 3 else 1}
        return min(habits) if len(habits) == 1 else None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        for made in tensors_in(result):
            if name in _AXES:
                self._seen[made.ndim].add(_AXES[name])
                axes = {_AXES[name]}
            elif name in ("layer_norm", "rms_norm") and len(args[1]) == 1:
                axes = {-1}
            else:
                axes = {axis for given in tensors_in((args, kwargs)) if (axis := self._handed_on(given, made))}
            if len(axes) == 1:
                self._axes[made] = axes.pop()
        return result

    def _handed_on(self, given: Tensor, made: Tensor) -> int | None:
        if (axis := self.of(given)) is None or min(given.ndim, made.ndim) < 2:
            return None
        base = given if given._base is None else given._base
        if made is not given and made._base is base:
            # A view, in which the channels keep their stride wherever they go.
            fitting = (to for to in (axis, -axis) if made.stride(to) == given.stride(axis) and made.shape[to] > 1)
            return next(fitting, None)
        return axis if made.ndim == given.ndim or made.shape[axis] == given.shape[axis] else None
