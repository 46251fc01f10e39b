"""Which encoding a file's bytes are in, for study files and data alike."""

from collections.abc import Iterable

import chardet

_HEAD, _PIECE = 4_096, 256
_ERAS = chardet.EncodingEra.ALL & ~chardet.EncodingEra.MAINFRAME & ~chardet.EncodingEra.LEGACY_REGIONAL
_LOOKALIKES = ("utf-7", "hz", "iso8859-3", "iso8859-4", "iso8859-10", "iso8859-14", "iso8859-15", "mac-cyrillic")
"""Rare encodings, for which a short file in a common one is easily taken."""


def encoding_of(blocks: Iterable[bytes]) -> str | None:
    """Python's name for it, or None if the bytes are not text. `blocks` are the whole file, in order."""
    found = chardet.detect(
        _excerpt(blocks), encoding_era=_ERAS, exclude_encodings=_LOOKALIKES, prefer_superset=True, compat_names=False
    )
    return found["encoding"]


def _excerpt(blocks: Iterable[bytes]) -> bytes:
    """The file without its long stretches of ASCII. chardet reads only a beginning, and an accent may come late."""
    kept, after_ascii = bytearray(), False
    for block in blocks:
        if len(kept) >= _HEAD and after_ascii and block.isascii():
            continue
        for start in range(0, len(block), _PIECE):
            piece = block[start : start + _PIECE]
            # The piece after a character's first byte may hold its second.
            if len(kept) < _HEAD or not (after_ascii and piece.isascii()):
                kept += piece
            after_ascii = piece.isascii()
        if len(kept) > chardet.DEFAULT_MAX_BYTES:
            break
    return bytes(kept)
