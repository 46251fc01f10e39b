"""Which encoding a file's bytes are in, for study files and data alike."""

from collections.abc import Iterable

import chardet

_HEAD, _PIECE = 4_096, 32
_ERAS = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO | chardet.EncodingEra.LEGACY_MAC
_LOOKALIKES = (
    *(f"iso8859-{part}" for part in (3, 4, 10, 14, 15)),
    *(f"mac-{region}" for region in ("cyrillic", "greek", "iceland", "latin2", "turkish")),
)
"""Rare encodings, for which a short file in a common one is easily taken."""


def encoding_of(blocks: Iterable[bytes]) -> str | None:
    """Python's name for it, or None if the bytes are not text. `blocks` are the whole file, in order."""
    found = chardet.detect(
        _excerpt(blocks), encoding_era=_ERAS, exclude_encodings=_LOOKALIKES, prefer_superset=True, compat_names=False
    )
    return found["encoding"]


def _excerpt(blocks: Iterable[bytes]) -> bytes:
    """The file without its long stretches of ASCII, which would drown the rest, or hide an accent that comes late."""
    head, kept, after_ascii = b"", bytearray(), False
    for block in blocks:
        head += block[: _HEAD - len(head)]
        if after_ascii and block.isascii():
            continue
        for start in range(0, len(block), _PIECE):
            piece = block[start : start + _PIECE]
            # The piece after a character's first byte may hold its second.
            if not (after_ascii and piece.isascii()):
                kept += piece
            after_ascii = piece.isascii()
        if len(kept) > chardet.DEFAULT_MAX_BYTES:
            break
    return head if kept.isascii() else bytes(kept)
