"""From a column's cells to class names, numbers and texts."""

import functools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from lamina.data.source import Place
from lamina.data.spool import Spool
from lamina.errors import InputError, notify
from lamina.registry import tasks_with
from lamina.study.schema.data import MISSING, PERHAPS_MISSING, UNLABELLED

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_PERHAPS_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def tidy(value: Any) -> str:
    """A short cell as text. A missing one is empty."""
    text = "" if value is None else unicodedata.normalize("NFC", str(value)).strip().strip("\u200b\ufeff")
    return "" if text.casefold() in MISSING else text.replace("\xa0", " ")


def is_number(value: Any) -> bool:
    return _NUMBER.fullmatch(str(value).strip().replace("−", "-")) is not None


def one_spelling(cell: Any) -> str:
    """As `tidy`, with `1.0` and `+1` written as `1`."""
    name = tidy(cell)
    if whole := re.fullmatch(r"([-+]?[0-9]+)(\.0+|,00?)?", name.replace("−", "-")):
        return whole[1].removeprefix("+")
    if re.fullmatch(r"-?[0-9](\.[0-9]+)?[eE]\+[0-9]{1,2}", name) and float(name).is_integer():  # NumPy's savetxt
        return str(int(float(name)))
    return name


def single_labels(cells: Sequence[Any], place: Place) -> Sequence[Any]:
    """Annotation tools write a label as a list of one."""

    def single(row: int, cell: Any) -> Any:
        label = next(iter(cell), None) if isinstance(cell, list | tuple) and len(cell) < 2 else cell
        if isinstance(label, list | tuple | dict | bytes):
            raise InputError(
                f"{place(row)}: the label {str(label)[:60]} is not one plain value; give each row one label, or set "
                "`label` to another column"
            )
        return label

    return Spool(single(row, cell) for row, cell in enumerate(cells))


def class_names(
    cells: Sequence[Any], declared: Sequence[str] | None, place: Place, known: Collection[str] = ()
) -> Sequence[str]:
    """`1`, `1.0` and ` 1 ` are one class. Names in `known` are classes, whatever they look like."""
    # Classes may be named by numbers that are not their indices, so the whole column is read in one way.
    by_name = declared is not None and set(declared).issuperset(cells)
    known = {*known, *(declared or ())}
    spell = functools.lru_cache(maxsize=2**16)(lambda cell: class_name(cell, declared, known))
    names = cells if by_name else Spool(map(spell, cells))
    counts = Counter(names)
    if (set(counts) == {"-1"} and "-1" not in known) or (declared and set(counts) == {""}):
        raise InputError(
            f"{place(0)}: no row has a label (each is {cells[0]!r}), as in the Hub's GLUE test splits; test on "
            "labelled rows, for example with `hub_splits: {train: train, test: validation}` or a dev file"
        )

    def where(name: str) -> str:
        return place(names.index(name))

    if not declared:
        _check_marks(counts, known, where)
        _check_spellings(counts, known, where)
    if "" in counts:
        cell = cells[names.index("")]
        found = f" (it is {cell!r})" if str(cell or "").strip() else ""
        cure = _cure(cell.strip()) if found and isinstance(cell, str) and not declared else ""
        raise InputError(f"{where('')}: the label is missing{found}; label the row, or remove it{cure}")
    return names


def numbers(cells: Sequence[Any], place: Place) -> Sequence[float]:
    """With a decimal point or a decimal comma, but not both in one column."""

    def read() -> Iterator[float]:
        comma, points, decimal = None, False, False
        for row, cell in enumerate(cells):
            if not (text := tidy(cell).replace("−", "-")):
                raise InputError(f"{place(row)}: the label is missing; label the row, or remove it")
            if not is_number(text) or not math.isfinite(number := float(text.replace(",", "."))):
                raise InputError(
                    f"{place(row)}: the label '{text[:60]}' is not a plain number, as the task needs; write it like "
                    "1234.5, or check `label` and `task`"
                )
            points |= "." in text
            if "," in text:
                comma, decimal = comma or (row, text), decimal or not _PERHAPS_THOUSANDS.fullmatch(text)
            yield number
        if comma and (points or not decimal):
            raise InputError(
                f"{place(comma[0])}: the comma in '{comma[1]}' may mark decimals or thousands; write the labels "
                "with a decimal point and no other separator"
            )

    return Spool(read())


