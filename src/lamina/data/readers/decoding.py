"""A file's text, a piece at a time, whatever its compression, encoding and line endings."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from lamina.errors import InputError, notify
from lamina.text import encoding_of

LONGEST_ROW = 20_000_000
"""The most characters of a line, or of a row that spans lines."""

_BLOCK = 2**18
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive, or a spreadsheet other than .xlsx; unpack it, or save it as .xlsx or CSV",
    rb"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password; save it as .xlsx without one, or as CSV",
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded; for CIFAR, use the binary version",
}
_BREAK = re.compile(r"\r(?<!\r\r)\r*+\n")
"""A file that was converted twice has two carriage returns."""


def read_bytes(path: Path, size: int = -1) -> bytes:
    """The content, or its beginning, unpacked if it is gzipped."""
    return next(_unpacked(path, size), b"")


def read_text(path: Path, encoding: str | None) -> str:
    """A file that is one row."""
    text = ""
    for block in TextFile(path, encoding).blocks():
        if len(text := text + block) > LONGEST_ROW:
            raise too_long(str(path), "text")
    return text


def too_long(where: str, what: str, most: int = LONGEST_ROW, cure: str = "shorten it, or split it") -> InputError:
    return InputError(f"{where}: this {what} is over the limit of {most:,} characters; {cure}")


class TextFile:
    """Each pass reads the file again. Lines end in a line feed alone."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        head = read_bytes(path, 4)
        for start, problem in _NOT_TEXT.items():
            if re.match(start, head):
                raise InputError(f"{path} is {problem}")
        if (found := encoding or encoding_of(_unpacked(path, _BLOCK))) is None:
            raise InputError(f"{path} is not text, or any known format; write a `reader`, or set `encoding`")
        self.path, self._encoding, self._guessed = path, found, not encoding and not found.startswith("utf")

    def blocks(self) -> Iterator[str]:
        """Pieces of any length, in order."""
        line, held = 1, ""
        for piece in self._decoded():
            # What these characters mean depends on what follows them.
            text = held + piece
            body = text.rstrip("\r\n\0\x1a") if piece else text.rstrip("\0\x1a")
            held = text[len(body) :]
            if len(held) > LONGEST_ROW:
                raise too_long(f"{self.path}, line {line}", "gap", cure="remove it")
            # Joined files keep their byte-order marks.
            body = _BREAK.sub("\n", body).replace("\r", "\n").replace("\n\ufeff", "\n")
            body = body.lstrip("\ufeff") if line == 1 else body
            if "\0" in body:
                line += body.count("\n", 0, body.index("\0"))
                problem = "there is a NUL, which is not text; remove it, or write a `reader`"
                raise InputError(f"{self.path}, line {line}: {problem}")
            if self._guessed and not body.isascii():
                self._tell_encoding(body, line)
            line += body.count("\n")
            yield body

    def lines(self) -> Iterator[str]:
        """Without their breaks. The last is what follows the last break, and may be empty."""
        count, rest = 0, ""
        for block in self.blocks():
            lines = block.split("\n")
            lines[0] = rest + lines[0]
            if len(lines[0]) > LONGEST_ROW:
                raise too_long(f"{self.path}, line {count + 1}", "line")
            rest = lines.pop()
            count += len(lines)
            yield from lines
        yield rest

    def start(self) -> str:
        """The first few characters that are not blank."""
        return next((block.lstrip()[:100] for block in self.blocks() if block.strip()), "")

    def _decoded(self) -> Iterator[str]:
        """Only the last piece is empty."""
        decoder, line = codecs.getincrementaldecoder(self._encoding)(), 1
        try:
            for block in _unpacked(self.path, _BLOCK):
                if text := decoder.decode(block):
                    line += text.count("\n")
                    yield text
            yield from filter(None, [decoder.decode(b"", final=True)])
        except UnicodeError as error:
            line += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
            problem = f"this is not {self._encoding}; save the file as UTF-8, or set `encoding`"
            raise InputError(f"{self.path}, line {line}: {problem}") from None
        yield ""

    def _tell_encoding(self, text: str, line: int) -> None:
        self._guessed = False
        number, shown = next((n, one) for n, one in enumerate(text.split("\n"), line) if not one.isascii())
        word = next((word for word in shown.split() if not word.isascii()), shown)[:40]
        problem = f"the file is read as {self._encoding}, which gives '{word}'; if that is wrong, set `encoding`"
        notify(f"{self.path}, line {number}: {problem}")


def _unpacked(path: Path, size: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(3).startswith(b"\x1f\x8b\x08") else file
            yield from iter(lambda: stream.read(size), b"")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}); replace it") from None
