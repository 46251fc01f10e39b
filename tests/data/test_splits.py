"""Cuts, limits, overlap, and what enters a split's id."""

import itertools

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lamina.data.cuts import cut_rows
from lamina.errors import InputError
from lamina.store.manifest import read_manifest
from tests.data.bench import images_of, labels_of
from tests.lab import TINY_VIT, bars, png, write_images

TASK = {"task": "text-classification"}
TRAINS = {"epochs": 1}
KINDS = ("common", "rare")


def tickets(bench, name="a.csv", rows=200):
    """A fifth are `rare`, and they come last. Each customer has five rows."""
    lines = [f"ticket {row} of {name},{'rare' if row >= 0.8 * rows else 'common'},c{row // 5}\n" for row in range(rows)]
    return bench.file(name, "text,label,customer\n" + "".join(lines))


def sample_ids(splits):
    return {name: split.column("sample_id").tolist() for name, split in splits.items()}


def test_one_file_is_cut_into_three_stratified_splits_that_share_no_row(bench):
    splits = bench.prepare(files={"train": tickets(bench)}, split={"validation": 20, "test": 0.25}, **TASK)
    counts = {name: split.summary.class_counts for name, split in splits.items()}
    assert counts == {"train": [104, 26], "validation": [16, 4], "test": [40, 10]}
    assert sorted(itertools.chain(*sample_ids(splits).values())) == list(range(200))
    assert all(
        text.split()[1] == str(row)
        for text, row in zip(splits["test"].texts(), sample_ids(splits)["test"], strict=True)
    )


