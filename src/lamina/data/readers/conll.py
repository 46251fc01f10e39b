"""CoNLL and CoNLL-U: a word on each line, with its tags in further columns, and a blank line after each sentence."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator

from lamina.data.readers.decoding import TextFile
from lamina.data.source import Column, Table, column_of, plain_name
from lamina.data.spool import Spool, in_chunks
from lamina.data.tags import ENTITY_TAG, TAG_COLUMNS, WORD_COLUMNS
from lamina.errors import InputError, notify

SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")

_UNIVERSAL = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_NEVER_EMPTY = ("upos", "xpos", "deprel")
_NO_WORD = re.compile(r"[0-9]+[-.][0-9]+")
"""The id of a multi-word token, whose words follow it, or of an empty node."""
_METADATA = re.compile(r"#\s*[\w.]+( id)?\s=\s|# ?new(doc|par)\b|#(begin|end) document")
_NEW_DOCUMENT = re.compile(r"-DOCSTART-(\s|$)|# ?newdoc\b|#begin document")
_QUOTED = re.compile(r'"((?:[^"]|"")++)"')
_SAMPLE_LINES = 1_000

Line = tuple[int, list[str]]
"""Its number, and its fields."""
Sentence = tuple[int, list[Line]]
"""The number of its document, and its words."""


def has_a_word_a_line(file: TextFile) -> bool:
    """Whether it does not rather hold a whole sentence on each, as a table does."""
    lines = [line.strip() for line in itertools.islice(file.lines(), _SAMPLE_LINES) if not line.startswith("#")]
    return 2 * sum("\t" in line and " " in line for line in lines) < sum(map(bool, lines))


def is_conll(file: TextFile) -> bool:
    """Whether it starts with several sentences whose lines have the same few fields, and end in a tag."""
    lines = (line for line in itertools.islice(file.lines(), _SAMPLE_LINES) if not line.startswith(("#", "-DOC")))
    blocks = [list(map(_fields, block)) for blank, block in itertools.groupby(lines, _is_blank) if not blank]
    widths = Counter(len(fields) for block in blocks for fields in block)
    if len(blocks) < 2 or not 2 * len(blocks) < widths.total() < 200 * len(blocks):
        return False
    width, count = widths.most_common(1)[0]
    ends = [fields[-1] for block in blocks for fields in block]
    tagged = _counts_words(enumerate(blocks[0])) or 2 * sum(end[0].isupper() for end in ends) > len(ends)
    return width > 1 and count > 0.9 * widths.total() and tagged and has_a_word_a_line(file)


def read_conll(file: TextFile, header: bool | None) -> Table:
    """A row is a sentence, and each cell a list. Where the file marks documents, the column `document` is added."""
    width, known = _survey(file)
    if width < 2:
        raise InputError(f"{file.path} has words without tags; write each word's tag after it, with a tab between")
    sentences = _sentences(file, width, known)
    first = next(sentences, (0, []))
    top = first[1][0][1] if first[1] else []
    titled = all(any(plain_name(name) in names for name in top) for names in (WORD_COLUMNS, TAG_COLUMNS))
    names: list[str | None] = [None] * width
    if header or (header is None and titled):
        names, first = list(top), (first[0], first[1][1:])
    whole = (sentence for sentence in itertools.chain([first], sentences) if sentence[1])
    start = list(itertools.islice(whole, 20))
    numbered = width > 2 and all(_counts_words(lines) for _, lines in start[:3])
    if numbered and width == len(_UNIVERSAL):
        names = list(_UNIVERSAL)
    elif not any(names):
        names[int(numbered)] = "word"
        # Numbered words are followed by several kinds of tag in no usual order.
        names[-1] = "tag" if not numbered or width == 3 else None
    starts, documents, columns = Spool[int](), Spool[str](), [Spool[list[str]]() for _ in names]
    for chunk in in_chunks(itertools.chain(start, whole), lambda sentence: 60 * width * len(sentence[1])):
        rows = [_numbered_words(file, lines, names) if numbered else [one for _, one in lines] for _, lines in chunk]
        starts.add_chunk([lines[0][0] for _, lines in chunk])
        documents.add_chunk([f"{file.path}, {document}" for document, _ in chunk])
        for index, column in enumerate(columns):
            column.add_chunk([[fields[index] for fields in words] for words in rows])
    if len(starts) == 1 and len(columns[0][0]) > _SAMPLE_LINES:
        notify(f"{file.path} has no blank line, so all its words are one sentence; put one after each sentence")
    found = [Column(name, nested=functools.partial(columns.__getitem__, index)) for index, name in enumerate(names)]
    found += [column_of("document", documents)] if documents and not documents[-1].endswith(", 0") else []
    return Table(str(file.path), len(starts), found, lambda row: f"{file.path}, line {starts[row]}", file.path)


def _fields(line: str) -> list[str]:
    """Only tabs allow a space within a word. A spreadsheet quotes every field, or those with a quote or a comma."""
    line = line.strip(" \t")
    fields = re.split(r" *\t[ \t]*" if "\t" in line else " +", line)
    if '"' not in line:
        return fields
    inner = [quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(one)) else "" for one in fields]
    return [own if all(inner) or '"' in own or "," in own else one for one, own in zip(fields, inner, strict=True)]


def _is_blank(line: str) -> bool:
    return not line.strip()


def _survey(file: TextFile) -> tuple[int, set[str]]:
    """The usual number of fields, and the tags of the lines that can be no comment."""
    widths, tags = Counter[int](), {"#"}
    for line in file.lines():
        if not (_is_blank(line) or line.startswith(("#", "-DOCSTART-"))):
            widths[len(fields := _fields(line))] += 1
            tags.update(fields[-1:] if len(tags) < _SAMPLE_LINES else ())
    return max(widths, key=lambda width: (widths[width], width), default=2), tags


def _is_comment(line: str, width: int, known: Container[str], *, opens: bool) -> bool:
    """`#` and `#hashtag` are words too. `opens` is whether no word of the sentence has come yet."""
    if not line.startswith("#"):
        return False
    fields = _fields(line)
    if "\t" in line and len(fields) == width:
        return False
    if len(fields) != width:
        return bool(_METADATA.match(line)) or (len(fields) > 1 and opens) or (fields[0] == "#" and opens)
    # Beside parts of speech, one in capitals may be the file's only word of its kind, as in `# SYM`.
    is_tag = fields[-1] in known or ENTITY_TAG.fullmatch(fields[-1]) or (fields[-1].isupper() and "O" not in known)
    return bool(_METADATA.match(line)) or (opens and fields[0] == "#" and not is_tag)


def _sentences(file: TextFile, width: int, known: Container[str]) -> Iterator[Sentence]:
    document, words = 0, list[Line]()
    for number, line in enumerate(itertools.chain(file.lines(), [""]), 1):
        if (opens := bool(_NEW_DOCUMENT.match(line))) or _is_blank(line):
            if words:
                yield document, words
            document, words = document + opens, []
        elif not _is_comment(line, width, known, opens=not words):
            if len(fields := _fields(line)) != width:
                raise InputError(
                    f"{file.path}, line {number}: '{line.strip()[:60]}' has {len(fields)} field"
                    f"{'s' * (len(fields) > 1)}, and the other lines have {width}; give each word its tag, on a line "
                    "of its own"
                )
            words.append((number, fields))


def _counts_words(lines: Iterable[Line]) -> bool:
    ids = [fields[0] for _, fields in lines if not _NO_WORD.fullmatch(fields[0])]
    return all(map(str.isdecimal, ids)) and ids[:1] in (["0"], ["1"])


def _numbered_words(file: TextFile, lines: Iterable[Line], names: list[str | None]) -> list[list[str]]:
    words: list[list[str]] = []
    for number, fields in (line for line in lines if not _NO_WORD.fullmatch(line[1][0])):
        if fields[0] not in ([str(int(words[-1][0]) + 1)] if words else ["0", "1"]):
            problem = f"the word's number is '{fields[0][:20]}', which is not the next in its sentence"
            raise InputError(f"{file.path}, line {number}: {problem}; is a word or a blank line missing above it?")
        words.append(
            ["" if one == "_" and name in _NEVER_EMPTY else one for name, one in zip(names, fields, strict=True)]
        )
    return words
