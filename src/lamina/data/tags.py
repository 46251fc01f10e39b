"""Sentences with a tag for each word: finding them in a table, and checking the tags."""

import ast
import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from lamina.data import cells
from lamina.data.columns import describe, find_column
from lamina.data.source import Column, SourceRows, Table, plain_name
from lamina.data.spool import Spool
from lamina.errors import InputError, a_few, notify, suggest
from lamina.study.schema.prepare import Reading

WORD_COLUMNS = ("tokens", "words", "token", "word", "form", "text", "sentence")
TAG_COLUMNS = ("label", "labels", "tags", "tag", "nertags", "nertag", "ner", "upos", "postags", "pos")
"""Both are in the form of `plain_name`, the likeliest first."""
ENTITY_TAG = re.compile(r"O|(?P<place>[BIESLUM])(?:[-_](?P<kind>.+))?")
"""BIO, and its relatives that also mark an entity's last word, and an entity of one word."""
_ESCAPE = r"""\\(?:['"\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})"""
_ITEM = rf"""'(?:[^'\\\n]|{_ESCAPE})*+'|"(?:[^"\\\n]|{_ESCAPE})*+"|-?(?:0|[1-9][0-9]{{0,8}})"""
_WRITTEN_LIST = re.compile(rf"\[\s*(?:{_ITEM})(?:[,\s]++(?:{_ITEM}))*+\]")
"""As pandas and `datasets` write one into a CSV file."""


def marks_entities(tags: Collection[str]) -> bool:
    return all(map(ENTITY_TAG.fullmatch, tags))


def select_sentences(table: Table, reading: Reading) -> tuple[dict[str, int], SourceRows]:
    """The index of each role's column, and the rows. Their `text` is their `words`, with spaces between."""
    chosen = {role: find_column(table, role, key, reading) for role, key in reading.given.items()}
    for role, names in (("text", WORD_COLUMNS), ("label", TAG_COLUMNS)):
        if role not in chosen:
            chosen[role] = _infer(table, role, names, chosen.values())
    if chosen["text"] == chosen["label"]:
        raise InputError(f"{table.name}: `text` and `label` name the same column")
    declared = table.columns[chosen["label"]].classes
    name_of = functools.lru_cache(maxsize=2**16)(lambda cell: cells.class_name(cell, declared, declared or ()))

    def words_of(row: int, cell: Any) -> list[str]:
        if not (words := _items(cell, table.place(row))):
            raise InputError(f"{table.place(row)}: the sentence has no word; fill it in, or remove the row")
        if None in words:
            raise InputError(f"{table.place(row)}: word {words.index(None) + 1} of the sentence is missing; fill it in")
        return list(
            cells.texts(words, lambda _: table.place(row)) if set(map(type, words)) == {str} else map(str, words)
        )

    def tags_of(row: int, cell: Any, words: list[str]) -> list[str]:
        if len(tags := list(map(name_of, _items(cell, table.place(row))))) != len(words):
            raise InputError(
                f"{table.place(row)}: the sentence has {len(words)} words ({a_few(words, 6, ' ')}) and {len(tags)} "
                "tags; give each word one tag, or check `text` and `label`"
            )
        if blank := next((place for place, tag in enumerate(tags, 1) if tag in ("", "-100")), None):
            problem = f"word {blank} of the sentence, '{words[blank - 1][:60]}', has no tag"
            raise InputError(f"{table.place(row)}: {problem}; tag it, or set `label` to another column")
        return tags

    words = Spool(words_of(*numbered) for numbered in enumerate(_cells(table.columns[chosen["text"]])))
    pairs = zip(_cells(table.columns[chosen["label"]]), words, strict=True)
    tags = Spool(tags_of(row, *pair) for row, pair in enumerate(pairs))
    values: dict[str, Sequence[Any]] = {"text": Spool(map(" ".join, words)), "words": words, "tags": tags}
    columns = {role: describe(table, index) for role, index in chosen.items()}
    rows = SourceRows(table.count, table.place, values, declared, columns=columns)
    _check_layout(table, rows, guessed=reading.text is None and reading.label is None)
    return chosen, rows


def tags_in(rows: SourceRows) -> Counter[str]:
    return Counter(tag for tags in rows.values["tags"] for tag in tags)


