"""The manual says what the code does."""

import json
import re
import runpy
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
import yaml
from jsonschema import Draft202012Validator

from lamina.report.claims import ablation, leaders, verdicts
from lamina.report.tables import RUN_RESULTS
from lamina.study.analyses import built_in
from lamina.study.document import parse_value
from lamina.study.dotted import merged
from lamina.study.load import load_studies
from lamina.study.step import TABLES
from tests.lab import ROOT, TINY_STUDY, TINY_VIT, bars
from tests.launch.tutorial import agrees

SCHEMA = ROOT / "workflow/schemas/config.schema.json"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "results/README.md"])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), flags=re.DOTALL)


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/reference.md").read_text() == runpy.run_path(ROOT / "docs/make_reference.py")["render"]()


def test_the_reference_has_every_column_of_its_tables():
    tables = TABLES | {name: columns for one in built_in() for name, columns in one.record.tables.items()}
    tables |= {"runs": RUN_RESULTS, "claims": verdicts.COLUMNS, "ablation": ablation.COLUMNS}
    tables |= {"ablation_settings": leaders.SETTINGS, "ablation_best": leaders.BEST}
    for name, table in yaml.safe_load((ROOT / "docs/columns.yaml").read_text()).items():
        if "." not in name:
            assert set(tables[name]) <= set(", ".join(table["columns"]).split(", ")), name


def test_the_json_schema_is_up_to_date():
    assert SCHEMA.read_text() == runpy.run_path(ROOT / "docs/make_reference.py")["render_schema"]()


@pytest.mark.parametrize("read", [parse_value, yaml.safe_load], ids=["lamina", "PyYAML"])
def test_the_json_schema_accepts_the_shipped_studies_and_the_examples(read):
    validator = Draft202012Validator(json.loads(SCHEMA.read_text()))
    studies = [read(path.read_text()) for path in (ROOT / "config").rglob("*.yaml")]
    for study in (*studies, *(in_a_study(example) for page in PAGES for example in blocks(page, "yaml"))):
        validator.validate(study)


@pytest.mark.parametrize(
    "mistake",
    [
        {"run": {"train": {"epocs": 1}}},
        {"run": {"train": {"lr": "fast"}}},
        {"run": {"seed": -1}},
        {"analyses": {"similarty": None}},
    ],
)
def test_the_json_schema_refuses_a_mistake(mistake):
    assert not Draft202012Validator(json.loads(SCHEMA.read_text())).is_valid(merged(TINY_STUDY, mistake))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_verdicts_of_all_studies_replace_their_tables_and_are_counted(tmp_path):
    test = {"claim": "l* is best", "setting": "trec", "expected": "< -0.85", "testable": True, "survives": False}
    tests = [
        test | {"verdict": "contradicted", "effect": -0.5, "low": -0.75, "high": -0.0004},
        test | {"verdict": "inconclusive", "setting": None, "effect": 0.0, "testable": False, "survives": None},
    ]
    (tmp_path / "a/tables").mkdir(parents=True)
    pl.DataFrame(tests, verdicts.COLUMNS).write_parquet(tmp_path / "a/tables/claims.parquet")
    (page := tmp_path / "page.md").write_text("<!-- a -->\n| Old | supported |\n<!-- end -->\nKept\n")
    (readme := tmp_path / "readme.md").write_text("Found\n<!-- count -->\nold\n<!-- end -->\n")
    write = runpy.run_path(ROOT / "docs/make_results.py")["write"]
    with pytest.raises(FileNotFoundError, match="b/tables"):
        write(tmp_path, ["a", "b"], [page, readme])
    assert "Old" in page.read_text()
    write(tmp_path, ["a"], [page, readme])
    assert page.read_text().splitlines()[3:] == [
        r"| l\* is best (trec) | < −0.85 | −0.5000 (−0.7500 to −0.0004) | **contradicted** (not once corrected) |",
        r"| l\* is best | < −0.85 | 0.000 | inconclusive (untestable) |",
        "<!-- end -->",
        "Kept",
    ]
    assert "-->\nOf 2 tests, 0 support the claim, 1 contradict it and 1 are inconclusive.\n<!--" in readme.read_text()


def test_each_table_of_results_has_every_claim_of_its_study():
    page = (ROOT / "docs/results.md").read_text().replace(r"\*", "*")
    for study in load_studies(["cpu-size"]):
        table = page.partition(f"<!-- {study.document.path.stem} -->")[2].partition("<!-- end -->")[0]
        assert [claim.claim for claim in study.file.claims if f"| {claim.claim} " not in table] == []


