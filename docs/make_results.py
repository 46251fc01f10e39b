"""Put the verdicts of `lamina run cpu-size` into the manual: `python docs/make_results.py [RESULTS]`.

In docs/results.md and the README, it rewrites what stands between `<!-- NAME -->` and `<!-- end -->`, where NAME is a
study or `count`.
"""

import re
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from lamina.shipped import ROOT, shipped_sets

MARKED = re.compile(r"(<!-- (?!end )(\S+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def number(value: float) -> str:
    return format(value, ".4f" if abs(value) < 0.0005 else ".3f").replace("-", "−")


def row(test: Mapping[str, Any]) -> str:
    claim = test["claim"].replace("*", r"\*") + (f" ({test['setting']})" if test["setting"] else "")
    effect = "" if test["effect"] is None else number(test["effect"])
    if test["low"] is not None:
        effect += f" ({number(test['low'])} to {number(test['high'])})"
    verdict = "**contradicted**" if test["verdict"] == "contradicted" else test["verdict"]
    verdict += "" if test["testable"] else " (not testable)"
    verdict += "†" if test["survives"] is False else ""
    return f"| {claim} | {test['expected'].replace('-', '−')} | {effect} | {verdict} |\n"


def table(claims: pl.DataFrame) -> str:
    return "| Claim | Expected | Effect | Verdict |\n|---|---|---|---|\n" + "".join(map(row, claims.to_dicts()))


def count(page: str) -> str:
    some = Counter(re.findall(r"\| \**(supported|contradicted|inconclusive)[^|]*\|$", page, re.MULTILINE))
    return (
        f"Of {some.total()} tests, {some['supported']} support the claim, {some['contradicted']} contradict it and "
        f"{some['inconclusive']} are inconclusive.\n"
    )


def filled(page: str, parts: Mapping[str, str]) -> str:
    return MARKED.sub(lambda found: found[1] + parts.get(found[2], found[3]) + found[4], page)


def write(results: Path, page: Path, readme: Path) -> None:
    tables = {}
    for study in (path.stem for path in shipped_sets()["cpu-size"]):
        if (claims := results / study / "tables/claims.parquet").exists():
            tables[study] = table(pl.read_parquet(claims))
        else:
            print(f"{results} has no verdicts of {study}, so its table stays as it is")
    text = filled(page.read_text(encoding="utf-8"), tables)
    for path, words in ((page, text), (readme, readme.read_text(encoding="utf-8"))):
        path.write_text(filled(words, {"count": count(text)}), encoding="utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1] if sys.argv[1:] else "results"), ROOT / "docs/results.md", ROOT / "README.md")
