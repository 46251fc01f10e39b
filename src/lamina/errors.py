"""The error for input that the user can mend, and the wording that its messages share."""

import difflib
import warnings
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Bad input. The message names the file, the key or row, and the cure, and is shown without a traceback."""


def suggest(name: object, known: Iterable[object]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else the first few."""
    names = [str(item) for item in known]
    if close := [one for one in names if one.endswith(f".{name}")] or difflib.get_close_matches(str(name), names, n=1):
        return f"did you mean '{close[0]}'?"
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f"choose from: {', '.join(names[:20])}{more}" if names else "none is defined"


def a_few(names: Sequence[str], most: int = 10, between: str = ", ") -> str:
    return between.join([*names[:most], "..."] if len(names) > most else names)


class Notice(UserWarning):
    """Something that a reader of the results should know. A step keeps those it raises, and the report lists them."""


def notify(text: str) -> None:
    warnings.warn(text, Notice, stacklevel=2)


class DivergedError(ArithmeticError):
    """Training led to numbers that are not finite. That is a result, and no failure of the job."""
