"""Held-out rows that a run's weights have met through `train.start_from` or `test_on`."""

import itertools

import numpy as np
import pytest

from lamina.data.copies import group_numbers, originals_of
from lamina.data.cuts import cut_rows
from lamina.errors import InputError
from lamina.study.plan.portions import Portion
from tests.lab import write_images

ONE_FILE = {"files": {"train": "train.parquet"}, "split": {"test": 12, "validation": 12}}


def plan(lab, train=None, second=ONE_FILE, first=ONE_FILE, **run):
    write_images(lab.folder / "more.parquet", 6, seed=2)
    sections = {"datasets": {"first": first, "second": second}, "analyses": {"exits": {"risk_bounds": 0.2}}}
    return lab.steps(lab.write(sections | {"run": {"dataset": "first", "train": train or {}, **run}}), "exits")[0]


@pytest.mark.parametrize("groups", [None, group_numbers([str(row * row % 41) for row in range(205)])])
@pytest.mark.parametrize("originals", [None, originals_of([*range(1, 201), 3, 3, 9, 50, 120]), np.arange(205) % 123])
@pytest.mark.filterwarnings("ignore:whole groups")
def test_portions_that_are_said_to_be_apart_share_no_row(groups, originals):
    labels, splits = np.arange(205) % 3, []
    for sizes in itertools.product([0, 10, 25, 0.05, 0.1, 0.15], [0, 10, 15, 0.05, 0.1, "default"]):
        cuts = {name: size for name, size in zip(("test", "validation"), sizes, strict=True) if size}
        rest, portions = Portion(frozenset("a"), {}, grouped=groups is not None), {}
        for name, size in cuts.items():
            portions[name], rest = rest.cut(size)
        own = [
            (p, set(cut_rows(labels, cuts, name, groups, originals)))
            for name, p in (portions | {"train": rest}).items()
        ]
        assert not any(a.may_overlap(b) for (a, _), (b, _) in itertools.combinations(own, 2))
        splits += own
    assert not any(x & y for (a, x), (b, y) in itertools.combinations(splits, 2) if not a.may_overlap(b))


@pytest.mark.parametrize(
    ("source", "split"),
    [
        ({"data.split.validation": 0}, "validation"),
        ({"data.split.validation": 0.2}, "validation"),
        ({"data.split": {"test": 0, "validation": 0}, "data.limit.train": 20}, "validation"),
        ({"data.split.group": "label"}, "validation"),
        ({"data.files.train": ["more.parquet", "train.parquet"]}, "validation"),
        ({"seed": 1, "train.start_from": {"data.split.test": 6}}, "validation"),
        ({"data.split": {"test": 0, "validation": 24}, "train.keep": "best"}, "test"),
    ],
)
def test_a_source_that_may_have_met_held_out_rows_is_refused(lab, source, split):
    with pytest.raises(InputError, match=f"train.start_from: the source .* may include this run's {split} rows"):
        plan(lab, {"start_from": source})


def test_a_source_that_trains_on_the_test_file_is_refused_under_any_name(lab):
    (lab.folder / "copy.parquet").write_bytes((lab.folder / "test.parquet").read_bytes())
    first = {"files": {"train": "train.parquet", "test": "test.parquet"}}
    with pytest.raises(InputError, match="training rows of 'second', which may include this run's test rows"):
        plan(lab, {"start_from": {"dataset": "second"}}, {"files": {"train": "copy.parquet"}}, first)


@pytest.mark.parametrize(
    "source",
    [
        {"data.limit.train": 20},
        {"data.split": {"test": 0, "validation": 30}},
        {"data.coarse": {"high": [0, 1], "low": 2}},
        {"data.files.train": "more.parquet", "data.split": {"test": 0, "validation": 0}},
    ],
)
def test_a_source_that_keeps_clear_of_them_is_planned(lab, source):
    assert "kept_best" not in plan(lab, {"start_from": source}).settings


def test_shifted_rows_may_not_be_those_of_any_training(lab):
    plan(lab, second=ONE_FILE | {"split": {"test": 6}}, test_on="second")
    more = {"files": {"test": "more.parquet"}}
    for train, second in (
        ({}, ONE_FILE | {"split": {"test": 30}}),
        ({}, {"files": {"test": "train.parquet"}, "limit": {"test": 9}}),
        ({"keep": "best"}, ONE_FILE | {"split": {"test": 24}}),
        ({"start_from": {"data.files.train": "more.parquet"}}, more),
    ):
        with pytest.raises(InputError, match=r"test_on: the run .* may include those that 'second' tests on"):
            plan(lab, train, second, test_on="second")


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ({"train.keep": "best"}, True),
        ({"seed": 1, "train.start_from": {"train.keep": "best"}}, True),
        ({"train.keep": "best", "data.files.train": "more.parquet"}, False),
    ],
)
def test_calibration_knows_if_its_rows_chose_a_source_s_weights(lab, source, told):
    assert plan(lab, {"start_from": source}).settings.get("kept_best", False) == told
