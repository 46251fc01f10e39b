"""Stitching as a study asks for it: pairs, refusals, rows, tables and the report."""

import numpy as np
import polars as pl
import pytest
import torch

from lamina.analyses.stitching import task_loss
from lamina.analyses.stitching.figures import charts as stitching_charts
from lamina.analyses.stitching.freezing import freezing_charts
from lamina.analyses.stitching.moments import Moments
from lamina.analyses.stitching.rows import unseen
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.report.tables import load_tables
from lamina.study.schema.train import Train
from lamina.tasks.classification import Classification
from tests.hsic import debiased_cka
from tests.lab import SHARED, TINY_STUDY, TINY_VIT, Lab, needs_shared, write_images
from tests.report.kit import lay_out, sentences
from tests.zoo import WORDS, tokenizer

CNN = {"family": "myrtle", "args": {"width": 1 / 16}}
SEEDS = {"name": "seeds", "vary": "seed", "top": {"seed": 0}}
NAMED = {"bottom": {"train.lr": 1}, "top": {"train.lr": 2}}
COARSE = {"low": ["0", "1"], "high": ["2"]}


def stitching(experiment, **sections):
    return {"analyses": {"stitching": experiment}, **sections}


def pairs(lab, grid, **experiment):
    """Each as the bottom's and the top's (learning rate, seed)."""
    study = lab.write(stitching({"name": "x", "controls": [], **experiment}, grid=grid))
    runs = {step.key: (step.settings["train"]["lr"], step.settings["seed"]) for step in lab.steps(study, "train")}
    return {(runs[step.inputs["bottom"]], runs[step.inputs["top"]]) for step in lab.steps(study, "stitch")}


@pytest.mark.parametrize(
    ("experiment", "expected"),
    [
        (NAMED, {((1, 1), (2, 0)), ((1, 2), (2, 1)), ((1, 0), (2, 2))}),
        (NAMED | {"bottom_seed": "same"}, {((1, seed), (2, seed)) for seed in range(3)}),
        (NAMED | {"top": {"train.lr": 2, "seed": 0}}, {((1, 1), (2, 0)), ((1, 2), (2, 0))}),
        ({"vary": "train.lr", "top": {"train.lr": 2, "seed": 2}}, {((1, 0), (2, 2))}),
        ({"vary": "train.lr", "bottom": {"train.lr": 1, "seed": 0}}, {((1, 0), (2, 2))}),
        (NAMED | {"where": {"seed": [0, 2]}}, {((1, 2), (2, 0)), ((1, 0), (2, 2))}),
        ({"bottom": {"train.lr": 1, "seed": 2}, "top": {"train.lr": 2, "seed": 0}}, {((1, 2), (2, 0))}),
        (
            {"vary": "train.lr", "where": {"seed": 0}, "top": {"train.lr": 2}, "both_directions": True},
            {((1, 0), (2, 0)), ((2, 0), (1, 0))},
        ),
        (
            {"vary": "seed", "where": {"train.lr": 1}, "bottom_seed": "next"},
            {((1, 1), (1, 0)), ((1, 2), (1, 1)), ((1, 0), (1, 2))},
        ),
        (
            {"vary": "train.lr", "bottom": {"train.lr": 1}, "bottom_seed": "next"},
            {((1, 1), (2, 0)), ((1, 2), (2, 1)), ((1, 0), (2, 2))},
        ),
    ],
)
def test_pairs_are_named_outright_reversed_or_given_the_next_seed(lab, experiment, expected):
    assert pairs(lab, {"train.lr": [1, 2], "seed": [0, 1, 2]}, **experiment) == expected


def test_one_seed_is_shared_only_where_the_study_has_no_other_and_only_never_changes_a_pair(lab):
    assert pairs(lab, {"train.lr": [1, 2]}, **NAMED) == {((1, 0), (2, 0))}
    uneven = {"train.lr": [1, 2], "seed": [0, 1], "exclude": [{"train.lr": 1, "seed": 1}]}
    assert pairs(lab, uneven, **NAMED) == {((1, 0), (2, 1))}
    assert not lab.steps(lab.folder / "study.yaml", "stitch", only=["seed=0"])