def test_a_group_stays_in_one_split_and_the_cut_stays_stratified(bench):
    split = {"validation": 0.25, "test": 0.25, "group": "customer"}
    splits = bench.prepare(files={"train": tickets(bench)}, split=split, **TASK)
    customers = [{row // 5 for row in rows} for rows in sample_ids(splits).values()]
    assert sorted(itertools.chain(*customers)) == list(range(40))
    assert splits["test"].summary.class_counts == splits["validation"].summary.class_counts == [40, 10]


def test_groups_too_coarse_for_the_cut_are_told_or_refused(bench):
    files = {"train": tickets(bench)}
    assert len(bench.prepare(files=files, split={"test": 5, "group": "label"}, **TASK)["test"]) == 40
    assert bench.said("whole groups give the test split 40 rows, where `split` asks 5")
    assert bench.said("`split` leaves the train split without 1 of its classes: rare")
    with pytest.raises(InputError, match="in 1 groups, and leaves none"):
        bench.prepare(files=files, split={"test": 5, "validation": 5, "group": "label"}, **TASK)


def test_a_missing_group_is_refused(bench):
    name = bench.file("a.csv", "text,label,customer\none,a,c1\ntwo,b,\n")
    with pytest.raises(InputError, match="line 3: the group is missing"):
        bench.prepare(files={"train": name}, split={"test": 1, "group": "customer"}, **TASK)


def test_validation_rows_cut_from_the_test_file_leave_it_and_training_keeps_all_its_rows(bench):
    files = {"train": tickets(bench), "test": tickets(bench, "b.csv", 50)}
    splits = bench.prepare(files=files, split={"validation": 0.4, "validation_from": "test"}, train=TRAINS, **TASK)
    rows = sample_ids(splits)
    assert (len(rows["train"]), len(rows["validation"])) == (200, 20)
    assert sorted(rows["validation"] + rows["test"]) == list(range(50))
    assert all(text.endswith("b.csv") for text in splits["validation"].texts())


def test_a_cut_of_scores_covers_their_range(bench):
    name = bench.file("a.csv", "text,score\n" + "".join(f"some words {row},{row}.5\n" for row in range(100)))
    test = bench.prepare(files={"train": name}, task="regression", split={"test": 10})["test"]
    assert [int(score // 10) for score in labels_of(test)] == list(range(10))


def test_running_text_is_cut_from_its_end(bench):
    text = "".join(f"line {row}\n" for row in range(50))
    splits = bench.prepare(
        files={"train": bench.file("a.txt", text)}, task="language-modelling", split={"test": 10}, train=TRAINS
    )
    assert "".join("".join(splits[name].texts()) for name in ("train", "validation", "test")) == text
    assert [len(splits[name]) for name in ("train", "validation", "test")] == [35, 5, 10]


@pytest.mark.parametrize(
    ("limit", "rows"), [(161, range(161)), (30, [*range(24), *range(160, 166)]), (2, [0, 160]), (500, range(200))]
)
def test_a_limit_takes_the_first_rows_or_if_those_lack_a_class_the_first_of_each(bench, limit, rows):
    assert bench.read(tickets(bench), limit={"test": limit}, **TASK).column("sample_id").tolist() == list(rows)
    assert not bench.notices


def test_a_cut_of_rows_without_copies_is_that_of_the_first_release(bench):
    files = {"train": tickets(bench, rows=40)}
    assert sample_ids(bench.prepare(files=files, split={"test": 6}, **TASK))["test"] == [3, 10, 18, 20, 21, 33]
    grouped = bench.prepare(files=files, split={"test": 10, "group": "customer"}, **TASK)
    assert sample_ids(grouped)["test"] == [*range(15, 20), *range(25, 30)]


@pytest.mark.parametrize("group", [None, "customer"])
@pytest.mark.parametrize("origin", ["train", "test"])
def test_identical_texts_stay_on_one_side_whatever_their_spacing_and_labels(bench, group, origin):
    lines = [f"ticket{' ' * (1 + row // 100)}{row % 100},{KINDS[row % 7 < 3]},c{row // 2}\n" for row in range(200)]
    files = {"train": tickets(bench, "b.csv"), origin: bench.file("a.csv", "text,label,customer\n" + "".join(lines))}
    split = {"validation": 40, "group": group} | ({"test": 40} if origin == "train" else {"validation_from": "test"})
    rows = sample_ids(bench.prepare(files=files, split=split, **TASK))
    sides = [rows[name] for name in {origin, "validation", "test"}]
    assert sorted(itertools.chain(*({row % 100 for row in side} for side in sides))) == list(range(100))
    assert (len(rows["validation"]), sum(map(len, sides))) == (40, 200)
    assert not group or sum(len({row // 2 for row in side}) for side in sides) == 100


def test_pairs_are_copies_only_if_both_texts_are(bench):
    lines = [f"the same premise,claim {row % 20},{row % 2}\n" for row in range(60)]
    files = {"train": bench.file("a.csv", "premise,hypothesis,label\n" + "".join(lines))}
    splits = bench.prepare(files=files, split={"test": 0.3}, **TASK)
    assert splits["test"].summary.class_counts == [9, 9]
    assert not set(splits["test"].texts(column="text_pair")) & set(splits["train"].texts(column="text_pair"))


def test_one_picture_in_two_formats_stays_on_one_side(bench):
    for number, (pixels, label) in enumerate(zip(*bars(24, 0), strict=True)):
        bench.file(f"all/{label}/{number}.png", png(pixels))
        Image.fromarray(pixels).save(bench.folder / f"all/{label}/copy of {number}.tif")
    splits = bench.prepare(files={"train": "all"}, split={"test": 0.25})
    train, test = ({image.tobytes() for image in images_of(splits[name])} for name in ("train", "test"))
    assert (len(train), len(test), train & test, splits["test"].summary.class_counts) == (18, 6, set(), [4, 4, 4])


def test_copies_that_a_cut_does_not_part_leave_it_as_it_is():
    labels, cuts = np.arange(300) % 3, {"test": 50, "validation": 30}
    sides = {name: cut_rows(labels, cuts, name) for name in ("train", "validation", "test")}
    originals = np.arange(300, dtype=np.int32)
    for rows in sides.values():
        originals[rows[5::4]], originals[rows[6::8]] = rows[0], rows[2]
    assert all(np.array_equal(cut_rows(labels, cuts, name, None, originals), rows) for name, rows in sides.items())


def test_rows_that_are_all_alike_cannot_be_cut(bench):
    files = {"train": bench.file("a.csv", "text,label\n" + "the same,a\nthe same,b\n" * 10)}
    with pytest.raises(InputError, match="identical rows must stay on one side"):
        bench.prepare(files=files, split={"test": 5}, **TASK)


@pytest.mark.parametrize(
    ("data", "measures", "message"),
    [
        ({"limit": {"train": 1}}, ["cka"], "every training row has the class '0'"),
        ({"limit": {"test": 1}}, ["cka"], "the test split has 1 row, and c.* needs at least 2"),
        ({"limit": {"test": 3}}, ["cka_debiased"], "the test split has 3 rows, and cka_debiased needs at least 4"),
        ({"limit": {"test": 11}}, ["mutual_knn"], "mutual_knn needs at least 12"),
    ],
)
def test_data_that_could_give_no_result_is_refused_before_training(lab, data, measures, message):
    study = lab.write({"datasets": {"bars": data}, "analyses": {"similarity": {"measures": measures}}})
    with pytest.raises(InputError, match=message):
        lab.run(study)
    assert read_manifest(lab.results.step(lab.steps(study, "train")[0].key)) is None


def test_a_cross_validated_probe_cannot_look_up_the_copies_of_its_rows(lab):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 8, 8), dtype=np.uint8).repeat(10, axis=0)
    rows = {"image": list(map(png, pixels)), "label": np.arange(120) // 10 % 3}
    pq.write_table(pa.table(rows), lab.folder / "noise.parquet")
    study = lab.write(base={"datasets": {"noise": {"files": {"test": "noise.parquet"}}}, "models": {"m": TINY_VIT}})
    lab.run(study)
    # The labels are arbitrary, so chance is a third. With copies in the fit, 16 features recall all 12 pictures.
    assert lab.table(study, "layers").filter(metric="probe")["value"].max() < 0.7


def test_held_out_rows_that_occur_in_training_are_counted_and_told(lab):
    write_images(lab.folder / "test.parquet", 7, seed=0)
    study = lab.write({"datasets": {"bars": {"split": {"validation": 0}}}, "run": {"train": {"epochs": 1}}})
    lab.run(study)
    assert lab.table(study, "data").filter(pl.col("split") == "test")["also_in_train"].to_list() == [7]
    assert any("7 of the 7 test rows of 'bars' are also" in text for text in lab.table(study, "notices")["notice"])


def test_texts_overlap_whatever_their_spacing_and_blank_or_short_lines_of_a_corpus_do_not(bench):
    files = {
        "train": bench.file("a.csv", "text,label\nthe same,a\n"),
        "test": bench.file("b.csv", "text,label\nthe  same ,a\nnew,a\n"),
    }
    splits = bench.prepare(files=files, **TASK)
    assert splits["test"].rows_also_in(splits["train"]) == 1
    shared = "\n= History =\n" + "long " * 20
    files = {"train": bench.file("a.txt", shared), "test": bench.file("b.txt", f"new{shared}")}
    splits = bench.prepare(files=files, task="language-modelling")
    assert splits["test"].rows_also_in(splits["train"]) == 1


def test_only_what_changes_a_split_s_rows_changes_its_id(bench):
    base = {"files": {"train": tickets(bench), "test": tickets(bench, "b.csv")}, "train": TRAINS} | TASK

    def changed(**keys):
        before, after = bench.ids(**base), bench.ids(**base | keys)
        return {split for split in before if before[split] != after[split]}

    assert changed(metrics=["f1"]) == set()
    assert changed(split={"group": "customer"}) == {"train", "validation"}
    assert changed(files=base["files"] | {"test": tickets(bench, "c.csv")}) == {"test"}
    assert changed(limit={"validation": 3}) == {"validation"}
    assert changed(header=True) == changed(max_length=64) == {"train", "validation", "test"}
    with pytest.raises(InputError, match="max_length has no effect"):
        bench.ids(builtin="digits", max_length=64)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"text": "a"}, "`text` does not apply to image-classification, the default task; set `task`"),
        ({"task": "language-modelling", "label": 1}, "`label` does not apply to language-modelling"),
        ({"task": "regression", "metrics": "f1"}, "`metrics` does not apply to regression"),
        ({"hub": "a/b"}, "exactly one of `builtin`, `files` and `hub`"),
        ({"subset": "sst2"}, "`subset` applies only with `hub`"),
        ({"encoding": "klingon"}, "unknown encoding 'klingon'"),
        ({"reader": "mine"}, "unknown reader 'mine'"),
        ({"split": {"validation_from": "test"}}, "applies only to a data set that comes with a test split"),
        ({"files": None, "builtin": "digits", "task": "regression"}, "'digits' is for image-classification"),
    ],
)
def test_keys_that_do_not_fit_are_refused_before_any_job(bench, keys, message):
    with pytest.raises(InputError, match=message):
        bench.plan(**{"files": {"train": "train.parquet"}} | keys)
