"""A text, or a pair of texts: stored as they are, and tokenised once for each network."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lamina.data.copies import NO_DIGEST, digest
from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices, SourceRows
from lamina.errors import InputError, notify
from lamina.inputs.kind import Input, Write, by_length
from lamina.study.schema.prepare import Reading

if TYPE_CHECKING:
    from lamina.models.layered import Inputs
    from lamina.models.tokens import Encoded, Tokenizer

BATCH_TOKENS = 1024
"""Beyond this a CPU gains no speed, and memory grows."""
TELLING_LINE = 50
"""In running text, a line with fewer characters may recur by chance, and does not count as overlap."""
_CHUNK = 4_096


class Texts(Input):
    def __init__(self, split: PreparedSplit, tokenizer: "Tokenizer") -> None:
        pairs = split.texts(column="text_pair") if split.has("text_pair") else None
        self._tokenizer, self._encoded = tokenizer, encode_rows(split, tokenizer, split.texts(), pairs)

    @staticmethod
    def digests(source: SourceRows, reading: Reading, threads: int) -> Iterator[int]:
        return _digests(source.values, reading)

    @staticmethod
    def store(source: SourceRows, rows: Indices, reading: Reading, threads: int, write: Write) -> dict[str, Any]:
        write(lambda batch: {"digest": list(_digests(batch, reading))}, _CHUNK)
        return {}

    def __call__(self, rows: Indices) -> "Inputs":
        return self._tokenizer.pad(self._encoded, rows)

    def groups(self, rows: Indices, scale: int) -> Iterator[list[Indices]]:
        return by_length(rows, self._encoded.lengths, BATCH_TOKENS, scale)


def encode_rows(
    split: PreparedSplit, tokenizer: "Tokenizer", texts: Sequence[str], pairs: Sequence[str] | None = None
) -> "Encoded":
    """`texts` are in the order of the split's rows, with equally many for each."""
    about = split.summary
    encoded = tokenizer.encode(texts, pairs, about.max_length)
    if len(empty := np.flatnonzero(encoded.lengths == 0)):
        row = f"row {split.column('sample_id')[empty[0] * about.rows // len(texts)] + 1} of the {about.split} data"
        raise InputError(f"{row} gives this model no token; remove it, or give it a text")
    if encoded.truncated:
        share = f"{encoded.truncated:,} of the {len(texts):,} {about.split} texts"
        notify(f"{share} are cut short at {tokenizer.length(about.max_length)} tokens")
    return encoded


def _digests(values: Mapping[str, Sequence[str]], reading: Reading) -> Iterator[int]:
    shortest = TELLING_LINE if reading.traits.predicts_next_token else 0
    # Texts that are encoded alone make the same pair in either order.
    ordered = sorted if reading.traits.embeds else list
    for texts in zip(*(values[role] for role in ("text", "text_pair") if role in values), strict=True):
        content = "\0".join(ordered(" ".join(text.split()) for text in texts))
        yield NO_DIGEST if len(content) < shortest else digest(content.encode())
