"""What the report says of tuning strategies, from made-up tables."""

import polars as pl
import pytest

from lamina.analyses.layers.figures import charts as layer_charts
from lamina.analyses.selection.figures import charts as selection_charts
from tests.report.kit import COLUMNS, lay_out, overviews, sentences

AXES = [{"name": name, "sets": [name]} for name in ("train.layers", "seed")]
STRATEGIES = {
    # The layers, then each seed's validation and test accuracy. On test rows, top-3 would win.
    "full": ((1, 6, 6), [0.90, 0.94], [0.80, 0.84]),
    "down-3-cut": ((2, 4, 4), [0.91, 0.91], [0.78, 0.80]),
    "top-3": ((4, 6, 6), [0.85, 0.87], [0.95, 0.97]),
}


def made_up(strategies=STRATEGIES):
    runs, layers, training = [], [], []
    for name, ((bottom, top, head), validation, test) in strategies.items():
        for seed in range(2):
            run, count = f"{name} {seed}", top - bottom + 1
            span = {"layer_bottom": bottom, "layer_top": top, "layer_head": head, "layers_tuned": count}
            cost = {"trainable_parameters": 10**6 * count, "step_seconds": head - bottom + 1.0, "peak_memory_mb": 9.0}
            about = {"tuning": "full" if name == "full" else "layers", "train_seconds": 1.0, "skipped": None}
            runs.append({"run": run, "model": "m", "train.layers": name, "seed": seed} | span | cost | about)
            accuracy = [0.99] * (head - 1) + [test[seed]]
            layers += [(run, "test", at + 1, "accuracy", value, None, None) for at, value in enumerate(accuracy)]
            training += [(run, 5, "validation/accuracy", 1 - validation[seed])]
            training += [(run, 10, "validation/accuracy", validation[seed])]
    runs.append({"run": "up", "model": "m", "train.layers": "up", "seed": 0, "skipped": "layer 7 is outside"})
    tables = {name: pl.DataFrame(schema=columns) for name, columns in COLUMNS.items()}
    tables |= {
        name: pl.DataFrame(rows, COLUMNS[name], orient="row")
        for name, rows in (("layers", layers), ("training", training))
    }
    tables["settings"] = pl.DataFrame(schema=dict.fromkeys(("run", "setting", "value"), pl.String))
    tables["runs"] = pl.DataFrame(runs).with_columns(dataset=pl.lit("d"))
    return tables, lay_out(tables["runs"], AXES)


def test_the_advice_is_the_cheapest_strategy_near_the_best_on_validation_rows_and_never_the_best_on_test_rows():
    (advice,) = sentences("selection", *made_up())
    assert advice.startswith("Tune layers 2 to 4 with the head on layer 4 (down-3-cut)")
    assert "test accuracy is 0.790 ± 0.010 against 0.820 ± 0.020 for full" in advice
    assert "50% of the trainable parameters and 50% of the step time" in advice


def test_a_cheap_strategy_more_than_one_standard_error_below_the_best_is_passed_over():
    (advice,) = sentences("selection", *made_up(STRATEGIES | {"down-3-cut": ((2, 4, 4), [0.89, 0.89], [0.9, 0.9])}))
    assert advice.startswith("Tune layers 1 to 6 with the head on layer 6 (full): it has the best validation accuracy")


def crossed(axis, values):
    """The same tables for each value of a further axis, which comes first."""
    tables, _ = made_up()
    for name in ("runs", "layers", "training"):
        copies = [tables[name].with_columns(run=pl.col("run") + str(value)) for value in values]
        if name == "runs":
            copies = [copy.with_columns(pl.lit(value).alias(axis)) for copy, value in zip(copies, values, strict=True)]
        tables[name] = pl.concat(copies)
    tables["settings"] = tables["runs"].select("run", setting=pl.lit(axis), value=pl.col(axis).cast(pl.String))
    return tables, lay_out(tables["runs"], [{"name": axis, "sets": [axis]}, *AXES])


def test_strategies_are_rivals_across_rates_and_never_across_data_sets():
    (advice,) = sentences("selection", *crossed("train.lr", [0.1, 0.2, 0.3]))
    assert advice.startswith("Tune layers 2 to 4")
    advice = sentences("selection", *crossed("dataset", ["cola", "sst2"]))
    assert [text[:28] for text in advice] == ["For cola, tune layers 2 to 4", "For sst2, tune layers 2 to 4"]


def test_validation_is_read_where_the_kept_weights_are_from():
    tables, layout = made_up()
    tables["runs"] = tables["runs"].with_columns(kept_step=5)
    assert "(top-3)" in sentences("selection", tables, layout)[0]


def test_without_validation_rows_no_strategy_is_recommended():
    tables, layout = made_up()
    tables["training"] = tables["training"].clear()
    assert sentences("selection", tables, layout)[0].startswith("No strategy is recommended")


def test_each_strategy_is_drawn_at_its_head_with_its_standard_error_and_the_skipped_are_named():
    tables, layout = made_up()
    charts = {chart.name: chart for chart in selection_charts(tables, layout)}
    assert len(charts) == 4
    chart = charts["tuning-trainable_parameters"]
    (axes,) = chart.figure.axes
    assert [tuple(bars.lines[0].get_xydata()[0]) for bars in axes.containers] == [
        pytest.approx(point) for point in [(6, 0.82), (3, 0.79), (3, 0.96)]
    ]
    assert axes.containers[0].lines[2][1].get_segments()[0][:, 1] == pytest.approx([0.80, 0.84])
    assert "outside the model: up." in chart.caption
    (rows,) = (one.rows for one in overviews("selection", tables, layout))
    assert [row[2] for row in rows] == ["1, 6, 6", "2, 4, 4", "4, 6, 6", "skipped: layer 7 is outside"]


def test_a_study_that_tunes_whole_models_has_nothing_on_strategies():
    tables, layout = made_up({"full": STRATEGIES["full"]})
    assert list(selection_charts(tables, layout)) == []


def test_the_best_layer_is_marked_on_training_rows_only():
    tables, layout = made_up()
    rows = [
        ("full 0", split, layer, "variability", value, None, None)
        for split in ("train", "test")
        for layer, value in ((1, 90.0), (2, 2.0), (3, 5.0))
    ]
    tables["layers"] = pl.DataFrame(rows, COLUMNS["layers"], orient="row")
    panels = {chart.name: chart.figure.axes[0] for chart in layer_charts(tables, layout)}
    marks = {name: [line.get_xydata().tolist() for line in axes.lines[1:]] for name, axes in panels.items()}
    assert marks == {"variability-train": [[[2, 2.0]]], "variability-test": []}
    assert panels["variability-train"].get_yscale() == "log"
