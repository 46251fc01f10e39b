"""Plain text: running text, and lines that each start with a label."""

import re
from pathlib import Path

from lamina.data.source import Reading, SourceRows
from lamina.data.table import Table, column_of

_TREC = re.compile(r"([A-Z]+):(\w+)\s+(.*)")
_MARKED = re.compile(r"__label__(\S+)\s+(?!\s|__label__)(.*)")
_NUMBERED = re.compile(r"([-+]?[0-9]+(?:\.[0-9]+)?) +(.*)")
_ANY = re.compile(r"(\S+)\s+(.*)")


def read_running_text(path: Path, text: str, *, last: bool) -> SourceRows:
    """One row for each line, with its line break. A file that others follow always ends in one."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text if last or text.endswith("\n") or not text else f"{text}\n")
    return SourceRows(len(lines), lambda row: f"{path}, line {row + 1}", {"text": lines}, columns={"text": "'text'"})


def read_labelled_lines(path: Path, text: str, reading: Reading) -> Table | None:
    """TREC's `COARSE:fine text`, fastText's `__label__x text`, or a number and a text; None for anything else.

    Any other first word is a label only if the user says `label: 0`, since unlabelled lines start with words too.
    """
    lines = [(number, line.lstrip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    forms = [_TREC, _MARKED, _NUMBERED]
    if reading.label == 0 and not any("\t" in line or re.match(r"\S*[,;|]", line) for _, line in lines[:1]):
        forms.append(_ANY)
    form = next((f for f in forms if 2 * sum(bool(f.fullmatch(line)) for _, line in lines) > len(lines)), None)
    if form is None:
        return None
    # A line of another form keeps its place, and is then refused for its missing label.
    matches = [(form.fullmatch(line), line) for _, line in lines]
    columns = [
        column_of("label", [match and match[1] for match, _ in matches]),
        column_of("text", [match[form.groups] if match else line for match, line in matches]),
    ]
    if form is _TREC:
        columns.append(column_of("fine_label", [match and f"{match[1]}:{match[2]}" for match, _ in matches]))
    return Table(str(path), len(lines), columns, lambda row: f"{path}, line {lines[row][0]}", path)
