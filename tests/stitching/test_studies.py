"""Stitching as a study asks for it: pairs, refusals, rows, tables and the report."""

import polars as pl
import pytest
import torch

from lamina.errors import InputError
from lamina.report.figures.freezing import freezing_charts
from lamina.report.figures.stitching import stitching_charts
from lamina.report.groups import lay_out
from lamina.report.stitching_findings import stitching_sentences
from lamina.report.tables import load_tables
from lamina.stitching import task_loss
from lamina.tasks.classification import Classification
from tests.lab import SHARED, TINY_STUDY, TINY_VIT, Lab, needs_shared, write_images
from tests.zoo import WORDS, tokenizer

CNN = {"family": "myrtle", "args": {"width": 1 / 16}}
SEEDS = {"name": "seeds", "vary": "seed", "top": {"seed": 0}}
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
        ({"bottom": {"train.lr": 1}, "top": {"train.lr": 2}}, {((1, seed), (2, seed)) for seed in range(3)}),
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


def test_settings_that_a_fit_does_not_read_and_the_tolerance_rerun_nothing(lab):
    def ids(**options):
        experiment = SEEDS | {"fit": ["least-squares", "task"], "controls": []} | options
        study = lab.write(stitching(experiment, grid={"seed": [0, 1]}, models={"cnn": CNN}, run={"model": "cnn"}))
        return {step.id for step in lab.steps(study, "stitch")}

    assert ids(tolerance=0.5) == ids(fit_rows="top") == ids()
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


def test_copies_of_the_tops_test_rows_in_the_bottoms_own_file_are_pointed_out(lab):
    write_images(lab.folder / "copies.parquet", 21, seed=1)
    grid = {"role": {"below": {"data.files.train": "copies.parquet", "data.split.validation": 0}, "above": {}}}
    study = lab.write(stitching({"name": "x", "vary": "role", "top": {"role": "above"}, "controls": []}, grid=grid))
    lab.run(study)
    notices = lab.table(study, "notices").filter(step="stitch")["notice"]
    assert notices[0].startswith("21 of the top's 45 test rows are also in the bottom's training split")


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


def test_with_fit_rows_top_the_pair_and_its_control_read_only_what_the_top_was_trained_on(lab, fitted, monkeypatch):
    trained, loss = set(), Classification.loss
    with monkeypatch.context() as patch:
        patch.setattr(Classification, "loss", lambda *given: trained.update(given[3].sample_ids) or loss(*given))
        lab.run(lab.write({"run": {"train": {"samples": 12, "subset": 1}}}))
    experiment = {"name": "x", "vary": "train.samples", "top": {"train.samples": 12}, "fit_rows": "top"}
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
    (sentence,) = stitching_sentences(tables, lay_out(tables["runs"], [{"name": "role", "sets": ["train.lr"]}]))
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


def test_freeze_training_is_drawn_from_the_run_that_learns_every_layer_itself(lab):
    frozen = {f"k{k}": {"train.frozen_layers": k, "train.start_from": {"train.samples": 6}} for k in (1, 2)}
    study = lab.write(
        {"run": {"train": {"samples": 45}}, "grid": {"how": {"own": {}, "few": {"train.samples": 6}, **frozen}}}
    )
    lab.run(study)
    tables = load_tables(lab.folders(study, "tables")[0])
    (chart,) = freezing_charts(tables)
    (line,) = chart.figure.axes[0].lines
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
