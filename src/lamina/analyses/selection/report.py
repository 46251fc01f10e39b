"""Which layers to tune, in sentences and in two tables."""

import math
from collections.abc import Iterator, Sequence

import polars as pl

from lamina.analyses.selection.strategies import (
    Estimate,
    Strategy,
    recommended,
    rival_strategies,
    setting_of,
    skipped_runs,
)
from lamina.registry import CHOOSING_SCORES
from lamina.report.curves import of_runs, pool
from lamina.report.findings import Overview
from lamina.report.groups import Group, Layout
from lamina.report.tables import Tables
from lamina.report.words import capitalised, range_of

SCORE_WORDS = {"variability": "variability ν", "cca": "the CCA score", "rank": "the rank score", "nc1": "NC1"}
_MOST_PANELS = 6
_LABEL_AXES = ("data.label", "data.coarse")
_BUDGET = 3
"""How many layers the advice from scores alone tunes, as in Xie et al."""


def findings(tables: Tables, layout: Layout) -> Iterator[str | Overview]:
    tuned = rival_strategies(tables, layout)
    for title, strategies in tuned[:_MOST_PANELS]:
        if len(strategies) > 1:
            yield _lead(title, _strategy_advice(strategies))
    subjects = _subjects(tables["runs"], layout)
    for title, groups in list(subjects.items())[:_MOST_PANELS]:
        if advice := _score_advice(groups, tables, layout):
            yield _lead(title if len(subjects) > 1 else "", advice)
    yield from _tracking_sentence(tables["runs"])
    yield from _score_table(tables["runs"], layout)
    yield from _strategy_table([one for _, rivals in tuned for one in rivals], tables["runs"], layout)


def advised_layers(best: int) -> str:
    """Xie et al.'s strategy on a small budget: the best layer and those just below it, with the head on the last."""
    bottom = max(1, best - _BUDGET + 1)
    return f"tune {_span(bottom, best)} with the head on the last (`train.layers: [{bottom}, {best}, last]`)"


def _subjects(runs: pl.DataFrame, layout: Layout) -> dict[str, list[Group]]:
    """The groups of each model, data set and label. The scores of a run that has trained are no advice on tuning."""
    found: dict[str, list[Group]] = {}
    if "scored_rows" in runs.columns:
        scored = runs.filter(pl.col("train_seconds").is_null(), pl.col("scored_rows").is_not_null())
        for group in layout.groups:
            for model, dataset in of_runs(scored, group.runs[:1]).select("model", "dataset").rows():
                labels = "".join(f", {words}" for axis in _LABEL_AXES if (words := group.words.get(axis)))
                found.setdefault(f"{model} on {dataset}{labels}", []).append(group)
    return found


def _score_advice(groups: Sequence[Group], tables: Tables, layout: Layout) -> str | None:
    """From the first score that has a value; of several settings, from the one nearest to the paper's."""

    def trust(group: Group) -> tuple[bool, float]:
        rows = of_runs(tables["runs"], group.runs)["scored_rows"][0]
        return setting_of(tables, group.runs[0], "cache.pooling") == "mean", rows

    groups = [group for group in groups if not _cached_in_part(group, tables)]
    for name in CHOOSING_SCORES.entries:
        rows = tables["layers"].filter(pl.col("metric") == name, pl.col("value").is_not_nan())
        if not (curves := [(g, curve) for g in groups if (curve := pool(of_runs(rows, g.runs), "layer"))]):
            continue
        group, curve = max(curves, key=lambda pair: trust(pair[0]))
        lowest, split = layout.metrics[name].best == "lowest", of_runs(rows, group.runs)["split"][0]
        best = int(curve.x[curve.mean.argmin() if lowest else curve.mean.argmax()])
        setting = f" ({group.title})" if len(curves) > 1 else ""
        found = f"{SCORE_WORDS[name]} is {'lowest' if lowest else 'highest'} at layer {best} of {curve.x[-1]}"
        if split != "train":
            return f"{found} on the {split} rows{setting}; layers to tune are chosen only from training rows."
        return f"{advised_layers(best)}: {found} on {trust(group)[1]:,} training rows{setting}."
    return None


def _cached_in_part(group: Group, tables: Tables) -> bool:
    """With `cache.layers`, the best layer may be among those left out."""
    scores = tables["layers"].filter(pl.col("metric").is_in(list(CHOOSING_SCORES.entries)))
    layers = of_runs(scores, group.runs)["layer"]
    return layers.n_unique() != layers.max()


