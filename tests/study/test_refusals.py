"""Bad studies are refused when they are planned, with the file, the line, the key and the cure."""

import re

import pytest

from lamina.errors import InputError

GOOD = """\
datasets:
  bars:
    files: {train: train.parquet, test: test.parquet}
models:
  tiny:
    timm: vit_tiny_patch16_224
    pretrained: false
run:
  model: tiny
  train:
    epochs: 2
grid:
  seed: [0, 1]
"""
STITCH = "seed: [0, 1]\nanalyses:\n  stitching:\n    - "

CASES = {
    "misspelt key": ("epochs: 2", "epocs: 2", "line 11: run.train.epocs: unknown key; did you mean 'epochs'?"),
    "misspelt section": ("grid:", "gird:", "line 12: gird: unknown key; did you mean 'grid'?"),
    "dotted key": ("model: tiny", "train.lr: 1", "line 9: run.train.lr: unknown key; nest the keys"),
    "text for a number": (
        "epochs: 2",
        "epochs: two",
        "line 11: run.train.epochs: should be a valid integer, not 'two'",
    ),
    "fraction for a count": ("epochs: 2", "epochs: 2.5", "run.train.epochs: should be a valid integer, not 2.5"),
    "bool for a count": ("epochs: 2", "epochs: yes", "run.train.epochs: should be a valid integer, not True"),
    "negative rate": ("epochs: 2", "lr: -1e-3", "run.train.lr: should be greater than 0, not -0.001"),
    "nan": ("epochs: 2", "lr: .nan", "run.train.lr: should be a finite number"),
    "two lengths": ("epochs: 2", "epochs: 2\n    steps: 5", "line 10: run.train: give `epochs` or `steps`, not both"),
    "repeated key": (
        "epochs: 2",
        "epochs: 2\n    epochs: 3",
        "line 12: the key 'epochs' is repeated (first on line 11)",
    ),
    "tab": ("    epochs", "\tepochs", "indent with spaces, not tabs"),
    "python tag": ("epochs: 2", "epochs: !!python/name:os.system", "line 11: could not determine a constructor"),
    "unknown model": (
        "model: tiny",
        "model: tinny",
        "line 9: run.model: 'tinny' is not under `models`; did you mean 'tiny'?",
    ),
    "unknown data set": (
        "model: tiny",
        "dataset: cars",
        "run.dataset: 'cars' is not under `datasets`; did you mean 'bars'?",
    ),
    "unknown architecture": ("patch16_224", "patch16_225", "did you mean 'vit_tiny_patch16_224'?"),
    "unknown objective": ("epochs: 2", "objective: alined", "unknown objective 'alined'; did you mean 'aligned'?"),
    "unknown split": (
        "test: test",
        "tset: test",
        "line 3: datasets.bars.files.tset: unknown value 'tset'; did you mean 'test'?",
    ),
    "missing file": (
        "test.parquet",
        "gone.parquet",
        "line 3: datasets.bars.files.test: no file matches 'gone.parquet'",
    ),
    "nothing to train on": ("train: train.parquet, ", "", "has no `train` split"),
    "empty axis": ("[0, 1]", "[]", "line 13: grid.seed: the axis is empty"),
    "scalar axis": ("[0, 1]", "3", "grid.seed: an axis is a list of values, as in [3]"),
    "misspelt axis": ("seed:", "sead:", "grid.sead: 'sead' is not a key of `run`; did you mean 'seed'?"),
    "misspelt inner axis": (
        "seed:",
        "train.warmpu:",
        "line 13: grid.train.warmpu.0: unknown key; did you mean 'warmup'?",
    ),
    "bad value on an axis": ("[0, 1]", "[0, one]", "line 13: grid.seed.1: should be a valid integer, not 'one'"),
    "unknown model on an axis": ("seed: [0, 1]", "model: [tiny, huge]", "grid.model.1: 'huge' is not under `models`"),
    "two axes, one key": ("seed: [0, 1]", "seed: [0]\n  x: {a: {seed: 1}}", "both this axis and 'seed' set seed"),
    "exclude of no axis": ("seed: [0, 1]", "seed: [0]\n  exclude: [{sed: 0}]", "not an axis; did you mean 'seed'?"),
    "exclude of no value": ("seed: [0, 1]", "seed: [0]\n  exclude: [{seed: 4}]", "the axis has no value 4"),
    "exclude of all": ("seed: [0, 1]", "seed: [0]\n  exclude: [{seed: 0}]", "grid.exclude: leaves no run"),
    "vary of no axis": (
        "seed: [0, 1]",
        STITCH + "{name: s, vary: seeds}",
        "line 16: analyses.stitching.0.vary: 'seeds'",
    ),
    "top of no value": ("seed: [0, 1]", STITCH + "{name: s, vary: seed, top: {seed: 5}}", "no run has the value 5"),
    "no pair": ("seed: [0, 1]", STITCH + "{name: s, vary: seed, where: {seed: 0}}", "no two of the chosen runs differ"),
    "memory without a unit": ("grid:", "resources: {train: {memory: 32}}\ngrid:", "write it with a unit"),
    "name that is a path": ("grid:", "name: ../escape\ngrid:", "line 12: name: '../escape' cannot name a folder"),
    "name of the store": ("grid:", "name: Store\ngrid:", "lamina keeps 'Store' for itself"),
    "terminal escape in a label": ("seed: [0, 1]", 'x: {"\\e[2J": {seed: 1}}', "write one line of printable text"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_bad_study_is_refused_and_nothing_is_written(lab, case):
    old, new, message = CASES[case]
    assert old in GOOD
    with pytest.raises(InputError, match=f"study.yaml.*{re.escape(message)}"):
        lab.freeze(lab.write(GOOD.replace(old, new)))
    assert not lab.results.root.exists()


@pytest.mark.parametrize("text", ["", "- a list", "just words", "a: &loop [*loop]"])
def test_a_file_that_is_no_study_is_refused(lab, text):
    with pytest.raises(InputError, match=r"study\.yaml"):
        lab.freeze(lab.write(text))


def test_a_huge_grid_is_refused_before_it_is_expanded(lab):
    grid = {f"model_args.key{number}": list(range(100)) for number in range(6)}
    with pytest.raises(InputError, match="makes 1,000,000,000,000 runs, and the limit is 100,000"):
        lab.freeze(lab.write({"grid": grid}))


def test_a_preview_gives_a_missing_file_a_provisional_id(lab):
    frozen = lab.freeze(lab.write(GOOD.replace("test.parquet", "gone.parquet")), preview=True)
    assert len(frozen.plan.notices) == 1
    assert "gone.parquet" in frozen.plan.notices[0]
    assert "provisional" in frozen.plan.notices[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sets": ["run.train.lrr=1"]}, "with --set: run.train.lrr: unknown key; did you mean 'lr'?"),
        ({"sets": ["run.train.lr"]}, "write KEY=VALUE"),
        ({"sets": ["run.model.x=1"]}, "run.model is a single value"),
        ({"sets": ["run.seed=3"]}, "would have no effect, since the axis 'seed' sets it"),
        ({"only": ["sed=0"]}, "not an axis; did you mean 'seed'?"),
        ({"only": ["seed=9"]}, "no run has the value 9"),
        ({"refresh": ["trian"]}, "did you mean 'train'?"),
    ],
)
def test_a_bad_option_is_refused(lab, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        lab.freeze(lab.write(GOOD), **options)
