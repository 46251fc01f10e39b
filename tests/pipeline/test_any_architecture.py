"""Whole studies on architectures that no family's file knows."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lamina.errors import InputError
from tests import architectures
from tests.architectures import IMAGES, LANGUAGE, TEXT, Case
from tests.lab import TINY_STUDY, TINY_VIT
from tests.zoo import CLASSES

STITCHING = [{"name": "seeds", "vary": "seed", "fit": ["least-squares", "task"], "epochs": 1}]
RESNET = {"timm": "resnet10t", "pretrained": False, "args": {"channels": [8, 8, 16, 16], "stem_width": 8}}


@pytest.mark.parametrize(
    ("general", "own", "objective"),
    [
        (TINY_VIT | {"family": "timm"}, TINY_VIT, "aligned"),
        (RESNET | {"family": "timm_stages"}, RESNET | {"args": RESNET["args"] | {"stem": "imagenet"}}, "standard"),
    ],
    ids=["vit", "resnet"],
)
def test_the_general_adapter_gives_the_figures_of_a_family_s_own_file(lab, general, own, objective):
    analyses = {"stitching": STITCHING} | ({"skipping": {}} if objective == "aligned" else {})
    study = {"run": {"train": {"objective": objective}}, "grid": {"seed": [0, 1]}, "analyses": analyses}
    tables = []
    for name, model in (("general", general), ("own", own)):
        lab.run(path := lab.write(study, name, TINY_STUDY | {"models": {"m": model}}))
        found = (lab.table(path, table).select(pl.col(pl.Float64, pl.Int64)) for table in ("layers", "stitching"))
        tables.append([table.sort(pl.col(pl.Int64), maintain_order=True) for table in found])
    for ours, theirs in zip(*tables, strict=True):
        assert len(ours) > 3
        assert_frame_equal(ours, theirs, abs_tol=1e-3)


def study_of(lab, case, **sections):
    """A text's class is the animal that it names."""
    (folder := lab.folder / case.name).mkdir()
    architectures.settings_of(case, architectures.original(case), folder)
    rng, data = np.random.default_rng(0), {"task": case.task}
    for split in ("train", "test"):
        labels = [CLASSES[row % 3] for row in range(48)]
        texts = [" ".join([*rng.choice(["a", "good", "very"], rng.integers(4)), label, "sat"]) for label in labels]
        pl.DataFrame({"text": texts, "label": labels}).write_csv(lab.folder / f"{split}.csv")
        (lab.folder / f"{split}.txt").write_text("\n".join(texts))
    suffix = {IMAGES: "parquet", TEXT: "csv", LANGUAGE: "txt"}[case.task]
    data["files"] = {split: f"{split}.{suffix}" for split in ("train", "test")}
    data |= {"max_length": 8} if case.task == LANGUAGE else {}
    return lab.write(sections, base=TINY_STUDY | {"datasets": {"d": data}, "models": {"m": {"hf": str(folder)}}})


@pytest.mark.parametrize(
    ("name", "train"),
    [
        ("t5", {"objective": "aligned"}),
        ("modernbert", {"objective": "per-layer"}),
        ("mpnet", {"adapters": {}, "epochs": 30}),
        ("qwen3", {"layers": [2, 3, 3]}),
    ],
)
def test_a_classifier_of_texts_learns(lab, name, train):
    run = {"train": {"epochs": 12, "batch_size": 16, "lr": 0.005} | train}
    lab.run(path := study_of(lab, Case(name, TEXT), run=run, analyses={"skipping": {}, "exits": {}}))
    accuracy = lab.table(path, "layers").filter(metric="accuracy").sort("layer")["value"]
    assert len(accuracy) == (3 if "layers" in train else 4)
    assert accuracy[0 if "objective" in train else -1] > 0.9


def test_a_model_of_stages_is_trained_and_stitched(lab):
    sections = {"grid": {"seed": [0, 1]}, "analyses": {"stitching": STITCHING}, "run": {"train": {"epochs": 1}}}
    lab.run(path := study_of(lab, Case("swin", IMAGES), **sections))
    assert set(lab.table(path, "layers").filter(metric="accuracy")["layer"]) == {4}
    assert lab.table(path, "stitching")["penalty"].is_finite().all()


def test_only_the_operation_that_fails_its_check_is_refused(lab):
    path = study_of(lab, Case("mamba", LANGUAGE), run={"train": {"objective": "aligned"}}, analyses={"skipping": {}})
    lab.run(path)
    with pytest.raises(InputError, match="mamba' is not supported for generation"):
        lab.run(path, sets=["analyses.speculation={prompts: 1, prefix: 2, length: 4}"])
