"""Coarse labels change the labels, and nothing else."""

import pytest

from lamina.errors import InputError
from lamina.study.plan.splits import same_rows
from tests.data.bench import labels_of

KINDS = {"cat": "animal", "dog": "animal", "bus": "object", "ship": "object", "truck": "object"}
COARSE = {"object": ["ship", "bus", "truck"], "animal": ["dog", "cat"]}


@pytest.fixture
def data(bench):
    lines = [f"text {row},{list(KINDS)[row * row % 7 % 5 if row % 3 else row % 5]}\n" for row in range(120)]
    files = {"train": bench.file("a.csv", "text,label\n" + "".join(lines))}
    return {"task": "text-classification", "files": files, "split": {"test": 25}, "train": {"epochs": 1}}


def test_every_split_keeps_its_rows_and_its_strata(bench, data):
    fine, coarse = (bench.prepare(**data, limit={"train": 50}, coarse=given) for given in (None, COARSE))
    assert set(coarse) == {"train", "validation", "test"}
    for name, split in coarse.items():
        assert split.column("sample_id").tolist() == fine[name].column("sample_id").tolist()
        assert labels_of(split) == (expected := [KINDS[label] for label in labels_of(fine[name])])
        assert split.summary.classes == ["animal", "object"]
        assert split.summary.class_counts == [expected.count("animal"), expected.count("object")]
        assert split.strata().tolist() == fine[name].column("label").tolist()
        assert split.id != split.rows_id == fine[name].rows_id == fine[name].id


def test_the_order_of_labels_and_classes_stays_out_of_ids(bench, data):
    turned = {label: names[::-1] for label, names in reversed(COARSE.items())}
    assert bench.ids(**data, coarse=COARSE) == bench.ids(**data, coarse=turned | {"plant": None})
    fine, coarse = bench.plan(**data), bench.plan(**data, coarse=COARSE)
    assert same_rows(fine["test"], coarse["test"])
    assert not same_rows(fine["train"], coarse["test"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"animal": ["dog"]}, r"leaves out 1 of the data's 5 classes \(cat\)"),
        ({"animal": ["dog", "cats"]}, "lists 'cats' under 'animal'.*did you mean 'cat'"),
        ({"animal": ["dog", "cat", "bus"]}, "coarse.*'bus' is under both 'object' and 'animal'"),
        ({"animal": None}, "coarse.*at least two labels"),
        ({"animal": []}, "coarse.animal.*is empty"),
    ],
)
def test_every_class_must_be_named_once(bench, data, changes, message):
    with pytest.raises(InputError, match=message):
        bench.prepare(**data, coarse=COARSE | changes)


def test_a_class_may_be_listed_as_the_file_spells_it(bench):
    name = bench.file("b.csv", "text,label\none,cafe\u0301\ntwo,pub\nthree,big\xa0shop\n")
    coarse = {"drink": ["cafe\u0301", "pub"], "buy": ["big\xa0shop"]}
    assert labels_of(bench.read(name, task="text-classification", coarse=coarse)) == ["drink", "drink", "buy"]
    with pytest.raises(InputError, match="under two labels, in two spellings"):
        bench.read(name, task="text-classification", coarse=coarse | {"eat": ["caf\xe9"]})


def test_a_task_without_classes_is_refused(bench, data):
    with pytest.raises(InputError, match="`coarse` does not apply to regression"):
        bench.plan(**data | {"task": "regression"}, coarse=COARSE)


def test_it_is_an_axis_and_numbered_classes_need_no_quotes(lab):
    grid = {"data.coarse": [None, {"top": [0, 1], "low": 2}]}
    study = lab.write({"models": {"tiny": {"timm": None, "family": "myrtle", "args": None}}, "grid": grid})
    sets = ["models.tiny.args={width: 0.0625}"]
    lab.run(study, sets=sets)
    assert lab.table(study, "runs", sets=sets)["data.coarse"].to_list() == ["none", '{"low": 2, "top": [0, 1]}']