def texts(cells: Sequence[Any], place: Place) -> Sequence[str]:
    """Exactly as written, since a space at either end is a token to some models. A missing one is empty."""
    plain = True
    for row, cell in enumerate(cells):
        if not isinstance(cell, str):
            plain = False
        elif not cell.isascii() and re.search("[\ud800-\udfff]", cell):
            raise InputError(f"{place(row)}: the text has half of a character, as from a cut-off emoji; remove that")
    return cells if plain else Spool("" if cell is None or cell != cell else str(cell) for cell in cells)


def class_name(cell: Any, declared: Sequence[str] | None, known: Collection[str]) -> str:
    name = one_spelling(cell)
    if not name and isinstance(cell, str) and cell.strip() in known:
        return cell.strip()
    if declared and re.fullmatch(r"-?[0-9]+", name):
        return declared[int(name)] if 0 <= int(name) < len(declared) else ""
    return name.capitalize() if name.casefold() in ("true", "false") else name


def _cure(name: str) -> str:
    return f'; if it is a class, set `also_classes: ["{name}"]`'


def _check_marks(counts: Counter[str], known: Collection[str], where: Callable[[str], str]) -> None:
    """Refuse the labels that more likely say that a row has none."""
    marks = [name for name in counts if name in PERHAPS_MISSING or name in UNLABELLED]
    others = {name: count for name, count in counts.items() if name and name not in marks}
    rarest, numeric = min(others.values(), default=0), [name for name in others if is_number(name)]
    for name in (name for name in marks if name not in known):
        if name in UNLABELLED:
            on_a_scale = any(other.startswith("-") for other in numeric)
            # Beside 0 and 1 alone, -1 is usually a class, unless it is rare.
            signs = name == "-1" and set(others) == {"0", "1"} and 4 * counts[name] >= rarest
            suspect = len(others) > 1 and not on_a_scale and not signs
        else:
            suspect = counts[name] < rarest or len(numeric) == len(others) > 0
        if suspect:
            raise InputError(
                f"{where(name)}: the label is missing (it is '{name}'), here and in {counts[name] - 1:,} more of "
                f"{counts.total():,} rows; label those rows, or remove them{_cure(name)}"
            )
        if name in PERHAPS_MISSING:
            problem = f"'{name}' is read as a class; if it marks a missing label, remove its rows"
            notify(f"{where(name)}: {problem}")


def _check_spellings(counts: Counter[str], known: Collection[str], where: Callable[[str], str]) -> None:
    distinct = [name for name in counts if name]
    words = [name for name in distinct if not is_number(name)]
    fractions = [name for name in distinct if is_number(name) and re.search("[.,]", name)]
    if fractions and not words:
        raise InputError(
            f"{where(fractions[0])}: the label {fractions[0]} is not a whole number or a name; for "
            f"scores set `task: {tasks_with(label='number')[0]}`, or else give the classes names"
        )
    if len(words) == 1 and len(distinct) > 2 and counts[words[0]] == 1 and words[0] not in known:
        raise InputError(
            f"{where(words[0])}: the label is '{words[0][:60]}', and all others are numbers; correct "
            "the row, or remove it"
        )
    check_one_spelling({name: counts[name] for name in words}, where)


def check_one_spelling(counts: Mapping[str, int], where: Callable[[str], str]) -> None:
    first: dict[str, str] = {}
    for name in (name for name in counts if len(name) > 2):  # `a` and `A` are two letters.
        other = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            rare, common = sorted((name, other), key=counts.__getitem__)
            raise InputError(
                f"{where(rare)}: the label '{rare}' may be '{common}' or a class of its own; spell the "
                "two alike, or rename one"
            )
