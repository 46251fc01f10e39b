"""From a file's bytes to its text, whatever its compression, encoding and line endings."""

import codecs
import gzip
import re
import warnings
import zlib
from pathlib import Path

from lamina.errors import InputError, Notice

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a spreadsheet or a zip archive; save it as CSV, or unpack it",
    (
        b"\x80\x02",
        b"\x80\x03",
        b"\x80\x04",
        b"\x80\x05",
    ): "a pickle, which is never loaded; for CIFAR, use the binary version",
}
# Windows' Latin-1 has quotes and dashes where the standard one has control codes.
_WINDOWS = {code: bytes([code]).decode("cp1252", errors="ignore") or chr(code) for code in range(0x80, 0xA0)}


def read_bytes(path: Path, size: int = -1) -> bytes:
    """The content, or its beginning, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            packed = file.peek(3).startswith(b"\x1f\x8b\x08")
            return gzip.GzipFile(fileobj=file).read(size) if packed else file.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}); replace it") from None


def read_text(path: Path, encoding: str | None) -> str:
    """Lines end in a line feed alone."""
    content = read_bytes(path)
    for starts, problem in _NOT_TEXT.items():
        if content.startswith(starts):
            raise InputError(f"{path} is {problem}")
    known = next((name for mark, name in _MARKS if content.startswith(mark)), None) or encoding or _wide(content)
    try:
        text = content.decode(known or "utf-8")
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(known or "utf-8", errors="replace").count("\n") + 1
        if known:
            raise InputError(f"{path}, line {line}: this is not {known}; save the file as UTF-8") from None
        text = _western(content, f"{path}, line {line}")
    if "\0" in (text := text.rstrip("\0\x1a")):
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line}: there is a NUL, which is not text; remove it, or write a `reader`")
    # Joined files keep their byte-order marks, and a file that was converted twice has two carriage returns.
    return re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff").replace("\n\ufeff", "\n")


def _wide(content: bytes) -> str | None:
    """UTF-16 without a mark, which shows in the zero half of its ASCII characters."""
    even, odd = content[0:4096:2].count(0), content[1:4096:2].count(0)
    if max(even, odd) > min(len(content), 4096) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _western(content: bytes, where: str) -> str:
    if b"\0" in content:
        return content.decode("latin-1")
    foreign = sum(map(len, re.findall(rb"[\x80-\xff]+", content)))
    if sum(map(len, re.findall(rb"[\x80-\xff]{4,}", content))) > foreign / 3:
        raise InputError(f"{where}: this is neither UTF-8 nor Latin-1; set `encoding`, or save the file as UTF-8")
    if re.search(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|\xf0\x9f[\x80-\xbf]{2}", content):
        raise InputError(f"{where}: this is not UTF-8, though other parts of the file are; mend it, or set `encoding`")
    warnings.warn(f"{where}: this is not UTF-8, so the file is read as Latin-1; `encoding` sets another", Notice, 1)
    return content.decode("latin-1").translate(_WINDOWS)
