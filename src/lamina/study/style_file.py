"""What `report` asks of matplotlib. Planning imports this only for a study that names a style or a font."""

import contextlib
import logging
import re
import tempfile
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager

from lamina.errors import InputError, suggest


def read_style(text: str) -> dict[Any, Any]:
    """matplotlib only logs a line that it does not understand, and goes on without it."""
    complaints: list[logging.LogRecord] = []
    log = logging.getLogger("matplotlib")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        Path(file.name).write_text(text, encoding="utf-8")
        log.addFilter(complaints.append)  # type: ignore[arg-type]  # It returns None, so nothing is printed.
        try:
            style = dict(matplotlib.rc_params_from_file(file.name, use_default_template=False))
        finally:
            log.removeFilter(complaints.append)  # type: ignore[arg-type]
    for complaint in (one for one in complaints if one.levelno >= logging.WARNING):
        problem = re.sub(f" in file '?{re.escape(file.name)}'?,", " in", complaint.getMessage().strip().splitlines()[0])
        raise InputError(f"matplotlib cannot use this file: {problem}")
    if style.get("text.usetex"):
        raise InputError("`text.usetex` would run the study's labels as TeX; remove that line, and set `font: serif`")
    return style


def font_file() -> str:
    """That of the font which matplotlib is now set to. It would fall back to its own in silence."""
    manager = font_manager.fontManager
    with contextlib.suppress(ValueError):
        return str(manager.findfont(font_manager.FontProperties(), fallback_to_default=False))
    # matplotlib's list of fonts is cached, and lacks those installed since.
    for path in sorted(set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):
            manager.addfont(path)
    try:
        return str(manager.findfont(font_manager.FontProperties(), fallback_to_default=False))
    except ValueError:
        name, known = matplotlib.rcParams["font.family"][0], ["serif", *sorted(manager.get_font_names())]
        raise InputError(f"the font '{name}' is not installed; {suggest(name, known)}") from None


def check_font(style: dict[Any, Any], font: str | None) -> None:
    with matplotlib.rc_context(style | ({"font.family": font} if font else {})):
        font_file()