def test_settings_that_a_fit_does_not_read_and_the_tolerance_rerun_nothing(lab):
    def ids(**options):
        experiment = SEEDS | {"fit": ["least-squares", "task"], "controls": []} | options
        study = lab.write(stitching(experiment, grid={"seed": [0, 1]}, models={"cnn": CNN}, run={"model": "cnn"}))
        return {step.id for step in lab.steps(study, "stitch")}

    assert ids(tolerance=0.5) == ids(fit_rows="all") == ids()
    assert ids(kernel=[1, 3]) > ids()
    assert [name.split("-")[0] for name in ids(lr=0.1, steps=5) & ids()] == ["least"]


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"top": {"seed": 0}}, "give `vary`, the axis on which a pair differs, or name its runs"),
        ({"vary": "seed", "kernel": 2, "fit": "task"}, "must be odd, not 2"),
        ({"vary": "seed", "kernel": 3}, "for a larger `kernel`, add `task`"),
        ({"vary": "seed", "kernel": 3, "fit": "task"}, "'tiny' is no CNN"),
        ({"vary": "seed", "steps": 3, "epochs": 1}, "`epochs` or `steps`, not both"),
        ({"vary": "seed", "tolerance": 5}, "for five points, write 0.05"),
        ({"vary": "model"}, "an MLP has one vector for an image"),
        ({"bottom": {"model": "mpl"}, "top": {"model": "tiny"}}, "bottom.model: no run has the value 'mpl'"),
        ({"bottom": {"seed": 0}, "top": {"seed": 0}}, r"no two runs fit .* the other axes \(model\)"),
    ],
)
def test_a_pair_that_cannot_be_stitched_is_refused_at_load(lab, experiment, message):
    sections = {"models": {"mlp": {"family": "mlp"}}, "grid": {"model": ["tiny", "mlp"], "seed": [0, 1]}}
    with pytest.raises(InputError, match=rf"study.yaml, line \d+: analyses.stitching.*{message}"):
        lab.freeze(lab.write(stitching({"name": "x", **experiment}, **sections)))


def test_text_is_refused_at_load_for_images_another_tokenizer_or_a_bottom_that_reads_ahead(lab, study, zoo):
    other = lab.folder / "other"
    zoo.original("gpt2").save_pretrained(other)
    tokenizer(causal=True, words=WORDS[::-1]).save_pretrained(other)
    models = {"other": {"hf": str(other)}, "bert": {"hf": str(zoo.folder("bert"))}, "vit": TINY_VIT}
    datasets = {"texts": {"task": "text-classification", "files": {"train": "train.csv", "test": "test.csv"}}}
    for bottom, message in [
        ({"model": "other", "dataset": "data"}, "'other' and 'model' tokenise text differently"),
        ({"model": "bert", "dataset": "texts"}, "'bert' reads ahead"),
        ({"model": "vit", "dataset": "bars"}, "'vit' reads images, and 'model' text"),
    ]:
        grid = {"role": {"below": bottom, "above": {"model": "model", "dataset": "data"}}}
        experiment = {"name": "x", "vary": "role", "top": {"role": "above"}}
        sections = stitching(experiment, grid=grid, models=models, datasets=datasets | TINY_STUDY["datasets"])
        with pytest.raises(InputError, match=message):
            lab.freeze(study("prose", "gpt2", **sections))


