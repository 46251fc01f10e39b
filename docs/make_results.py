"""Put the verdicts of `lamina run cpu-size` into the manual: `python docs/make_results.py [RESULTS]`.

In docs/results.md and the README, it rewrites what stands between `<!-- NAME -->` and `<!-- end -->`, where NAME is a
study or `count`. Every study must have its verdicts, so that no table is left over from another run.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from lamina.report.claims.wording import statements
from lamina.shipped import ROOT, shipped_sets

MARKED = re.compile(r"(<!-- (?!end )(\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(claims: pl.DataFrame) -> Iterator[str]:
    yield "| Claim | Expected | Effect | Verdict |\n|---|---|---|---|\n"
    for one in statements(claims):
        for test in one.tests:
            claim = one.claim.replace("*", r"\*") + f" ({test.setting})" * bool(test.setting)
            figures = f"{one.expected} | {test.effect}" + f" ({test.interval})" * bool(test.interval)
            verdict = test.brief.replace("contradicted", "**contradicted**")
            yield f"| {claim} | {figures.replace('-', '−')} | {verdict} |\n"


def write(results: Path, studies: Sequence[str], pages: Sequence[Path]) -> None:
    claims = {study: pl.read_parquet(results / study / "tables/claims.parquet") for study in studies}
    some = Counter(verdict for own in claims.values() for verdict in own["verdict"])
    parts = {study: "".join(table(own)) for study, own in claims.items()}
    parts["count"] = (
        f"Of {some.total()} tests, {some['supported']} support the claim, {some['contradicted']} contradict it and "
        f"{some['inconclusive']} are inconclusive.\n"
    )
    for page in pages:
        text = MARKED.sub(lambda found: found[1] + parts[found[2]] + found[3], page.read_text(encoding="utf-8"))
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    names = [path.stem for path in shipped_sets()["cpu-size"]]
    write(Path(sys.argv[1] if sys.argv[1:] else "results"), names, [ROOT / "docs/results.md", ROOT / "README.md"])
