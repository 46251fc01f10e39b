"""A single token as text that is safe to show."""

import re
from typing import Any

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
"""SentencePiece's name for a byte."""
_STRAY = range(0xDC80, 0xDD00)
"""Where Python puts the bytes that are no whole character."""


def piece(tokenizer: Any, token: int) -> str:
    """In quotes, so that its spaces show. `tokenizer` is one of transformers."""
    if token >= len(tokenizer) or (name := tokenizer.convert_ids_to_tokens(token)) is None:
        return f"token {token}"
    # Many tokenizers drop the space before a text's first word, so the token is decoded after another.
    lead = tokenizer.encode("a", add_special_tokens=False)
    start, whole = (tokenizer.decode(ids, clean_up_tokenization_spaces=False) for ids in (lead, [*lead, token]))
    text = whole.removeprefix(start)
    if token in tokenizer.all_special_ids:
        text = name
    elif "\ufffd" in text and "\ufffd" not in name:
        text = _bytes_of(name).decode(errors="surrogateescape") or text
    return f'"{printable(text)}"'


def _bytes_of(name: str) -> bytes:
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    if match := _BYTE.fullmatch(name):
        return bytes.fromhex(match[1])
    values = {letter: value for value, letter in bytes_to_unicode().items()}
    return bytes(map(values.__getitem__, name)) if values.keys() >= set(name) else b""


def printable(text: str) -> str:
    """With Python's escapes for all that a terminal would obey or a reader could not see."""
    return "".join(map(_escaped, text))


def _escaped(letter: str) -> str:
    if ord(letter) in _STRAY:
        return f"\\x{ord(letter) - 0xDC00:02x}"
    if letter.isprintable() and letter != "\\":
        return letter
    # From 128 on, `\x` is kept for bytes.
    return f"\\u{ord(letter):04x}" if 127 < ord(letter) < 256 else letter.encode("unicode_escape").decode()
