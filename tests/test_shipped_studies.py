"""Every study under config/studies, found by glob."""

import polars as pl
import pytest

from lamina.errors import InputError
from lamina.launch.folder import freeze
from lamina.shipped import shipped_sets, shipped_studies
from lamina.study.document import read_document
from lamina.study.load import find_study, load_studies
from tests.lab import ROOT, TINY_VIT
from tests.tasks.conftest import sentences, write_scenes

FILES = sorted((ROOT / "config/studies").rglob("*.y*ml"))
FULL = [path for path in FILES if path.parent.name == "full"]


def named(path):
    return path.relative_to(ROOT / "config/studies").with_suffix("").as_posix()


@pytest.mark.usefixtures("offline")
@pytest.mark.parametrize("path", FILES, ids=named)
def test_a_shipped_study_is_found_by_name_and_plans_offline(lab, path):
    assert find_study(named(path)) == path
    plan = lab.freeze(path, preview=True).plan
    assert plan.studies[0].runs
    if path in FULL:
        costly = [key for key, step in plan.steps.items() if step.kind in ("train", "cache", "stitch")]
        assert all(plan.needs[key].gpus for key in costly)


def test_two_names_stand_for_the_papers_studies_whose_results_have_folders_of_their_own():
    studies = load_studies(["cpu-size", "full-size", "digits"])
    claiming = [path for path in FILES if path.parent.name != "tasks" and "claims" in read_document(path).values]
    assert sorted(study.document.path for study in studies[:-1]) == claiming
    assert all(claim.given for study in studies[:-1] for claim in study.file.claims)
    assert len({read_document(path).values["name"] for path in shipped_studies().values()}) == len(FILES) + 1
    assert shipped_sets()["full-size"] == FULL
    with pytest.raises(InputError, match="did you mean 'cpu-size'"):
        load_studies(["cpu-sized"])


def test_setting_a_data_set_changes_the_studies_that_have_it_and_no_other():
    sets = ["datasets.fashion.hub=elsewhere/fashion", "run.train.lr=0.5"]
    one, other = load_studies(["aligned-vit", "last-layer-cifar10"], sets)
    assert (one.file.datasets["fashion"].hub, list(other.file.datasets)) == ("elsewhere/fashion", ["cifar10"])
    assert one.file.run.train.lr == other.file.run.train.lr == 0.5
    with pytest.raises(InputError, match="fasion"):
        load_studies(["aligned-vit", "last-layer-cifar10"], ["datasets.fasion.label=1"])


@pytest.mark.usefixtures("offline")
def test_the_vits_that_are_stitched_are_those_of_the_aligned_study(lab):
    plan = freeze(load_studies(["aligned-vit", "stitching-vit"]), lab.results, preview=True).plan
    trainings = {key for key in plan.studies[1].steps if plan.steps[key].kind == "train"}
    assert trainings
    assert trainings <= set(plan.studies[0].steps)


@pytest.mark.usefixtures("offline")
def test_transfer_starts_from_the_ablation_grids_own_trainings(lab):
    plan = freeze(load_studies(["full/ablation", "full/transfer"]), lab.results, preview=True).plan
    sources = {plan.steps[key].inputs.get("start") for key in plan.studies[1].steps} - {None}
    assert len(sources) == 6
    assert sources <= set(plan.studies[0].steps)


TINY_DATA = {
    "image-classification": {"files": {"train": "train.parquet", "test": "test.parquet"}},
    "text-classification": {"files": {"train": "train.csv", "test": "test.csv"}},
    "language-modelling": {"files": {"train": "train.txt", "test": "test.txt"}, "max_length": 16},
    "detection": {"files": {"train": ["boxes.json", "scenes"], "test": ["boxes.json", "scenes"]}},
    "image-text": {"files": {"test": ["captions.json", "scenes"]}},
}
TINY_HF = {
    **{family: family for family in ("roberta", "gpt2", "llama", "clip", "detr", "resnet", "dinov2", "vit")},
    "bert": "bert-masked",
}
"""The zoo's model for a Hub id that holds this word."""
TINY_ARGS = {
    "mlp": {"depth": 4, "width": 16},
    "myrtle": {"width": 0.0625},
    "resnet164": {"width": 0.25, "blocks": 1},
    "resnet18": {"width": 0.0625},
}
SMALLER = {
    "epochs": 1,
    "steps": 4,
    "batch_size": 30,
    "accumulate": 2,
    "patch_size": 4,
    "img_size": 8,
    "max_length": 16,
    "width": lambda width: width / 8,
    "samples": lambda rows: 10 + rows // 2000,
    "rows": lambda rows: 30 + rows // 1000,
    "snapshots": [1, 2],
    "snapshot": lambda epoch: epoch // 40,
    "coarse": lambda label: {"data.coarse": {"wild": ["bird"], "pet": ["cat", "dog"]}},
    "layer": lambda layer: min(layer, 3) if isinstance(layer, int) else layer,
    "lens": {"max_rows": 60, "steps": 0},
    "generation": {"prompts": 2, "prefix": 4, "length": 6, "embedder": None},
    "speculation": {"prompts": 2, "prefix": 4, "length": 6},
}
"""What these keys become, wherever a study has them."""


