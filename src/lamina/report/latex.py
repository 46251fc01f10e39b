"""Tables as LaTeX, for `\\input` into a document that loads booktabs and longtable."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

MOST_ROWS = 500
"""A longer table is for a program to read, and gets no LaTeX."""
_PAGE_ROWS = 40
_WIDE = 40
"""A column with a longer text than this wraps."""
_LINE = 72
"""About how many letters fill a paper's line. A wider table is set smaller."""

_GREEK = {
    letter: (str.lower if letter.islower() else str.title)(unicodedata.name(letter).split()[-1].replace("MD", "MBD"))
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
"""Those that LaTeX has a command for. Unicode spells λ "lamda"."""
_SIGN_NAMES = "pm times approx le ge ne sim ll gg in infty surd sum Delta ell to leftarrow leftrightarrow Rightarrow"
_SIGNS = dict(zip("±×≈≤≥≠∼≪≫∈∞√∑∆ℓ→←↔⇒", _SIGN_NAMES.split(), strict=True))
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's end, `[` and `*` would be read as its options.
        **{character: f"{{{character}}}" for character in "[]*"},
        **{character: f"${character}$" for character in "<>|"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        # Plain quotes would be curled, and only the typewriter face has a straight double one in every encoding.
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        "−": "$-$",
        "†": r"$^\dagger$",
        **{letter: f"$\\{name}$" for letter, name in (_GREEK | _SIGNS).items()},
    }
)
_OTHER_SCRIPTS = "% Plain pdfLaTeX lacks some characters here: use XeLaTeX or LuaLaTeX, with a font that has them.\n"
_BEYOND_PDFLATEX = re.compile("[^\0-\u017f–—‘’“”…•€™↑↓]|[«»ÐðÞþĐđĄąĘęĮįŲų]")
_NUMBER = re.compile(r"\(?[-+−]?[0-9][0-9.,e+-]*[%×]?( ± [0-9.]+)?[)†]?|undefined|–")


def escape(text: str) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    text = re.sub(r"(?<!\S)-(?=[0-9])", "−", text)
    return re.sub(r"([-,])(?=\1)", r"\1{}", text.translate(_ESCAPES))


def latex_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    *,
    bold: Collection[tuple[int, int]] = (),
    rules: Collection[int] = (),
) -> str:
    """A `tabular`, to be put in a float with a caption; or, if it would outgrow a page, a `longtable`.

    A row with fewer cells than the header is a heading across all columns. `bold` has cells by row and column,
    and `rules` the rows that start a group.
    """
    columns = [[row[at] for row in rows if len(row) == len(header) and row[at]] for at in range(len(header))]
    wide = [any(len(cell) > _WIDE for cell in column) for column in columns]
    kinds = [
        f"p{{{0.3 / sum(wide):.2f}\\linewidth}}" if wraps else "r" if all(map(_NUMBER.fullmatch, column)) else "l"
        for column, wraps in zip(columns, wide, strict=True)
    ]
    environment = "longtable" if len(rows) > _PAGE_ROWS else "tabular"
    first = _line(header, len(header))
    lines = [
        "\\midrule\n" * (down in rules) + _line(row, len(header), [along for at, along in bold if at == down])
        for down, row in enumerate(rows)
    ]
    head = [r"\toprule", first, r"\midrule", *[r"\endhead"] * (environment == "longtable")]
    begin, end = f"\\begin{{{environment}}}{{{''.join(kinds)}}}", f"\\end{{{environment}}}"
    table = "\n".join([begin, *head, *lines, r"\bottomrule", end, ""])
    if sum(max(map(len, [name, *column])) + 2 for name, column in zip(header, columns, strict=True)) > _LINE:
        table = f"\\begingroup\\footnotesize\\setlength{{\\tabcolsep}}{{3pt}}\n{table}\\endgroup\n"
    return _OTHER_SCRIPTS * bool(_BEYOND_PDFLATEX.search(table)) + table


def _line(row: Sequence[str], columns: int, bold: Collection[int] = ()) -> str:
    cells = " & ".join(rf"\textbf{{{escape(cell)}}}" if at in bold else escape(cell) for at, cell in enumerate(row))
    if len(row) < columns:
        cells = rf"\addlinespace\multicolumn{{{columns}}}{{p{{0.9\linewidth}}}}{{\emph{{{cells}}}}}"
    return rf"{cells} \\"


def latex_frame(table: pl.DataFrame) -> str:
    """Without the columns that are empty."""
    table = table.select(column for column in table if column.null_count() < len(column))
    return latex_table(table.columns, [[cell_text(cell) for cell in row] for row in table.iter_rows()])


def cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return "undefined" if math.isnan(cell) else f"{cell:.6g}"
    return "" if cell is None else str(cell)
