"""Cuts, limits, overlap, and what enters a split's id."""

import itertools

import polars as pl
import pytest

from lamina.errors import InputError
from tests.data.bench import labels_of
from tests.lab import write_images

TASK = {"task": "text-classification"}
TRAINS = {"epochs": 1}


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
    name = bench.file("a.csv", "text,score\n" + "".join(f"some words,{row}.5\n" for row in range(100)))
    test = bench.prepare(files={"train": name}, task="regression", split={"test": 10})["test"]
    assert [int(score // 10) for score in labels_of(test)] == list(range(10))


def test_running_text_is_cut_from_its_end(bench):
    text = "".join(f"line {row}\n" for row in range(50))
    splits = bench.prepare(
        files={"train": bench.file("a.txt", text)}, task="language-modelling", split={"test": 10}, train=TRAINS
    )
    assert "".join("".join(splits[name].texts()) for name in ("train", "validation", "test")) == text
    assert [len(splits[name]) for name in ("train", "validation", "test")] == [35, 5, 10]


def test_a_limit_takes_the_first_rows_and_tells_of_a_lost_class(bench):
    split = bench.read(tickets(bench), limit={"test": 30}, **TASK)
    assert (split.column("sample_id").tolist(), split.summary.class_counts) == (list(range(30)), [30, 0])
    assert bench.said("`limit` leaves the test split without 1 of its classes: rare")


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
    assert bench.ids(builtin="digits", max_length=64) == bench.ids(builtin="digits")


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