def test_a_bottom_that_is_trained_on_the_tops_test_rows_is_refused(lab):
    def study(cut, **bottom):
        data = {"files": {"train": "both.parquet"}, "label": "label", "split": {"test": 15}}
        grid = {"role": {"below": {"data.split.test": cut, **bottom}, "above": {}}}
        experiment = {"name": "x", "vary": "role", "top": {"role": "above"}, "controls": []}
        return lab.write(stitching(experiment, grid=grid), base=TINY_STUDY | {"datasets": {"bars": data}})

    rows = pl.read_parquet(lab.folder / "train.parquet")
    rows.with_columns(other=pl.int_range(60) // 6).write_parquet(lab.folder / "both.parquet")
    # Other labels stratify the same cut in another way. Coarse ones do not, and a larger cut holds a smaller one.
    for leaking in (study(5).read_text(), study(15, **{"data.label": "other"}).read_text()):
        with pytest.raises(InputError, match="the bottom's weights come from rows that may include the top's test"):
            lab.freeze(lab.write(leaking))
    assert lab.steps(study(20, **{"data.coarse": COARSE}), "stitch")


@pytest.mark.parametrize("through", ["", "train.start_from."])
def test_test_rows_that_the_bottom_was_trained_on_count_as_if_the_file_lacked_them(lab, through):
    test = pl.read_parquet(lab.folder / "test.parquet")
    test[:21].reverse().write_parquet(lab.folder / "copies.parquet")
    below = {f"{through}data.files.train": "copies.parquet", f"{through}data.split.validation": 0}
    experiment = {"name": "x", "vary": "role", "top": {"role": "above"}, "layers": 2}
    study = lab.write(stitching(experiment, grid={"role": {"below": below, "above": {}}}))
    lab.run(study)
    table, notices = lab.table(study, "stitching"), lab.table(study, "notices").filter(step="stitch")["notice"]
    assert notices[0].startswith("21 of the top's 45 test rows are also in the bottom's training split")
    assert table["test_rows"].to_list() == [24] * 3
    test[21:].write_parquet(lab.folder / "test.parquet")
    lab.run(study)
    figures = ["control", "error", "top_error", "distance", "cka", "cka_debiased"]
    assert lab.table(study, "stitching").select(figures).equals(table.select(figures))


def test_only_the_samples_that_were_trained_on_are_left_out_and_all_rows_are_refused(lab):
    study = lab.write({"run": {"train": None}})
    lab.run(study)
    split = next(split for split in map(PreparedSplit, lab.folders(study, "prepare")) if len(split) == 45)
    with pytest.warns(UserWarning, match="9 of the top's 45"):
        assert np.bincount(unseen(split, [(split, Train(samples=9))]).column("label")).tolist() == [12, 12, 12]
    with pytest.raises(InputError, match="leaves none to measure on"):
        unseen(split, [(split, Train())])


def test_a_language_models_stitch_leaves_out_seen_lines_and_its_debiased_cka_first_positions(lab, study, monkeypatch):
    met, add = [], Moments.add

    def spy(self, meeting):
        met.extend([meeting] * self._skip)
        add(self, meeting)

    monkeypatch.setattr(Moments, "add", spy)
    seen, fresh = ("the good dog sat " * 8 + "\n"), ("a very bad cat ran " * 7 + "\n")
    (lab.folder / "train.txt").write_text((lab.folder / "train.txt").read_text() + "\n" + seen)
    (lab.folder / "test.txt").write_text(seen + fresh + seen)
    experiment = SEEDS | {"controls": [], "layers": 2}
    run = {"train": {"steps": 1}, "data": {"split": {"validation": 0}}}
    sections = stitching(experiment, grid={"seed": [0, 1]}, run=run)
    path = study("prose", {"hf": "gpt2", "pretrained": False}, **sections)
    lab.run(path)
    row = lab.table(path, "stitching").row(0, named=True)
    assert row["test_rows"] == 3  # The 35 fresh words, in windows of 16.
    windows = [
        (one.source[at, 1:length], one.target.hidden[at, 1:length])
        for one in met
        for at, length in enumerate(one.target.context["mask"].sum(1))
    ]
    x, y = map(torch.cat, zip(*windows, strict=True))
    assert row["cka_debiased"] == pytest.approx(debiased_cka(x, y), abs=1e-6)


def test_a_task_fit_sees_the_noisy_labels_that_the_top_saw(lab, monkeypatch):
    seen, loss = [], Classification.loss

    def spy(task, model, state, batch):
        seen.extend(zip(batch.sample_ids.tolist(), batch.labels.tolist(), strict=True))
        return loss(task, model, state, batch)

    monkeypatch.setattr(Classification, "loss", spy)
    sections = {"run": {"train": {"label_noise": 1.0}}, "grid": {"seed": [0, 1]}}
    lab.run(lab.write(sections))
    trained = set(seen)
    seen.clear()
    lab.run(lab.write(stitching(SEEDS | {"fit": "task", "controls": [], "layers": 1}, **sections)))
    assert set(seen) == trained
    assert any(label != row % 3 for row, label in trained)


@pytest.fixture
def fitted(monkeypatch):
    """The stitchers' weights and the ids of the rows read, of each task fit in turn."""
    fits, real = [], task_loss.fit_task

    def spy(fitting):
        examples, read = fitting.rows.above, set()
        batch = examples.batch
        monkeypatch.setattr(examples, "batch", lambda rows: read.update(examples.ids[rows].tolist()) or batch(rows))
        result = real(fitting)
        fits.append(({cut: module.state_dict() for cut, module in result.stitchers.items()}, read))
        return result

    monkeypatch.setattr(task_loss, "fit_task", spy)
    return fits


def test_other_test_rows_leave_the_stitchers_of_a_coarse_bottom_the_same_bit_for_bit(lab, fitted):
    grid = {"labels": {"fine": {}, "coarse": {"data.coarse": COARSE}}}
    experiment = {"name": "x", "vary": "labels", "top": {"labels": "fine"}, "fit": "task", "controls": [], "steps": 4}
    study = lab.write(stitching(experiment, grid=grid, models={"cnn": CNN}, run={"model": "cnn"}))
    lab.run(study)
    before = lab.table(study, "stitching")
    write_images(lab.folder / "test.parquet", 30, seed=9)
    lab.run(study)
    (first, _), (second, _) = fitted
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert (lab.table(study, "stitching")["distance"] != before["distance"]).all()


def test_the_pair_and_its_control_read_only_what_the_top_was_trained_on(lab, fitted, monkeypatch):
    trained, loss = set(), Classification.loss
    with monkeypatch.context() as patch:
        patch.setattr(Classification, "loss", lambda *given: trained.update(given[3].sample_ids) or loss(*given))
        lab.run(lab.write({"run": {"train": {"samples": 12, "subset": 1}}}))
    experiment = {"name": "x", "vary": "train.samples", "top": {"train.samples": 12}}
    experiment |= {"fit": "task", "controls": "self", "batch_size": 4}
    study = lab.write(
        stitching(experiment, run={"train": {"samples": 12, "subset": 1}}, grid={"train.samples": [12, 24]})
    )
    lab.run(study)
    assert len(trained) == 12
    assert [read for _, read in fitted] == [trained, trained]
    assert lab.table(study, "stitching").select("fit_rows", "fit_steps").unique().rows() == [(12, 9)]


@pytest.mark.parametrize(
    ("data", "bottom", "top"), [("texts", "bert-masked", "distilbert"), ("prose", "gpt2", "llama")], ids=str
)
def test_text_models_of_other_families_are_stitched_by_every_fit(lab, study, zoo, data, bottom, top):
    experiment = {"name": "x", "bottom": {"model": "below"}, "top": {"model": "model"}, "controls": []}
    experiment |= {"fit": ["least-squares", "task", "fine-tune"], "layers": 2, "steps": 20, "lr": 0.01}
    models = {"below": {"hf": str(zoo.folder(bottom))}}
    roles = {"below": {"model": "below"}, "above": {"model": "model", "train": {"steps": 60, "lr": 0.005}}}
    path = study(data, {"hf": top, "pretrained": False}, **stitching(experiment, models=models, grid={"role": roles}))
    lab.run(path)
    table = lab.table(path, "stitching")
    errors = dict(table.select("fit", "error").rows())
    assert max(errors["task"], errors["fine-tune"]) < errors["least-squares"]
    assert table["top_error"].n_unique() == 1
    assert table.select("unit", "kernel").unique().rows() == [("nats" if data == "prose" else "share", None)]


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("reported"))
    experiments = [SEEDS | {"cuts": "all", "tolerance": 0.1}, SEEDS | {"name": "lenient", "tolerance": 1}]
    run = {"model": "cnn", "train": {"epochs": 6}}
    study = lab.write(stitching(experiments, grid={"seed": [0, 1]}, models={"cnn": CNN}, run=run))
    lab.run(study, report=True)
    return lab.table(study, "stitching"), lab.results.study("study")


