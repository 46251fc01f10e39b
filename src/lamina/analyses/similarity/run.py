"""Every layer against every layer, of one run or of two, from their caches."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lamina.activations.parquet import FeatureCache
from lamina.analyses.similarity.settings import NEED_EQUAL_WIDTHS, CompareSpec, MeasureOptions, SimilaritySpec
from lamina.data.images import thumbnails
from lamina.data.prepared import PreparedSplit
from lamina.errors import notify
from lamina.measures import Survey, compare, shuffled_baseline, survey
from lamina.measures.summary import Array
from lamina.registry import MEASURES, PLUGIN
from lamina.steps.analyse import Ask, CacheReader, View
from lamina.steps.geometry import by_name, engine_options, in_view, views_of, with_debiased
from lamina.steps.job import Job

Rows = list[dict[str, Any]]


class Reader(CacheReader):
    def needs(self) -> Iterator[tuple[int, str]]:
        if settings := self.job.spec(SimilaritySpec).similarity:
            for name in (name for name in settings.measures if not PLUGIN.fullmatch(name)):
                yield settings.neighbours + 2 if name == "mutual_knn" else MEASURES.load(name).least_samples, name

    def asks(self, view: View) -> Ask:
        settings, blocks = self.job.spec(SimilaritySpec).similarity, view.cache.blocks()
        self._asked = (
            _ask(self.job, blocks, blocks, settings, f"inputs_{view.split}", view.suffix) if settings else Ask()
        )
        return self._asked

    def read(self, view: View, found: Survey) -> None:
        if settings := self.job.spec(SimilaritySpec).similarity:
            blocks = view.cache.blocks()
            self._add(view.split, _measured(self.job, blocks, blocks, settings, self._asked, found, view.suffix))

    def finish(self) -> None:
        """`layer_a` is of the image tower and `layer_b` of the text tower, both through their projections."""
        if self.job.has("text_tower"):
            image, text = (FeatureCache(self.job.input(role)).blocks() for role in ("image_tower", "text_tower"))
            for name, values in compare(image, text, with_debiased(["cosine", "cka"], image.samples)).items():
                self._add(next(iter(self.out.curves)), _rows(image, text, f"{name}_across_towers", {"value": values}))

    def _add(self, split: str, rows: Rows) -> None:
        self.out.tables.setdefault("similarity", []).extend({"split": split, **row} for row in rows)


def run(job: Job) -> None:
    spec, rows = job.spec(CompareSpec), Rows()
    first, second = (views_of(FeatureCache(job.input(role)).blocks()) for role in "ab")
    for suffix, a, b in ((suffix, first[suffix], second[suffix]) for suffix in first):
        if (ask := _ask(job, a, b, spec.similarity, "inputs", suffix)).pairs:
            found = survey(a, b, by_name(sorted(ask.pairs)), **ask.options, **engine_options(job))
            rows += _measured(job, a, b, spec.similarity, ask, found, suffix)
    for row in rows:
        if row["layer_a"] == row["layer_b"]:
            job.journal.metrics({f"same_layer/{row['measure']}": row["value"]}, step=row["layer_a"])
    job.write("similarity", [{"split": spec.split, **row} for row in rows])


def _ask(job: Job, a: FeatureCache, b: FeatureCache, settings: MeasureOptions, inputs_role: str, suffix: str) -> Ask:
    possible = len(set(a.widths)) == 1 and set(a.widths) == set(b.widths)
    names = [name for name in settings.measures if possible or name not in NEED_EQUAL_WIDTHS]
    if names != settings.measures and b is not a:
        notify("the sample-wise cosine needs equal widths, so it is left out between these runs")
    options = settings.model_dump(exclude={"measures", "baseline"}) | {"inputs": _inputs(job, inputs_role, a)}
    return Ask(pairs=in_view(with_debiased(names, a.samples), suffix), options=options)


def _measured(
    job: Job, a: FeatureCache, b: FeatureCache, settings: MeasureOptions, ask: Ask, found: Survey, suffix: str
) -> Rows:
    chance = {}
    if ask.pairs and settings.baseline:
        chance = shuffled_baseline(a, None if b is a else b, by_name(ask.pairs), **ask.options, **engine_options(job))
    rows = Rows()
    for name in ask.pairs:
        columns = {"value": found.pairs[name]} | ({"baseline": chance[name]} if chance else {})
        rows += [row | {"samples": found.samples[name]} for row in _rows(a, b, name + suffix, columns)]
    return rows


def _rows(a: FeatureCache, b: FeatureCache, measure: str, columns: Mapping[str, Array]) -> Rows:
    return [
        {"layer_a": a.layers[at[0]], "layer_b": b.layers[at[1]], "measure": measure}
        | {name: matrix[at] for name, matrix in columns.items()}
        for at in np.ndindex(columns["value"].shape)
    ]


def _inputs(job: Job, role: str, cache: FeatureCache) -> Any:
    """What deconfounded measures take out: the images themselves, or the embeddings of text."""
    if not job.has(role):
        return None
    if job.step.inputs[role].startswith("cache/"):
        embeddings = FeatureCache(job.input(role)).select([0])
        return embeddings.where(np.isin(embeddings.column("sample_id"), cache.column("sample_id")))
    split = PreparedSplit(job.input(role))
    place = {sample: row for row, sample in enumerate(split.column("sample_id").tolist())}
    rows = np.array([place[sample] for sample in cache.column("sample_id").tolist()])
    parts = np.array_split(rows, len(rows) // 256 + 1)
    return np.concatenate([thumbnails(split.images(part), split.summary.image_size) for part in parts])
