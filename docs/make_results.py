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

PAGES = (ROOT / "docs/results.md", ROOT / "README.md")
MARKED = re.compile(r"(<!-- (?!end )(\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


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


def count(claims: pl.DataFrame) -> str:
    some = Counter(claims["verdict"])
    return (
        f"Of {len(claims)} tests, {some['supported']} support the claim, {some['contradicted']} contradict it and "
        f"{some['inconclusive']} are inconclusive.\n"
    )


def filled(page: str, claims: Mapping[str, pl.DataFrame]) -> str:
    parts = {study: table(tests) for study, tests in claims.items()} | {"count": count(pl.concat(claims.values()))}
    return MARKED.sub(lambda found: found[1] + parts[found[2]] + found[3], page)


if __name__ == "__main__":
    results = Path(sys.argv[1] if sys.argv[1:] else "results")
    studies = [path.stem for path in shipped_sets()["cpu-size"]]
    verdicts = {study: pl.read_parquet(results / study / "tables/claims.parquet") for study in studies}
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8"), verdicts), encoding="utf-8")