def replaced(values, by):
    if isinstance(values, list):
        return [replaced(value, by) for value in values]
    if not isinstance(values, dict):
        return values
    new = {key: by.get(key.rpartition(".")[2], replaced(value, by)) for key, value in values.items()}
    return {key: value(values[key]) if callable(value) else value for key, value in new.items()}


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    """Four layers, since a trend over the inner ones needs three."""
    from tests.zoo import SAVED, Zoo

    for name, (kind, sizes) in list(SAVED.items()):
        monkeypatch.setitem(SAVED, name, (kind, replaced(sizes, {"num_hidden_layers": 4, "n_layer": 4})))
    return Zoo(tmp_path / "zoo")


def shrunken(path, lab, zoo):
    """The study's own grid, analyses and claims, on tiny models and data. Cells that are then alike become one run."""
    for split, rows in (("train", 150), ("test", 30)):
        sentences(rows, seed=rows).write_csv(lab.folder / f"{split}.csv")
        images = pl.read_parquet(lab.folder / f"{split}.parquet")
        images.with_columns(sentences(len(images), seed=0)["label"]).write_parquet(lab.folder / f"{split}.parquet")
    (lab.folder / "train.txt").write_text("\n".join(sentences(45, seed=0)["text"]))
    (lab.folder / "test.txt").write_text("\n".join(sentences(45, seed=1)["text"]))
    (lab.folder / "scenes").mkdir()
    write_scenes(lab.folder / "scenes")
    study = replaced(read_document(path).values, SMALLER)
    del study["resources"]
    for name, dataset in study["datasets"].items():
        kept = {key: dataset[key] for key in ("task", "metrics") if key in dataset}
        kept |= {"split": {"validation": 0}} if dataset.get("split") == {"validation": 0} else {}
        study["datasets"][name] = kept | TINY_DATA[dataset.get("task", "image-classification")]
    for name, model in study["models"].items():
        if "hf" in model:
            family = next(family for family in TINY_HF if family in model["hf"].lower())
            headless = {"head": "new"} if "dino" in model["hf"] else {}
            study["models"][name] = {"hf": str(zoo.folder(TINY_HF[family]))} | headless
        elif args := TINY_ARGS.get(model.get("family") or model["timm"]):
            model["args"] = args
        else:
            study["models"][name] = TINY_VIT | {"args": TINY_VIT["args"] | {"depth": 4}}
    experiments = study.get("analyses", {}).get("stitching", [])
    for experiment in experiments:
        # One pair of each kind, cut once.
        experiment |= {"layers": [1], "top": experiment.get("top", {}) | {"seed": 0}}
    if "seed" in study.get("grid", {}):
        study["grid"]["seed"] = [0, 1] if experiments else [0]
    return lab.write(base=study)


@pytest.mark.slow
@pytest.mark.parametrize("path", FULL, ids=named)
def test_a_shrunken_full_size_study_runs_and_has_a_figure_for_every_claim(lab, zoo, path):
    study = shrunken(path, lab, zoo)
    lab.run(study)
    claims = lab.table(study, "claims")
    assert len(claims) >= len(read_document(path).values["claims"])
    # Where a tiny model's best layer is its first, no three layers end there.
    unread = claims.filter(pl.col("effect").is_null(), ~pl.col("note").str.contains("was skipped"))
    assert unread.select("claim", "note").rows() == []
    assert claims["effect"].count()
