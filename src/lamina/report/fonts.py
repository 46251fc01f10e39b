"""Fonts for the letters that matplotlib's own lacks, such as those of Chinese, Japanese and Korean."""

import functools
import unicodedata
from collections.abc import Set

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


class Fonts:
    """Of one report's figures."""

    def __init__(self) -> None:
        self._missing: set[str] = set()

    def fit(self, figure: Figure) -> bool:
        """Give the figure's texts the installed fonts that they need. Returns whether they need any."""
        own = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
        texts = figure.findobj(Text)
        letters = {letter for text in texts for letter in text.get_text() if letter.isprintable()}
        lacking = {letter for letter in letters if not own.get_char_index(ord(letter))}
        families = [own.family_name]
        while lacking and (found := _best_font(frozenset(lacking))):
            families.append(found[0])
            lacking -= found[1]
        self._missing |= lacking
        for text in texts if families[1:] else ():
            text.set_fontfamily(families)
        return len(families) > 1

    @property
    def notices(self) -> list[str]:
        if not self._missing:
            return []
        letters = sorted(self._missing)
        wide = any(unicodedata.east_asian_width(c) == "W" and c.isalpha() for c in letters)
        font = "Noto Sans CJK (the package fonts-noto-cjk)" if wide else "Noto (the package fonts-noto)"
        return [
            f"no installed font has {' '.join(letters[:8])}{' …' * (len(letters) > 8)}, so the figures show boxes in "
            f"their place; install a font such as {font}, and run again with `--refresh report`"
        ]


@functools.cache
def _best_font(letters: Set[str]) -> tuple[str, set[str]] | None:
    """The family that has most of the letters, and those letters. A plain sans-serif face wins a tie."""
    options = []
    # matplotlib's list of fonts is cached, and lacks those installed since.
    for path in font_manager.findSystemFonts():
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        has = {letter for letter in letters if font.get_char_index(ord(letter))}
        # A "last resort" font has a box for every letter.
        if has and font.scalable and "lastresort" not in font.family_name.replace(" ", "").lower():
            rank = (len(has), font.style_name == "Regular", "Sans" in font.family_name)
            options.append((rank, path, font.family_name, has))
    if not options:
        return None
    _, path, family, has = max(options)
    font_manager.fontManager.addfont(path)
    return family, has
