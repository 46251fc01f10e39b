"""Stretches of held-out text for a language model to continue."""

import numpy as np
import torch
from torch import Tensor

from lamina.analyses.generation.settings import Prompts
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError, notify
from lamina.models.network import Network
from lamina.tasks.language import Windows
from lamina.tasks.rows import tokenizer_of


def read_prompts(split: PreparedSplit, network: Network, options: Prompts) -> tuple[Tensor, Tensor]:
    """`[rows, prefix]` and what really follows, `[rows, length]`: spread evenly over the text, and not overlapping."""
    size, longest, name = options.prefix + options.length, tokenizer_of(network).longest, split.summary.split
    if size > longest:
        raise InputError(f"`prefix` and `length` add up to {size}, and the model takes {longest} tokens; lower one")
    tokens = Windows(split, network).tokens
    if not (count := min(options.prompts, len(tokens) // size)):
        problem = f"`prefix` and `length` add up to {size}, and the {name} text has {len(tokens)} tokens"
        raise InputError(f"{problem}; lower one, or raise the data set's `limit`")
    if count < options.prompts:
        notify(f"the {name} text is long enough for {count} of the {options.prompts} prompts")
    starts = np.arange(count) * (len(tokens) // count)
    stretches = torch.from_numpy(tokens[starts[:, None] + np.arange(size)].astype(np.int64))
    stretches = stretches.to(next(network.model.parameters()).device)
    return stretches[:, : options.prefix], stretches[:, options.prefix :]
