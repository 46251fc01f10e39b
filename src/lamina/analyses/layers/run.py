"""The readout at each layer, and each layer's geometry."""

from collections.abc import Iterable, Sequence

import numpy as np

from lamina.activations.about import about_cache
from lamina.activations.parquet import FeatureCache
from lamina.activations.scores import read_scores
from lamina.analyses.layers.settings import Depth, LayersSpec
from lamina.analyses.layers.spreads import of_cka, of_summary
from lamina.errors import notify
from lamina.measures import Survey, bootstrap_interval, cosine_tracking, profile, survey
from lamina.measures.chance import has_learned
from lamina.measures.depth import effective_depth, relative_depth, saturation
from lamina.measures.resampling import of_means
from lamina.measures.summary import Array
from lamina.registry import LAYER_MEASURES, MEASURES, PAST_FIRST, PLUGIN, traits_of
from lamina.steps.analyse import Ask, CacheReader, Curves, View, as_curves
from lamina.steps.geometry import by_name, engine_options, in_view, with_debiased
from lamina.steps.spreads import as_drawn, folds_of, of_costly, of_scores, units_of
from lamina.tasks.metrics import Metrics, Scores
from lamina.tasks.positive import positive_class

_DEBIASED = "cka_debiased_to_last"
_MOST_RESAMPLED = 1024