def test_the_manual_has_at_most_20_000_words():
    written = [page for page in ROOT.glob("docs/*.md") if page.name != "reference.md"]
    assert sum(len(page.read_text().split()) for page in written) <= 20_000


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("vit 0.421 5 to 6 −0.5†", " vit  0.440  5  +0.4†", True),
        ("vit 0.421", "vit 0.461", False),
        ("vit 42.1 ± 1.0", "vit 46.1 ± 1.0", False),
        ("vit 0.421 5 to 6", "vit 0.421 3 to 6", False),
        ("vit −0.5†", "vit −0.5", False),
        ("train 3 3", "train 3 4", False),
    ],
)
def test_the_check_of_the_tutorial_allows_only_what_its_page_says(shown, printed, expected):
    assert agrees(shown, printed) is expected


def named(page, start):
    return next(block for block in blocks(page, "python") if start in block)


def in_a_study(example):
    """A whole study around an example, with the kind of data and model that it is about."""
    values = parse_value(example)
    if "preprocess" in values:
        values = {"models": {"tiny": TINY_VIT | values}}
    study = TINY_STUDY | {"grid": {"train.objective": ["standard", "aligned"], "seed": [0, 1, 2]}}
    if re.search("generation|speculation|text-classification", example):
        words = {"task": "language-modelling", "files": {"train": "train.txt", "test": "test.txt"}}
        study |= {"datasets": {"words": words}, "models": {"gpt2": {"hf": "openai-community/gpt2"}}}
    study |= values | {"run": merged({"train": {"epochs": 2}}, values.get("run", {}))}
    if "start_from" in example:
        study["datasets"] = {name: {"files": {"train": name}} for name in ("flowers", "imagenet")}
    if all(set(data.get("files", ())) == {"test"} for data in study["datasets"].values()):
        study |= {"run": {}, "grid": {}}
    if len(study["models"]) > 1:
        study["grid"] = {"model": list(study["models"])}
    return study


@pytest.fixture
def lab_with_plugins(lab):
    files = {
        "mine.py": named("docs/study.md", "# mine.py"),
        "norms.py": named("docs/analyses.md", "# norms.py"),
        "readers.py": named("docs/data.md", "# readers.py"),
        "convnet.py": named("docs/models.md", "class ConvNet"),
    }
    for name, code in files.items():
        (lab.folder / name).write_text(code)
    return lab


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name)
@pytest.mark.usefixtures("offline")
def test_the_examples_of_studies_plan(lab_with_plugins, page):
    for example in blocks(page, "yaml"):
        study = lab_with_plugins.write(base=in_a_study(example))
        assert lab_with_plugins.steps(study, "cache", preview=True), example


def test_the_examples_of_plug_ins_run_together(lab_with_plugins):
    lab, (pixels, labels) = lab_with_plugins, bars(60, seed=0)
    np.savez(lab.folder / "scans.npz", pixels=pixels, finding=labels, patient=np.arange(60) // 4)
    study = {"run": {"train": {"epochs": 1}}}
    for page in ("docs/study.md", "docs/data.md", "docs/models.md"):
        study = merged(study, parse_value(next(block for block in blocks(page, "yaml") if "plugins:" in block)))
    lab.run(path := lab.write(base=study))
    assert lab.table(path, "layers").filter(metric="accuracy")["layer"].to_list() == [1, 2, 3, 4] * 2


def test_the_examples_of_measures_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, labels = np.random.default_rng(0), np.arange(600) % 3
    features = rng.normal(size=(13, 600, 4)).astype(np.float32) + 2 * np.eye(4, dtype=np.float32)[labels]
    (folder := tmp_path / "results/store/cache/ID").mkdir(parents=True)
    names = {"features": features, "run_a": features, "run_b": features[:5], "labels": labels, "folder": folder}
    names["batches"] = [(np.arange(600), labels, dict(enumerate(features)))]
    names["model"] = SimpleNamespace(head=torch.nn.Linear(4, 3))
    reading, writing = blocks("docs/measures.md", "python")
    for example in (writing, reading, *blocks("docs/selection.md", "python")):
        exec(example, names)
    assert names["result"].pairs["cka"][12, 0] == pytest.approx(1)


def test_the_example_of_capturing_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, labels = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()), torch.arange(600) % 2
    loader = [(torch.randn(600, 4) + 9 * labels[:, None], labels)]
    exec(named("docs/python.md", "capture"), {"model": model, "other_model": model, "loader": loader})
    assert (tmp_path / "cka.png").exists()
