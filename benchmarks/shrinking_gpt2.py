"""GPT-2 at 9 of 12 blocks, with no gradient step. It reads WikiText-2 and AG News from LAMINA_SHARED."""

import csv
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.caching import DATA
from benchmarks.harness import Figure

WIKI, SCORED_TOKENS = DATA / "wikitext-2", 8 * 1023
WAYS = {
    "greedy": {"choose": ["greedy"], "choice_tokens": 1024},  # as `lamina shrink` takes for this model
    "span": {"choose": ["span"], "repair": ["none", "linear"]},
    "influence": {"choose": ["influence"], "repair": ["none"]},
}


def run() -> Iterator[Figure]:
    if not DATA.is_dir():
        print(f"  skipped, since {DATA} is absent")
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield from figures(Path(scratch))


def figures(folder: Path) -> Iterator[Figure]:
    found = {key: value for name in WAYS for key, value in perplexities(folder, name, WIKI / "wiki.test.raw").items()}
    yield from (Figure(f"WikiText-2, {way}: perplexity", value) for way, value in found.items())
    rise = {way: value - found["whole"] for way, value in found.items()}
    unrepaired = min(rise["influence none"], rise["span none"])
    yield Figure("rise / that of the better of influence and span", rise["greedy linear"] / unrepaired, at_most=0.5)
    yield Figure("rise / that of span, repaired", rise["greedy linear"] / rise["span linear"], at_most=1)
    found = perplexities(folder, "greedy", news(folder))
    yield from (Figure(f"AG News, {way}: perplexity", value) for way, value in found.items())


def news(folder: Path) -> Path:
    with (DATA / "ag-news/test.csv").open(encoding="utf-8") as file:
        (path := folder / "news.txt").write_text("".join(f"{row[2]}\n" for row in csv.reader(file)), encoding="utf-8")
    return path


def perplexities(folder: Path, way: str, test: Path) -> dict[str, float]:
    files, name = {"train": str(WIKI / "wiki.valid.raw"), "test": str(test)}, f"{way}-{test.name.split('.')[0]}"
    study: dict[str, Any] = {
        "datasets": {"text": {"task": "language-modelling", "files": files, "limit": {"test": 16}}},
        "models": {"gpt2": {"hf": "openai-community/gpt2"}},
        "run": {"cache": {"layers": []}},
        "analyses": {"shrinking": {"keep": [9], "max_rows": SCORED_TOKENS, **WAYS[way]}},
    }
    (folder / f"{name}.yaml").write_text(json.dumps(study))
    subprocess.run([sys.executable, "-m", "lamina", "run", f"{name}.yaml"], cwd=folder, check=True, capture_output=True)
    table = pl.read_parquet(folder / "results" / name / "tables/shrinking.parquet")
    rows = table.select("choose", "repair", "value").iter_rows()
    return {f"{choose} {repair}" if choose else "whole": math.exp(loss) for choose, repair, loss in rows}
