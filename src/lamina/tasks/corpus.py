"""The tokens of a split of running text. A step stores them, and all that run a model on it map that file."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.data.prepared import PreparedSplit
from lamina.models.network import Network
from lamina.models.tokens import Tokenizer
from lamina.store.records import read_record, write_record
from lamina.tasks.rows import tokenizer_of

DEFAULT_WINDOW = 1024
_TOKENS_FILE, _ABOUT_FILE = "tokens.npy", "tokens.json"


def store_tokens(split: PreparedSplit, tokenizer: Tokenizer, folder: Path) -> None:
    np.save(folder / _TOKENS_FILE, _tokenised(split, tokenizer))
    write_record(folder / _ABOUT_FILE, _about(split, tokenizer))


def tokens_of(split: PreparedSplit, network: Network) -> NDArray[np.int32]:
    """With a `limit`, at least those of its windows. A text or a tokenizer that no step foresaw is tokenised now."""
    tokenizer = tokenizer_of(network)
    about = _about(split, tokenizer) if network.corpora else None
    for folder in network.corpora:
        if read_record(folder / _ABOUT_FILE) == about:
            return tokenizer.checked(np.load(folder / _TOKENS_FILE, mmap_mode="r"))
    return _tokenised(split, tokenizer)


def _tokenised(split: PreparedSplit, tokenizer: Tokenizer) -> NDArray[np.int32]:
    about = split.summary
    most = about.windows and about.windows * (about.max_length or DEFAULT_WINDOW)
    return tokenizer.stream("".join(split.texts()), most)[:most]


def _about(split: PreparedSplit, tokenizer: Tokenizer) -> dict[str, Any]:
    """A view on some of a split's rows has the split's id."""
    return {"split": split.id, "rows": len(split), "tokenizer": tokenizer.digest()}
