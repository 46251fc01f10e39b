"""From a column's cells to class names, numbers and texts."""

import math
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from lamina.data.source import Place
from lamina.errors import InputError, Notice

_MISSING = frozenset({"", "nan", "n/a", "#n/a", "<na>", "null", "\\n", "#value!", "#ref!", "#name?", "#div/0!"})
_PERHAPS_MISSING = frozenset({"NA", "None", "-", "–", "—", "--", "?"})
"""These are classes in some data sets: North America, or no finding."""
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
_PERHAPS_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def tidy(value: Any) -> str:
    """A short cell as text. A missing one is empty."""
    text = "" if value is None else unicodedata.normalize("NFC", str(value)).strip().strip("\u200b\ufeff")
    return "" if text.casefold() in _MISSING else text.replace("\xa0", " ")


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


def single_labels(cells: Sequence[Any], place: Place) -> list[Any]:
    """Annotation tools write a label as a list of one."""
    labels = [next(iter(cell), None) if isinstance(cell, list | tuple) and len(cell) < 2 else cell for cell in cells]
    for row, label in enumerate(labels):
        if isinstance(label, list | tuple | dict | bytes):
            raise InputError(
                f"{place(row)}: the label {str(label)[:60]} is not one plain value; give each row one label, or set "
                "`label` to another column"
            )
    return labels


def class_names(cells: Sequence[Any], declared: Sequence[str] | None, place: Place) -> list[str]:
    """`1`, `1.0` and ` 1 ` are one class."""
    kinds = dict.fromkeys(cells)
    # Classes may be named by numbers that are not their indices, so the whole column is read in one way.
    by_name = declared is not None and set(kinds) <= set(declared)
    spelled = {cell: cell if by_name else _class_name(cell, declared) for cell in kinds}
    names = [spelled[cell] for cell in cells]
    distinct = set(spelled.values())
    if distinct == {"-1"} or (declared and distinct == {""}):
        raise InputError(
            f"{place(0)}: no row has a label (each is {cells[0]!r}), as in the Hub's GLUE test splits; test on "
            "labelled rows, for example with `hub_splits: {train: train, test: validation}` or a dev file"
        )
    if not declared:
        _check_spellings(names, place)
        _tell_minus_one(names, place)
    if "" in distinct:
        row = names.index("")
        found = f" (it is {cells[row]!r})" if str(cells[row] or "").strip() else ""
        raise InputError(f"{place(row)}: the label is missing{found}; label the row, or remove it")
    return names


def numbers(cells: Sequence[Any], place: Place) -> list[float]:
    """With a decimal point or a decimal comma, but not both in one column."""
    texts = [tidy(cell).replace("−", "-") for cell in cells]
    for row, text in enumerate(texts):
        if not text:
            raise InputError(f"{place(row)}: the label is missing; label the row, or remove it")
        if not is_number(text) or not math.isfinite(float(text.replace(",", "."))):
            raise InputError(
                f"{place(row)}: the label '{text[:60]}' is not a plain number, as regression needs; write it like "
                "1234.5, or check `label` and `task`"
            )
    commas = [row for row, text in enumerate(texts) if "," in text]
    if commas and (any("." in text for text in texts) or all(_PERHAPS_THOUSANDS.fullmatch(texts[r]) for r in commas)):
        raise InputError(
            f"{place(commas[0])}: the comma in '{texts[commas[0]]}' may mark decimals or thousands; write the labels "
            "with a decimal point and no other separator"
        )
    return [float(text.replace(",", ".")) for text in texts]


def texts(cells: Sequence[Any], place: Place) -> list[str]:
    """Exactly as written, since a space at either end is a token to some models. A missing one is empty."""
    found = ["" if cell is None or cell != cell else str(cell) for cell in cells]
    for row, text in enumerate(found):
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise InputError(f"{place(row)}: the text has half of a character, as from a cut-off emoji; remove that")
    return found


def _class_name(cell: Any, declared: Sequence[str] | None) -> str:
    name = one_spelling(cell)
    if declared and re.fullmatch(r"-?[0-9]+", name):
        return declared[int(name)] if 0 <= int(name) < len(declared) else ""
    return name.capitalize() if name.casefold() in ("true", "false") else name


def _tell_minus_one(names: list[str], place: Place) -> None:
    """Beside 0 and 1 alone, -1 is usually a class, unless it is rare."""
    counts = Counter(names)
    marked = counts.pop("-1", 0)
    numbered = len(counts) > 1 and set(counts) == {str(label) for label in range(len(counts))}
    if marked and numbered and (len(counts) > 2 or 4 * marked < min(counts.values())):
        problem = f"-1 is read as a class ({marked:,} of {len(names):,} rows); if it marks a missing label, as in SNLI"
        warnings.warn(f"{place(names.index('-1'))}: {problem}, remove its rows", Notice, 1)


def _check_spellings(names: list[str], place: Place) -> None:
    distinct = [name for name in dict.fromkeys(names) if name]
    words = [name for name in distinct if not is_number(name)]
    fractions = [name for name in distinct if is_number(name) and re.search("[.,]", name)]
    if fractions and not words:
        raise InputError(
            f"{place(names.index(fractions[0]))}: the label {fractions[0]} is not a whole number or a name; for "
            "scores set `task: regression`, or else give the classes names"
        )
    for name in (name for name in words if name in _PERHAPS_MISSING):
        where = place(names.index(name))
        if set(words) <= _PERHAPS_MISSING and len(words) < len(distinct):
            raise InputError(f"{where}: the label is missing (it is '{name}'); label the row, or remove it")
        warnings.warn(f"{where}: '{name}' is read as a class; if it marks a missing label, remove its rows", Notice, 1)
    if len(words) == 1 and len(distinct) > 2 and names.count(words[0]) == 1:
        raise InputError(
            f"{place(names.index(words[0]))}: the label is '{words[0][:60]}', and all others are numbers; correct "
            "the row, or remove it"
        )
    first: dict[str, str] = {}
    for name in (name for name in words if len(name) > 2):  # `a` and `A` are two letters.
        other = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            rare, common = sorted((name, other), key=names.count)
            raise InputError(
                f"{place(names.index(rare))}: the label '{rare}' may be '{common}' or a class of its own; spell the "
                "two alike, or rename one"
            )
