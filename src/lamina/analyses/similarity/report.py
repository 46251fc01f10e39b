"""Maps of the similarity between all pairs of layers, within a run and between two."""

from collections.abc import Iterator

import polars as pl

from lamina.report.canvas import Chart
from lamina.report.groups import Layout
from lamina.report.maps import Map, map_charts, scale_for
from lamina.report.shown import about_source, names_of, shown_similarity
from lamina.report.tables import Tables


def charts(tables: Tables, layout: Layout) -> Iterator[Chart]:
    table = shown_similarity(tables["similarity"])
    experiments = table["experiment"].drop_nulls().unique(maintain_order=True).to_list()
    parts = table.partition_by("experiment", "measure", "split", as_dict=True)
    for (experiment, measure, split), rows in parts.items():
        names = names_of(measure, rows)
        stem, words = f"{names[0]}-{split}", layout.words(measure, *names)
        name, title, labels = f"similarity-{stem}", f"All pairs of layers: {words}", ("Layer", "Layer")
        caption = (
            f"Each square compares two layers of one network on the {split} split, averaged over seeds. "
            "A block of one colour is a stretch of layers that changes little; a blank square is undefined."
        )
        if experiment is not None:
            name = f"between-{experiments.index(experiment) + 1}-{stem}"
            title = f"{experiment}: {words} between runs"
            labels = ("Layer of the second run", "Layer of the first run")
            caption = (
                f"Each square compares a layer of one run with a layer of another on the {split} split, averaged over "
                "pairs. A bright diagonal means that the two build alike features at alike depths."
            )
        elif measure.endswith("_across_towers"):
            labels = ("Text layer", "Image layer")
            caption = f"Each square compares a layer of each tower, through their projections, on the {split} split."
        caption = " ".join([caption, *about_source(rows)])
        if len(chance := rows["baseline"].drop_nulls().drop_nans().to_numpy()):
            caption += f" With the samples paired at random, values reach {chance.max():.2f}."
        maps = _maps(rows, layout)
        yield from map_charts(name, title, caption, maps, scale_for(words, maps, layout.limits(*names)), labels)


def _maps(rows: pl.DataFrame, layout: Layout) -> list[Map]:
    """As the lines of other figures are arranged. Where two settings are compared, the first is the row."""
    number = {run: position for position, group in enumerate(layout.groups) for run in group.runs}
    first, second = (pl.col(column).replace_strict(number, return_dtype=pl.Int64) for column in ("run_a", "run_b"))
    squares = rows.select("value", a=first, b=second, y="layer_a", x="layer_b").sort("a", "b")
    pairs = [
        (layout.groups[a], layout.groups[b], own)
        for (a, b), own in squares.partition_by("a", "b", as_dict=True).items()
    ]
    if any(a is not b for a, b, _ in pairs):
        return [Map(a.title, f"against {'another seed' if a is b else b.apart_from(a)}", own) for a, b, own in pairs]
    within = {id(group): own for group, _, own in pairs}
    return [Map(p.title, g.label, within[id(g)]) for p in layout.panels for g in p.groups if id(g) in within]
