"""Plain text: running text, and lines that each start with a label."""

import re
from collections.abc import Iterator

from lamina.data.readers.decoding import TextFile
from lamina.data.source import SourceRows, Table, column_of
from lamina.data.spool import Spool, in_chunks
from lamina.study.schema.prepare import Reading

_TREC = re.compile(r"([A-Z]+):(\w+)\s+(.*)")
_MARKED = re.compile(r"__label__(\S+)\s+(?!\s|__label__)(.*)")
_NUMBERED = re.compile(r"([-+]?[0-9]+(?:\.[0-9]+)?) +(.*)")
_ANY = re.compile(r"(\S+)\s+(.*)")


def read_running_text(file: TextFile, *, last: bool) -> SourceRows:
    """One row for each line, with its line break. A file that others follow always ends in one."""

    def rows() -> Iterator[str]:
        line = next(lines := file.lines())
        for following in lines:
            yield f"{line}\n"
            line = following
        if line:
            yield line if last else f"{line}\n"

    def place(row: int) -> str:
        return f"{file.path}, line {row + 1}"

    texts = Spool(rows())
    return SourceRows(len(texts), place, {"text": texts}, columns={"text": "'text'"}, reads_on=True)


def read_bare_lines(file: TextFile) -> Table:
    """A text on each line that is not blank."""
    numbers = Spool(number for number, line in enumerate(file.lines(), 1) if line.strip())
    texts = column_of("text", Spool(line for line in file.lines() if line.strip()))
    return Table(str(file.path), len(numbers), [texts], lambda row: f"{file.path}, line {numbers[row]}", file.path)


def read_labelled_lines(file: TextFile, reading: Reading) -> Table | None:
    """TREC's `COARSE:fine text`, fastText's `__label__x text`, or a number and a text; None for anything else.

    Any other first word is a label only if the user says `label: 0`, since unlabelled lines start with words too.
    """

    def lines() -> Iterator[tuple[int, str]]:
        return ((number, line.lstrip()) for number, line in enumerate(file.lines(), 1) if line.strip())

    forms, first = [_TREC, _MARKED, _NUMBERED], next(lines(), (0, ""))[1]
    if reading.label == 0 and not ("\t" in first or re.match(r"\S*[,;|]", first)):
        forms.append(_ANY)
    form = next((f for f in forms if sum(1 if f.fullmatch(line) else -1 for _, line in lines()) > 0), None)
    if form is None:
        return None
    numbers, labels, texts, fine = Spool[int](), Spool[str | None](), Spool[str](), Spool[str | None]()
    for chunk in in_chunks(lines(), lambda numbered: len(numbered[1])):
        # A line of another form keeps its place, and is then refused for its missing label.
        matches = [(form.fullmatch(line), line) for _, line in chunk]
        numbers.add_chunk([number for number, _ in chunk])
        labels.add_chunk([match and match[1] for match, _ in matches])
        texts.add_chunk([match[form.groups] if match else line for match, line in matches])
        if form is _TREC:
            fine.add_chunk([match and f"{match[1]}:{match[2]}" for match, _ in matches])
    columns = [column_of("label", labels), column_of("text", texts), *([column_of("fine_label", fine)] if fine else [])]
    return Table(str(file.path), len(numbers), columns, lambda row: f"{file.path}, line {numbers[row]}", file.path)