def _strategy_advice(strategies: Sequence[Strategy]) -> str:
    if (choice := recommended(strategies)) is None:
        return "no strategy is recommended, since some have no figure on validation rows to be chosen by."
    chosen, best = choice
    assert chosen.validation
    why = f"it has the best {chosen.validation.words}"
    if chosen is not best:
        why = f"it trains the fewest parameters within one standard error of the best {chosen.validation.words}"
    layers = " or ".join(f"{_span(bottom, top)} with the head on layer {head}" for bottom, top, head in chosen.layers)
    sentence = f"tune {layers} ({chosen.label}): {why}"
    if chosen.reported:
        sentence += f", and its {chosen.reported.words} is {_shown(chosen.reported.value)}"
    dearest = max(strategies, key=lambda one: _mean(one.costs["trainable_parameters"]))
    if dearest is not chosen and chosen.reported and dearest.reported:
        sentence += f" against {_shown(dearest.reported.value)} for {dearest.label}"
        costs = {"trainable_parameters": "trainable parameters", "step_seconds": "step time"}
        ratios = {words: _mean(chosen.costs[name]) / _mean(dearest.costs[name]) for name, words in costs.items()}
        if shares := [f"{ratio:.0%} of the {words}" for words, ratio in ratios.items() if not math.isnan(ratio)]:
            sentence += f", with {' and '.join(shares)}"
    return f"{sentence}." if chosen.seeds > 1 else f"{sentence}, from one seed."


def _tracking_sentence(runs: pl.DataFrame) -> Iterator[str]:
    ranges = {words: range_of(runs, f"{name}_tracks_probe") for name, words in SCORE_WORDS.items()}
    if parts := [f"{found} for {words}" for words, found in ranges.items() if found]:
        yield f"Over layers, the correlation with the probe is {'; '.join(parts)}."


def _score_table(runs: pl.DataFrame, layout: Layout) -> Iterator[Overview]:
    if "scored_rows" not in runs.columns:
        return
    rows = []
    for group in layout.groups:
        own = of_runs(runs, group.runs)
        for name in CHOOSING_SCORES.entries:
            layer = range_of(own, f"{name}_best_layer", ".0f")
            rough, tracks = (
                own[column].drop_nulls().to_list() if column in own.columns else []
                for column in (f"{name}_roughness", f"{name}_tracks_probe")
            )
            if layer or rough or tracks:
                figures = [_shown(Estimate.of(values), 2) if values else "" for values in (tracks, rough)]
                rows.append([group.title, name, f"{own['scored_rows'][0]:,}", layer, *figures])
    if rows:
        header = ["Setting", "Score", "Rows", "Best layer", "Correlation with the probe", "Roughness ζ"]
        yield Overview("Layer scores", header, rows)


def _strategy_table(strategies: Sequence[Strategy], runs: pl.DataFrame, layout: Layout) -> Iterator[Overview]:
    found = {id(one.group): one for one in strategies}
    skipped, rows = skipped_runs(runs), []
    for group in layout.groups:
        if one := found.get(id(group)):
            layers = " or ".join(", ".join(map(str, layers)) for layers in one.layers)
            scores = [f"{o.words} {_shown(o.value)}" if o else "" for o in (one.reported, one.validation)]
            forms = {"trainable_parameters": ",.0f", "step_seconds": ".3g", "peak_memory_mb": ",.0f"}
            costs = [format(cost.mean, form) if (cost := one.costs[name]) else "" for name, form in forms.items()]
            rows.append([group.title, str(one.seeds), layers, *scores, *costs])
        elif reason := next((skipped[run] for run in group.runs if run in skipped), None):
            rows.append([group.title, "0", f"skipped: {reason}", *[""] * 5])
    if rows:
        header = ["Setting", "Runs", "Bottom, top, head", "Reported", "Chosen by", "Trainable", "Step (s)", "Peak (MB)"]
        yield Overview("Tuning strategies, mean over seeds ± its standard error", header, rows)


def _lead(title: str, sentence: str) -> str:
    return f"For {title}, {sentence}" if title else capitalised(sentence)


def _span(bottom: int, top: int) -> str:
    return f"layer {top}" if bottom == top else f"layers {bottom} to {top}"


def _mean(estimate: Estimate | None) -> float:
    return estimate.mean if estimate and estimate.mean else math.nan


def _shown(estimate: Estimate | None, digits: int = 3) -> str:
    if estimate is None:
        return "undefined"
    return f"{estimate.mean:.{digits}f}" + (f" ± {estimate.error:.{digits}f}" if estimate.error else "")