def test_a_pair_is_connected_if_no_matched_cut_is_over_the_tolerance(reported):
    table = reported[0]
    for (_, tolerance, _), rows in table.group_by("experiment", "tolerance", "control"):
        worst = rows.filter(pl.col("layer_bottom") == pl.col("layer_top"))["penalty"].max()
        assert set(rows["connected"]) == {worst <= tolerance}
    assert set(table["connected"]) == {True, False}
    assert table.filter("connected", ~pl.col("matched"), experiment="seeds")["penalty"].max() > 0.1


def test_the_random_control_is_the_same_however_the_bottom_was_trained(lab):
    def controls(lr):
        grid = {"role": {"below": {"train.lr": lr}, "above": {}}}
        study = lab.write(stitching({"name": "x", "vary": "role", "top": {"role": "above"}, "layers": 2}, grid=grid))
        lab.run(study)
        return dict(lab.table(study, "stitching").select("control", "cka").rows())

    one, other = controls(0.02), controls(0.05)
    assert one["random"] == other["random"]
    assert len({one[None], other[None], one["random"], one["self"]}) == 4
    tables = load_tables(lab.folders(lab.folder / "study.yaml", "tables")[0])
    (sentence,) = sentences("stitching", tables, lay_out(tables["runs"], [{"name": "role", "sets": ["train.lr"]}]))
    assert sentence.endswith("(cut only after layer 2 of 3).")


def test_each_kernel_is_drawn_beside_its_own_control(lab):
    experiment = SEEDS | {"fit": "task", "kernel": [1, 3], "controls": "random", "steps": 6, "lr": 0.05}
    study = lab.write(stitching(experiment, grid={"seed": [0, 1]}, models={"cnn": CNN}, run={"model": "cnn"}))
    lab.run(study)
    tables = load_tables(lab.folders(study, "tables")[0])
    (chart,) = stitching_charts(tables, lay_out(tables["runs"], []))
    distances = chart.figure.axes[2].lines
    for kernel, solid in zip((1, 3), distances, strict=False):
        (dashed,) = [line for line in distances[2:] if line.get_color() == solid.get_color()]
        expected = tables["stitching"].filter(control="random", kernel=kernel)["distance"]
        assert list(dashed.get_ydata()) == pytest.approx(expected.to_list())


