"""Warnings that a number is undefined, or means less than it seems to."""

import warnings


class MeasureWarning(UserWarning):
    """A value is undefined (and so NaN), or should be read with care. The message names the layers."""


def warn(message: str) -> None:
    warnings.warn(message, MeasureWarning, stacklevel=3)
