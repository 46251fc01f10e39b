"""Whether a table starts with its columns' names, and in which row."""

from collections import Counter
from collections.abc import Sequence, Set

from lamina.data.cells import is_number, tidy
from lamina.data.columns import USUAL_NAMES
from lamina.data.readers.records import Record, Records
from lamina.data.source import Place, plain_name
from lamina.data.tags import TAG_COLUMNS, WORD_COLUMNS
from lamina.errors import InputError, notify
from lamina.registry import is_input_file
from lamina.study.schema.prepare import Reading

_TITLE_ROWS = 10


def find_header(records: Sequence[Record], reading: Reading, at: Place) -> int | None:
    """The header's index among a file's first records. Any before it are a title."""
    if reading.header is False:
        return None
    given = {plain_name(key) for key in reading.given.values() if isinstance(key, str)}
    usual = USUAL_NAMES | {*WORD_COLUMNS, *TAG_COLUMNS} if reading.traits.has_tags else USUAL_NAMES
    several = Records(lambda: records).usual_width > 1
    wide = [row for row, record in enumerate(records[:_TITLE_ROWS]) if len(_filled(record)) > several] or [0]
    for row in wide:
        names = {plain_name(cell) for cell in _filled(records[row])}
        if given and given <= names:
            return row
        # Only a title may be passed over, and a title is narrower than the table.
        titled = all(len(_filled(record)) < len(names) for record in records[:row])
        if not given and len(names & usual) > (not titled) and _could_be_header(records, row, usual):
            return row
    row = wide[0]
    if reading.header or given:
        return row
    first, body = records[row][1], [cells for _, cells in records[row + 1 :]]
    below = [[text for one in body for text in map(str.strip, one[i : i + 1]) if text] for i in range(len(first))]
    plausible = _could_be_header(records, row) or _numbers_the_columns(first, below)
    if not plausible and not _stands_apart(first, below):
        return None
    typed = any(
        tidy(cell) and cells and (all(map(is_number, cells)) or all(map(is_input_file, cells)))
        for cell, cells in zip(first, below, strict=True)
    )
    sentences = sum(any(len(cell.split()) > 3 for cell in one) for one in body)
    if plausible and (typed or sentences > max(1, len(body) / 2)):
        problem = f"is read as the header ({', '.join(first)[:200]}); set `header` to confirm or change that"
        notify(f"{at(records[row][0])} {problem}")
        return row
    raise InputError(
        f"{at(records[row][0])}: cannot tell whether this is a header or a row ({', '.join(first)[:200]}); "
        "set `header` to true or false"
    )


def _could_be_header(records: Sequence[Record], row: int, names: Set[str] = USUAL_NAMES) -> bool:
    """A header's cells are no numbers, files or sentences, and are not among the values below them."""
    top = records[row][1]
    below = [cells for _, cells in records[row + 1 :] if cells != top]
    usual = len(names & set(map(plain_name, top)))
    if usual > 1:
        return True
    return not any(
        is_number(cell)
        or is_input_file(cell.strip())
        or (len(cell.split()) > 4 and not usual)
        or sum(cells[index : index + 1] == [cell] for cells in below) > (len(below) / 100 if usual else 0)
        for index, cell in enumerate(top)
        if cell.strip()
    )


def _numbers_the_columns(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """As pandas does for columns without names, perhaps after an index."""
    names = list(first if first[0] else first[1:])
    has_words = any(cells and not any(map(is_number, cells)) for cells in below)
    return has_words and names == [str(i) for i in range(len(names))]


def _stands_apart(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a cell is a word that its column never repeats, though nearly all the column's other values recur."""
    if any(is_number(cell) or is_input_file(cell.strip()) for cell in first):
        return False
    for cell, cells in zip(first, below, strict=True):
        counts = Counter(cells)
        singles = list(counts.values()).count(1)
        if tidy(cell) and len(cells) > 3 and cell.strip() not in counts and 20 * singles < len(cells):
            return True
    return False


def _filled(record: Record) -> list[str]:
    return [cell for cell in record[1] if cell.strip()]
