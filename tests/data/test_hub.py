"""`hub:` on folders in the Hub's layout, and the pinning of repositories. No test here reaches the network."""

from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from lamina.errors import InputError
from lamina.study.document import read_document
from lamina.study.hub import pin_hub
from lamina.study.sources import Sources
from tests.data.bench import images_of, labels_of, rows_of
from tests.lab import bars, png

TASK = {"task": "text-classification"}
OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture(autouse=True)
def private_caches(monkeypatch, tmp_path):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def glue(bench):
    """Two configurations. As in GLUE, the card names the classes and the test rows have the label -1."""
    labels = {"train": [1, 0, 1], "validation": [0, 1], "test": [-1, -1]}
    parts = {"sst2": list(labels), "mnli": ["train", "validation_matched"]}
    for config, names in parts.items():
        for name, column in zip(names, labels.values(), strict=False):
            (bench.folder / "glue" / config).mkdir(parents=True, exist_ok=True)
            texts = [f"{config} {name} {row}" for row in range(len(column))]
            table = pa.table({"sentence": texts, "label": column, "idx": range(len(column))})
            pq.write_table(table, bench.folder / "glue" / config / f"{name}-00000-of-00001.parquet")
    features = [
        {"name": "sentence", "dtype": "string"},
        {"name": "label", "dtype": {"class_label": {"names": {"0": "unkind", "1": "kind"}}}},
        {"name": "idx", "dtype": "int64"},
    ]
    card = {
        "configs": [
            {"config_name": config, "data_files": [{"split": name, "path": f"{config}/{name}-*"} for name in names]}
            for config, names in parts.items()
        ],
        "dataset_info": [{"config_name": config, "features": features} for config in parts],
    }
    bench.file("glue/README.md", f"---\n{yaml.safe_dump(card)}---\n")
    return {"hub": "glue"} | TASK


def test_unlabelled_test_rows_are_refused_with_a_cure_that_works(bench, glue):
    with pytest.raises(InputError, match=r"no row has a label \(each is -1\).*{train: train, test: validation}"):
        bench.prepare(subset="sst2", **glue)
    splits = bench.prepare(subset="sst2", hub_splits={"train": "train", "test": "validation"}, **glue)
    assert rows_of(splits["test"]) == [("sst2 validation 0", "unkind"), ("sst2 validation 1", "kind")]
    assert splits["train"].summary.classes == ["unkind", "kind"]


def test_splits_with_other_names_are_told(bench, glue):
    assert list(bench.plan(subset="mnli", **glue)) == ["train"]
    assert bench.said("The splits validation_matched of 'data' are not used")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, r"sst2.*mnli.*set `subset`"),
        ({"subset": "sst"}, r"'sst' not found.*set `subset`"),
        ({"subset": "mnli", "hub_splits": {"test": "validation"}}, "did you mean 'validation_matched'"),
    ],
)
def test_a_wrong_subset_or_split_is_refused_before_any_job(bench, glue, keys, message):
    with pytest.raises(InputError, match=message):
        bench.plan(**glue | keys)


def test_a_tsv_without_quoting_loses_no_row(bench):
    bench.file("set/test.tsv", 'sentence\tlabel\n" opens\ta\nbetween\tb\ncloses "\ta\n')
    assert bench.prepare(hub="set", **TASK)["test"].texts() == ['" opens', "between", 'closes "']


def test_an_image_folder_is_read_by_datasets_and_read_again_after_a_change(bench):
    pixels, _ = bars(3, 0)
    for name, image in zip(("cat/a", "dog/b"), pixels, strict=False):
        bench.file(f"set/train/{name}.png", png(image))
    assert labels_of(bench.prepare(hub="set")["train"]) == ["cat", "dog"]
    bench.file("set/train/dog/b.png", png(pixels[2]))
    np.testing.assert_array_equal(images_of(bench.prepare(hub="set")["train"]), pixels[[0, 2], :, :, None])


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the Hub's answer about a repository. With no commit, it cannot be reached."""
    state = SimpleNamespace(commits={None: OLD}, asked=0)

    def repo_info(_self, _name, *, revision, **_):
        state.asked += 1
        if revision not in state.commits:
            raise OSError("no route to host")
        return SimpleNamespace(sha=state.commits[revision])

    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", repo_info)
    return state


def pin(lab, name="owner/name", preview=False):
    return pin_hub(Sources(lab.results, provisional=preview), read_document(lab.write()), ("models",), name, "model")


def test_a_store_keeps_the_first_commit_and_asks_no_more(lab, hub):
    assert pin(lab) == OLD
    hub.commits = {None: NEW, "v2": NEW}
    assert (pin(lab), hub.asked) == (OLD, 1)
    assert (pin(lab, "owner/name@v2"), pin(lab, f"owner/name@{'c' * 40}"), hub.asked) == (NEW, "c" * 40, 2)


def test_a_preview_records_nothing(lab, hub):
    assert pin(lab, preview=True) == OLD
    assert not lab.results.root.exists()


def test_an_unreachable_repository_is_refused_unless_it_was_downloaded_before(lab, hub, tmp_path):
    hub.commits = {}
    with pytest.raises(InputError, match=r"'owner/name' cannot be reached on the Hub \(no route to host\)"):
        pin(lab)
    ref = tmp_path / "hub" / "models--owner--name" / "refs" / "main"
    ref.parent.mkdir(parents=True)
    ref.write_text(NEW)
    assert pin(lab) == NEW


def test_a_preview_plans_an_unreachable_data_set_and_says_so(bench, hub):
    hub.commits = {}
    assert set(bench.plan(hub="owner/name", preview=True)) == {"train", "validation", "test"}
    assert bench.said("provisional")
