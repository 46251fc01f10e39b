"""The error for input that the user can mend, and the wording that its messages share."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file, the key or row, and the cure, and is shown without a traceback."""


def suggest(name: object, known: Iterable[object]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    names = [str(item) for item in known]
    if close := difflib.get_close_matches(str(name), names, n=1):
        return f"did you mean '{close[0]}'?"
    return f"choose from: {', '.join(names)}" if names else "none is defined"
