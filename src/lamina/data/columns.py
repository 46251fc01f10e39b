"""Which column of a table has which role: as the user says, or else as its name or its content leaves no doubt."""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from lamina.data.cells import is_number, tidy
from lamina.data.named_files import are_file_names
from lamina.data.source import Table, plain_name
from lamina.errors import InputError, notify, suggest
from lamina.registry import INPUTS, tasks_with
from lamina.study.schema.prepare import Reading
from lamina.traits import Traits

_LABELS = ("labels", "goldlabel", "class", "classindex", "target")
_SCORES = ("labels", "score", "similarityscore", "target")
_TEXTS = ("text", "sentence", "caption")
_PAIRS = (
    ("text", "textpair"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("#1string", "#2string"),
    ("text1", "text2"),
    ("texta", "textb"),
)
_HALVES = tuple(name for pair in _PAIRS for name in pair if name != "question")
_IDS = ("id", "idx", "index")
_ID = re.compile(r"(?i:(^|[\W_])(id|idx|index|uid|guid|uuid)$|^id[\W_]|^unnamed: 0$)|[a-z]I[dD]$")
_CLASS_ID = re.compile(r"(class|label|category|target)(id|idx|index)")
USUAL_NAMES = frozenset(
    {"label", "img", "filename", *INPUTS.entries, *_LABELS, *_SCORES, *_TEXTS, *_IDS, *itertools.chain(*_PAIRS)}
)
"""In the form of `plain_name`."""

_SAMPLE = 1_000


def choose_columns(table: Table, reading: Reading, pinned: Sequence[Path] = ()) -> dict[str, int]:
    """The index of each role's column."""
    task, roles, kind = reading.traits, reading.traits.columns, reading.kind
    chosen = {role: find_column(table, role, key, reading) for role, key in reading.given.items()}
    group = chosen.pop("group", None)
    if len(set(chosen.values())) < len(chosen):
        raise InputError(f"{table.name}: two of {', '.join(f'`{role}`' for role in chosen)} name the same column")

    def free() -> list[int]:
        return [i for i, column in enumerate(table.columns) if column.values and i not in chosen.values()]

    if not kind.in_cells and kind.name not in chosen:
        chosen[kind.name] = _media(table, reading, pinned)
    if "label" in roles and "label" not in chosen:
        nested = [i for i, column in enumerate(table.columns) if column.nested]
        for names in (["label"], _SCORES if task.label == "number" else _LABELS):
            if len(named := _named(table, free() + nested, names)) == 1:
                chosen["label"] = named[0]
                break
    if "text" in roles and "text" not in chosen:
        chosen |= _texts(table, free(), pairs="text_pair" in roles and "text_pair" not in chosen)
    if "label" in roles and "label" not in chosen:
        chosen["label"] = _label(table, free(), task)
    return chosen if group is None else chosen | {"group": group}


def is_label_by_name(table: Table, index: int, task: Traits) -> bool:
    return plain_name(table.columns[index].name) in ("label", *(_SCORES if task.label == "number" else _LABELS))


def describe(table: Table, index: int) -> str:
    name = table.columns[index].name
    return f"'{name}'" if name else f"column {index}"


def find_column(table: Table, role: str, key: str | int, reading: Reading) -> int:
    everything = range(len(table.columns))
    if isinstance(key, int):
        found = [key] if key in everything else []
    else:
        found = [i for i in everything if table.columns[i].name == key] or _named(table, everything, [plain_name(key)])
    names = [column.name for column in table.columns if column.name]
    if not found and isinstance(key, str) and names:
        raise InputError(f"{table.name}: `{role}` is '{key}', and there is no such column; {suggest(key, names)}")
    if len(found) != 1:
        problem = "several columns have that name" if found else "there is no such column"
        raise InputError(f"{table.name}: `{role}` is {key!r}, and {problem}; give an index: {_menu(table, everything)}")
    column, in_files = table.columns[found[0]], role == reading.kind.name and not reading.kind.in_cells
    in_lists = role == "label" or (role == "text" and reading.traits.has_tags)
    if not (column.values or (in_files and column.media) or (in_lists and column.nested)):
        needed = f"{reading.kind.noun} or their paths" if in_files else "one plain value in each row"
        raise InputError(f"{table.name}: `{role}` is {key!r}, which does not hold {needed}; choose another column")
    return found[0]


def _media(table: Table, reading: Reading, pinned: Sequence[Path]) -> int:
    kind, everything = reading.kind, range(len(table.columns))

    def has_suffixes(cells: Sequence[Any]) -> bool:
        return any(PurePath(tidy(cell)).suffix.lower() in kind.suffixes for cell in cells[:_SAMPLE])

    found = [i for i in everything if table.columns[i].media] or _where(table, everything, has_suffixes)
    unlabelled = [i for i in everything if not is_label_by_name(table, i, reading.traits)]
    found = found or _where(table, unlabelled, lambda cells: are_file_names(kind, cells, table.path, pinned))
    if not found:
        raise InputError(
            f"{table.name} has no column of {kind.noun}, and the task is {reading.task}; list their folder after it "
            f"under `files`, or for text, set `task` to one of: {', '.join(tasks_with(inputs=('text',)))}"
        )
    return _only(table, kind.name, _named(table, found, (kind.name, "img")) or found, found)


def _texts(table: Table, free: list[int], *, pairs: bool) -> dict[str, int]:
    prose = _where(table, free, _is_prose)
    for pair in _PAIRS if pairs else ():
        first, second = (_named(table, free, [name]) for name in pair)
        if len(first) == len(second) == 1:
            return {"text": first[0], "text_pair": second[0]}
    named = _named(table, free, _TEXTS)
    titled = [plain_name(table.columns[i].name) for i in prose][:1] in ([""], ["title"])
    if pairs and not named and len(prose) == 2 and titled:
        _tell(table, f"{describe(table, prose[0])} and {describe(table, prose[1])} are read as a pair of texts", "text")
        return {"text": prose[0], "text_pair": prose[1]}
    words = _where(table, free, _is_words)
    text = _only(table, "text", named or prose or words, free)
    if unread := ", ".join(describe(table, i) for i in prose if i != text):
        _tell(table, f"the text is read from {describe(table, text)}, and not from {unread}", "text")
    elif not named and ((not prose and len(free) > 1) or _named(table, [text], _HALVES)):
        _tell(table, f"the text is read from {describe(table, text)}", "text")
    return {"text": text}


def _label(table: Table, free: list[int], task: Traits) -> int:
    others = [i for i in free if not _is_id(table.columns[i].name)]
    fitting = _where(table, others, _is_classes if task.has_classes else _is_scores)
    label = _only(table, "label", [i for i in others if table.columns[i].classes] or fitting, free)
    _tell(table, f"the label is read from {describe(table, label)}", "label")
    return label


def _only(table: Table, role: str, found: Sequence[int], options: Sequence[int]) -> int:
    if len(found) == 1:
        return found[0]
    if not options:
        raise InputError(f"{table.name} has no column left for the {role}; add one, or check `task`")
    raise InputError(
        f"{table.name}: cannot tell which column is the {role}; check `task`, and set `{role}` to one of: "
        f"{_menu(table, options)}"
    )


def _tell(table: Table, choice: str, key: str) -> None:
    notify(f"{table.name}: {choice}; set `{key}` to confirm or change that")


def _menu(table: Table, indices: Sequence[int]) -> str:
    def entry(index: int) -> str:
        column = table.columns[index]
        return f"{index} ({column.name or repr(str(column.values()[0])[:30] if column.values else '')})"

    return ", ".join(map(entry, indices))


def _named(table: Table, indices: Sequence[int], names: Sequence[str]) -> list[int]:
    return [i for i in indices if plain_name(table.columns[i].name) in names]


def _where(table: Table, indices: Sequence[int], test: Callable[[Sequence[Any]], bool]) -> list[int]:
    return [i for i in indices if (values := table.columns[i].values) and test(values())]


def _is_id(name: str | None) -> bool:
    plain = plain_name(name)
    return plain in _IDS or bool(_ID.search(name or "") and not _CLASS_ID.fullmatch(plain))


def _is_words(cells: Sequence[Any]) -> bool:
    return any(isinstance(cell, str) and any(map(str.isalpha, cell)) for cell in cells[:_SAMPLE])


def _is_prose(cells: Sequence[Any]) -> bool:
    spread = itertools.islice(cells, 0, None, len(cells) // _SAMPLE + 1)
    sample = [cell[:_SAMPLE] for cell in spread if isinstance(cell, str) and cell.strip()]
    # Each letter of a script that is written without spaces counts as half a word.
    words = sum(
        sum(word[:1].isalpha() for word in cell.split()) + sum(c >= "\u2e80" for c in cell) / 2 for cell in sample
    )
    return words > 2 * len(sample) and len(set(sample)) > len(sample) / 5


def _is_classes(cells: Sequence[Any]) -> bool:
    filled = np.fromiter((hash(name) for cell in cells if (name := tidy(cell))), np.int64)
    filled.sort()
    kinds = 1 + int((filled[1:] != filled[:-1]).sum())
    return 2 * len(filled) > len(cells) and kinds <= max(len(filled) // 2, min(len(filled) - 1, 10))


def _is_scores(cells: Sequence[Any]) -> bool:
    sample = [tidy(cell) for cell in cells[:_SAMPLE]]
    counts_rows = len(sample) > 3 and sample in ([str(i + start) for i in range(len(sample))] for start in (0, 1))
    return 2 * sum(map(is_number, sample)) > len(sample) and not counts_rows