def check_tags(source: SourceRows, classes: Sequence[str]) -> None:
    """`classes` are the training data's tags. A rare tag may occur in held-out sentences alone."""
    counts = tags_in(source)
    if unseen := [tag for tag in counts if tag not in classes]:
        where, folded = _where(source, unseen[0]), {name.casefold() for name in classes}
        if (
            2 * len(unseen) > len(counts)
            or unseen[0].casefold() in folded
            or (marks_entities(classes) and not marks_entities(unseen))
        ):
            problem = f"the tag '{unseen[0]}' is not in the training data, so correct it or check `label`"
            raise InputError(f"{where}: {problem}; {suggest(unseen[0], classes)}")
        words = sum(map(counts.__getitem__, unseen))
        notify(f"{where}: the training data lacks {a_few(unseen)}, so nothing learns the tags of {words:,} words")
    if not marks_entities(classes):
        if all(map(str.isdecimal, classes)):
            problem = "the tags are numbers, so there is no F1 by entity; for that, write them as in B-PER"
            notify(f"{source.place(0)}: {problem}")
        elif 2 * (counts["O"] + counts["o"]) > counts.total():
            strays = a_few([tag for tag in classes if not ENTITY_TAG.fullmatch(tag)], 4)
            notify(
                f"{source.place(0)}: most words are tagged O, but some tags ({strays}) are not written as in B-PER, so "
                "there is no F1 by entity, and accuracy is high even if no entity is found"
            )
        return
    opening = Counter(
        tag[0] for tags in source.values["tags"] for last, tag in zip(["O", *tags], tags, strict=False) if last == "O"
    )
    if opening["I"] > opening["B"]:
        notify(
            f"{source.place(0)}: most entities start with I, as in IOB1. F1 allows for that, but the accuracy of a "
            "model that starts them with B does not"
        )


def _infer(table: Table, role: str, names: Sequence[str], taken: Collection[int]) -> int:
    """Lists come before texts, which are split at their spaces."""
    free = [i for i, column in enumerate(table.columns) if (column.nested or column.values) and i not in taken]
    lists = [i for i in free if table.columns[i].nested]
    if role == "label" and len(lists) == 1:
        return lists[0]
    for options in (lists, free):
        if named := [i for name in names for i in options if plain_name(table.columns[i].name) == name]:
            if role == "label" and lists:
                choice = f"the tags are read from {describe(table, named[0])} (column {named[0]}, from 0)"
                notify(f"{table.name}: {choice}; set `label` to confirm or change that")
            return named[0]
    menu = ", ".join(describe(table, i) for i in lists or free)
    cure = f"check `task`, and set `{role}` to one of: {menu}" if free else "add one, or check `task`"
    raise InputError(
        f"{table.name}: cannot tell which column holds the {'tags' if role == 'label' else 'words'}; {cure}"
    )


def _cells(column: Column) -> Iterable[Any]:
    return (column.nested or column.values or list)()


def _items(cell: Any, where: str) -> list[Any]:
    if isinstance(cell, str) and _WRITTEN_LIST.fullmatch(cell.strip()):
        # NumPy leaves out the commas, and Python would then join the words into one.
        cell = [ast.literal_eval(item) for item in re.findall(_ITEM, cell)]
    if not isinstance(cell, list | tuple):
        cell = [] if cell is None else [cell] if isinstance(cell, dict) else str(cell).split()
    if odd := next((item for item in cell if isinstance(item, list | tuple | dict | bytes)), None):
        raise InputError(f"{where}: {str(odd)[:60]} is no word or tag; give a list of words, and a tag for each")
    return list(cell)


def _check_layout(table: Table, rows: SourceRows, *, guessed: bool) -> None:
    counts = tags_in(rows)
    if counts.total() == rows.count > 20:
        raise InputError(
            f"{table.name}: every sentence has one word; write a word and its tag on each line, with a tab between "
            "them, and a blank line only after each sentence"
        )
    words = {word for sentence in rows.values["words"][:1_000] for word in sentence}
    if guessed and (len(counts) > 2 * len(words) or (marks_entities(words) and len(counts) > len(words) > 1)):
        problem = f"the tags ({a_few(list(counts), 4)}) look like words, and the words like tags"
        raise InputError(f"{table.name}: {problem}; set `text` and `label` to their columns, counting from 0")
    # One mistyped tag would otherwise turn entities into plain tags, which have no F1.
    strays = [tag for tag in counts if not ENTITY_TAG.fullmatch(tag)]
    if strays and len(strays) < sum(tag[1:2] == "-" for tag in counts if tag not in strays):
        problem = f"the tag '{strays[0][:60]}' marks no entity as the others do"
        raise InputError(f"{_where(rows, strays[0])}: {problem}; write it as O, B-TYPE or I-TYPE")
    # With further negative numbers, tags are rather offsets, as to a word's head.
    if "-1" in counts and all(tag.isdecimal() for tag in counts if tag != "-1"):
        raise InputError(f"{_where(rows, '-1')}: the tag is -1, which marks a missing one; tag it, or name the tags")
    if strays:
        return
    # B-PER before I-Per would be two entities, of two kinds. Other tags, such as the Czech, may differ in case alone.
    kinds, first = Counter[str](), dict[str, str]()
    for found in filter(None, map(ENTITY_TAG.fullmatch, counts)):
        kinds[kind := found["kind"] or ""] += counts[found[0]]
        first.setdefault(kind, found[0])
    cells.check_one_spelling(kinds, lambda kind: _where(rows, first[kind]))


def _where(rows: SourceRows, tag: str) -> str:
    row, tags = next((row, tags) for row, tags in enumerate(rows.values["tags"]) if tag in tags)
    return f"{rows.place(row)}, word {tags.index(tag) + 1} of the sentence"