class Reader(CacheReader):
    def needs(self) -> Iterable[tuple[int, str]]:
        return [(MEASURES.load("cka").least_samples, "cka")]

    def asks(self, view: View) -> Ask:
        blocks = view.cache.blocks()
        to_last = with_debiased(["cosine", "cka"] if len(set(blocks.widths)) == 1 else ["cka"], blocks.samples)
        of_layers = [name for name in self._profile(view) if not _is_of_a_step(name)]
        return Ask(in_view(to_last, view.suffix), layers=of_layers)

    def _profile(self, view: View) -> list[str]:
        asked = self.job.spec(LayersSpec).profile
        return in_view(asked.measures if asked else (), view.suffix)

    def read(self, view: View, found: Survey) -> None:
        curves, layers, asked = self.out.curves[view.split], view.cache.blocks().layers, self.asks(view)
        if not view.suffix:
            self._readout(view)
        metrics = {f"{name}_to_last": found.pairs[name][:, -1] for name in asked.to_last}
        metrics |= {name: found.layers[name] for name in asked.layers}
        of_steps = list(filter(_is_of_a_step, self._profile(view)))
        metrics |= self._measure(view.cache, of_steps, [])
        # Debiased CKA to the last layer has one name, and the view without first positions comes last.
        names = {name: name if name == _DEBIASED else name + view.suffix for name in metrics}
        curves |= as_curves({names[name]: values for name, values in metrics.items()}, layers)
        self._add_intervals(view, curves)
        deviations = of_cka(view.cache.blocks(), _MOST_RESAMPLED) | of_costly(
            lambda kept: self._measure(view.cache.where(kept), of_steps, asked.layers), view.cache, _MOST_RESAMPLED
        )
        own = {names[name]: values for name, values in deviations.items() if name in names}
        self.out.add_deviations(view.split, own, units_of(view.cache))

    def _measure(self, cache: FeatureCache, of_steps: Sequence[str], of_layers: Sequence[str]) -> dict[str, Array]:
        """By block. Those `of_steps` read the embedding too."""
        blocks, found = cache.blocks(), dict[str, Array]()
        for source, names in ((cache, of_steps), (blocks, of_layers)):
            found |= profile(source, by_name(names), **engine_options(self.job)) if names else {}
        return {name: values[-len(blocks.layers) :] for name, values in found.items()}

    def _readout(self, view: View) -> None:
        cache, spec = self.job.input(view.split), self.job.spec(LayersSpec)
        if (stored := read_scores(cache)) is None:
            return
        (scores, labels), about = stored, about_cache(cache)
        task, positive = traits_of(about["task"]), positive_class(about["task"], about["classes"], spec.positive)
        scored = range(about["depth"] + 1 - len(next(iter(scores.values()))), about["depth"] + 1)

        def measure(scores: Scores, labels: Array) -> Metrics:
            metrics = task.measure(scores, labels, len(about["classes"]), spec.metrics, positive)
            if "prediction" in scores and scored[0] == 1:
                metrics["saturated_at"] = saturation(scores["prediction"])
            return metrics

        for name, values in (metrics := measure(scores, labels)).items():
            if undefined := [str(layer) for layer, value in zip(scored, values, strict=True) if np.isnan(value)]:
                cause = "the predictions or the labels are all alike"
                notify(f"{name} is undefined at layer {', '.join(undefined)}, where {cause}")
        self.out.curves[view.split] |= as_curves(metrics, scored)
        # Scores may be by image or by pair, where features are by query or by text.
        folds = folds_of(view.cache)[:: view.cache.samples // len(labels)]
        self.out.add_deviations(view.split, of_scores(measure, scores, labels, folds, task), as_drawn(scores, labels))

    def _add_intervals(self, view: View, curves: Curves) -> None:
        """95% bootstrap intervals over samples. Those of one window, row, image or group are drawn together."""
        blocks, by_sample = view.cache.blocks(), {}
        if blocks.samples < 2:
            return
        if "cosine_to_last" in curves:
            last = blocks.select(blocks.layers[-1:])
            found = survey(blocks, last, ["cosine"], per_sample=True, **engine_options(self.job))
            by_sample[f"cosine_to_last{view.suffix}"] = found.per_sample["cosine"][:, :, 0]
            deviations = {name: of_means(values, folds_of(blocks)) for name, values in by_sample.items()}
            self.out.add_deviations(view.split, deviations, units_of(blocks))
        if "accuracy" in curves and not view.suffix and (stored := read_scores(self.job.input(view.split))):
            by_sample["accuracy"] = (stored[0]["prediction"] == stored[1]).T
        groups = units_of(blocks) if {"image", "group", "position", "row"} & set(blocks.columns) else None
        for name, values in by_sample.items():
            interval = bootstrap_interval(values, groups=groups)
            for layer, low, high in zip(curves[name], interval.low, interval.high, strict=True):
                self.out.bounds[view.split, name, layer] = {"low": low, "high": high}

    def finish(self) -> None:
        split, curves = next(iter(self.out.curves.items()))
        depth, stored = self.job.spec(LayersSpec).depth, read_scores(self.job.input(split))
        # Most words are in no entity, so a tagger that finds none has a high accuracy too.
        by_entity = stored is not None and "tag" in stored[0]
        metric = "f1" if by_entity else "accuracy"
        self.out.summary |= _summary(curves, depth, metric)
        resampled = {name: curve for (own, name), curve in self.out.resampled.items() if own == split}
        self.out.spreads |= of_summary(self.out.summary, resampled, depth, metric)
        if stored is not None:
            last = {name: curve[max(curve)] for name, curve in curves.items() if curve}
            scores, labels = stored
            predictions = scores["prediction"][-1] if "accuracy" in last else None
            learned = has_learned(last, labels, predictions, by_entity=by_entity)
            self.out.summary |= {} if learned is None else {"learned": learned}


def _is_of_a_step(measure: str) -> bool:
    """Such a measure compares a block's input with its output, so it takes a pass of its own, with the embedding."""
    return not PLUGIN.fullmatch(measure) and not LAYER_MEASURES.load(measure).centred


def _summary(curves: Curves, settings: Depth, metric: str) -> dict[str, float]:
    summary: dict[str, float] = {}
    if 1 in curves.get(metric, {}):
        accuracy = np.array(list(curves[metric].values()))
        summary["effective_depth"] = effective_depth(accuracy, settings.epsilon)
        summary["effective_depth_relative"] = relative_depth(accuracy, settings.tolerance)
    # The last layer is left out of a rank correlation, which needs three.
    if len(layers := list(curves.get("cosine_to_last", {}))) > 3:
        tracked = ("cosine_to_last", "cka_to_last", "accuracy")
        names = [name for name in tracked if curves.get(name, {}).keys() >= set(layers)]
        tracking = cosine_tracking(*([curves[name][layer] for layer in layers] for name in names))
        summary |= {f"cosine_tracks_{name}": value for name, value in tracking.items()}
        if _DEBIASED in curves:
            cosine = curves.get(f"cosine_to_last{PAST_FIRST}", curves["cosine_to_last"])
            tracking = cosine_tracking(list(cosine.values()), list(curves[_DEBIASED].values()))
            summary["cosine_tracks_cka_debiased"] = tracking["cka"]
    return summary