def test_the_matrix_holds_the_curve_and_the_report_draws_and_words_both(reported):
    table, folder = reported
    matrix, curve = (table.filter(experiment=name) for name in ("seeds", "lenient"))
    assert (len(matrix), len(curve)) == (3 * 9, 3 * 3)
    assert matrix.filter("matched")["penalty"].to_list() == curve["penalty"].to_list()
    names = {path.stem for path in folder.glob("figures/stitching*.png")}
    assert names == {"stitching-1-1", "stitching-1-1-map", "stitching-2-1"}
    worst = 100 * curve.filter(pl.col("control").is_null())["penalty"].max()
    verdict = f"the pair is connected at a tolerance of 100 points, and the worst cut costs {worst:.1f}"
    assert verdict in (folder / "report.html").read_text()


def test_a_retrained_top_guesses_until_it_has_learned_and_a_fine_tuned_one_does_not(lab):
    pair = {"bottom": {"seed": 1}, "top": {"seed": 0}, "fit": ["fine-tune", "retrain"], "layers": 2, "controls": []}
    experiments = [pair | {"name": "still", "steps": 1, "lr": 1e-30}, pair | {"name": "long", "steps": 40, "lr": 0.01}]
    lab.run(study := lab.write(stitching(experiments, grid={"seed": [0, 1]}, run={"train": {"epochs": 15}})))
    errors = {
        (name, fit): error for name, fit, error in lab.table(study, "stitching")["experiment", "fit", "error"].rows()
    }
    assert errors.pop(("still", "retrain")) > 0.5  # Guessing errs on two thirds.
    assert max(errors.values()) < 0.33


def test_freeze_training_is_drawn_from_the_run_that_learns_every_layer_itself(lab):
    frozen = {f"k{k}": {"train.frozen_layers": k, "train.start_from": {"train.samples": 6}} for k in (1, 2)}
    frozen["ends"] = frozen["k1"] | {"train.frozen_last": 1}
    study = lab.write(
        {"run": {"train": {"samples": 45}}, "grid": {"how": {"own": {}, "few": {"train.samples": 6}, **frozen}}}
    )
    lab.run(study)
    tables = load_tables(lab.folders(study, "tables")[0])
    (chart,) = freezing_charts(tables)
    ends, line = sorted(chart.figure.axes[0].lines, key=lambda one: len(one.get_xdata()))
    assert list(ends.get_xdata()) == [0, 2]
    accuracy = dict(
        tables["layers"].filter(metric="accuracy", layer=3).join(tables["runs"], "run")["how", "value"].rows()
    )
    assert list(line.get_xdata()) == [0, 1, 2]
    assert list(line.get_ydata()) == pytest.approx([100 * (1 - accuracy[how]) for how in ("own", "k1", "k2")])
    assert not list(lab.folders(study, "report")[0].glob("figures/tuning-*"))


@pytest.mark.slow
@needs_shared
def test_the_more_data_study_plans_with_controls_on_the_tops_own_rows(lab):
    steps = lab.steps(SHARED / "studies/syntax/more-data.yaml", "stitch", preview=True)
    # Two bottoms and the self control, by two fits and three seeds.
    assert len(steps) == 18
    assert all(step.settings["top_rows"] == {"samples": 10000} for step in steps)


@pytest.mark.slow
@needs_shared
def test_dinov2_small_feeds_the_head_of_vit_base(lab):
    """They differ in width, patch grid, crop and normalisation, and DINOv2 has no head. Guessing errs on 99.9%."""
    data = {"files": {"train": str(SHARED / "data/imagenet-val-500/validation.parquet")}, "split": {"test": 20}}
    models = {"dinov2": {"hf": "facebook/dinov2-small"}, "vit": {"hf": "google/vit-base-patch16-224"}}
    experiment = {"name": "x", "bottom": {"model": "dinov2"}, "top": {"model": "vit"}, "controls": []}
    experiment |= {"layers": 12, "max_rows": 30}
    sections = {"datasets": {"imagenet": data}, "models": models, "grid": {"model": list(models)}}
    study = lab.write(base=sections | {"analyses": {"stitching": experiment, "probe": {"max_rows": 20}}})
    lab.run(study)
    table = lab.table(study, "stitching")
    assert table["top_error"][0] < 0.4
    assert table["error"][0] < 0.6
