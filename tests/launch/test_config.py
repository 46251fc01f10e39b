"""A study from Snakemake's `config`, read through Snakemake's own API and parser."""

from pathlib import Path

import pytest
from snakemake.api import SnakemakeApi
from snakemake.cli import parse_config
from snakemake.settings.types import ConfigSettings, ResourceSettings

from lamina.errors import InputError
from lamina.launch import options
from lamina.launch.folder import freeze
from lamina.launch.summary import has_changed
from lamina.study.frozen import FrozenPlan
from lamina.study.load import load_studies, load_study
from tests.lab import write_images

STUDY = """\
datasets:
  bars:
    files: {train: train.parquet, test: test.parquet}
models:
  tiny: {timm: vit_tiny_patch16_224, pretrained: false, args: {patch_size: 4, depth: 3}}
run:
  train: {epochs: 010, lr: 1e-3}
grid:
  rate:
    "1e-2": {train.weight_decay: 1e-2}
    no: {train.weight_decay: 0}
"""
PROBE = "from lamina.launch.config import study_of\nworkflow.found = study_of(workflow)\n"


def module(config, before='configfile: "sub/mine.yaml"'):
    return f'{before}\nmodule layers:\n    snakefile: "probe.smk"\n    config: {config}\nuse rule * from layers\n'


@pytest.fixture
def read(lab, monkeypatch):
    """The study and the results folder that a Snakefile gives. The study's data differ from the working folder's."""
    monkeypatch.chdir(lab.folder)
    write_images(lab.folder / "sub/train.parquet", 30, seed=5)
    write_images(lab.folder / "sub/test.parquet", 30, seed=6)
    Path("sub/mine.yaml").write_text(STUDY)
    Path("probe.smk").write_text(PROBE)

    def read(snakefile=PROBE, files=(), config=()):
        Path("Snakefile").write_text(snakefile)
        settings = ConfigSettings(parse_config(config), [Path(file) for file in files], list(config))
        with SnakemakeApi() as api:
            return api.workflow(ResourceSettings(), settings, snakefile=Path("Snakefile"))._workflow.found

    return read


def ids(lab, study):
    return list(freeze([study], lab.results, preview=True).plan.steps)


def with_set(*sets):
    return load_study(Path("sub/mine.yaml"), sets)


@pytest.mark.parametrize(
    ("snakefile", "files"),
    [
        (PROBE, ["sub/mine.yaml"]),
        (module("config"), []),
        (module("{**config}"), []),
        (module('{"study": "sub/mine.yaml"}', before=""), []),
        ('configfile: "sub/mine.yaml"\ninclude: "probe.smk"\n', []),
    ],
    ids=["plain", "module", "copy", "by name", "include"],
)
def test_a_study_is_the_same_as_from_its_file_and_takes_changes_as_from_set(lab, read, snakefile, files):
    study, _ = read(snakefile, files)
    assert (study.file.name, study.configs[0].run.train.epochs, study.configs[0].run.train.lr) == ("mine", 10, 0.001)
    assert ids(lab, study) == ids(lab, with_set())
    if "study" not in snakefile.partition("config:")[2]:
        changes = ["run={train: {epochs: 3, lr: 2e-3}}", "models={tiny: {args.depth: 2}}", "results=010"]
        study, results = read(snakefile, files, changes)
        expected = with_set("run.train.epochs=3", "run.train.lr=2e-3", "models.tiny.args.depth=2")
        assert (ids(lab, study), results) == (ids(lab, expected), "010")


def test_further_files_and_the_command_line_are_laid_over_in_order(lab, read):
    Path("more.yaml").write_text(
        "run.train.lr: 5e-3\nrun.train.epochs: 4\nanalyses: {profile: }\n"
        "datasets: {bars: {files: {test: test.parquet}}}\ngrid: {train.batch_size: [8, 16]}\n"
    )
    sets = ["run.train.lr=5e-3", "run.train.epochs=2", "analyses.profile={}", "grid.train.batch_size=[8, 16]"]
    expected = ids(lab, with_set(*sets, f"datasets.bars.files.test={lab.folder / 'test.parquet'}"))
    study, _ = read(files=["sub/mine.yaml", "more.yaml"], config=["run={train.epochs: 2}"])
    assert ids(lab, study) == expected

    changes, _ = options.laid_over(options.parse(["--configfile", "more.yaml", "--config", "run={train.epochs: 2}"]))
    assert ids(lab, *load_studies(["sub/mine.yaml"], changes)) == expected


def test_only_what_is_no_whole_study_is_laid_over_the_default_one(read):
    assert list(read(files=["sub/mine.yaml"])[0].file.datasets) == ["bars"]
    Path("more.yaml").write_text("grid: {seed: [7]}\n")
    study, _ = read(files=["more.yaml"], config=["analyses={stitching: null}"])
    assert (study.file.name, {config.run.seed for config in study.configs}) == ("digits", {7})
    assert not study.file.analyses.stitching
    with pytest.raises(InputError, match="the key 'datasets' is missing"):
        read(module("config", before='configfile: "more.yaml"'))


def test_a_section_of_the_config_is_a_study_named_by_its_key(lab, read):
    indented = "".join(f"  {line}\n" for line in STUDY.splitlines())
    Path("sub/all.yaml").write_text(f"samples: [a, b]\nmine:\n{indented}")
    snakefile = module('config["mine"]', before='configfile: "sub/all.yaml"')
    assert ids(lab, read(snakefile)[0]) == ids(lab, with_set())
    Path("sub/all.yaml").write_text(f"samples: [a, b]\nmine:\n{indented}".replace("epochs", "epocs"))
    with pytest.raises(InputError, match=r"sub/all.yaml, line 9: run.train.epocs: unknown key; did you mean 'epochs'"):
        read(snakefile)


def test_what_the_snakefile_adds_and_removes_counts_also_in_the_frozen_plan(lab, read):
    study, _ = read(module("config", 'configfile: "sub/mine.yaml"\ndel config["grid"]\nconfig["run"]["seed"] = 4'))
    assert [config.run.seed for config in study.configs] == [4]
    freeze([study], lab.results, preview=True).save(Path("plan.json"))
    frozen = FrozenPlan.load(Path("plan.json"))
    assert not has_changed(frozen, frozen.plan.studies[0])
    Path("sub/mine.yaml").write_text(STUDY.replace("1e-3", "2e-3"))
    assert has_changed(frozen, frozen.plan.studies[0])


def test_a_config_that_code_made_is_named_after_its_module_and_its_paths_start_where_snakemake_works(lab, read):
    Path("layers.yaml").write_text(text := STUDY.partition("grid")[0].replace("010", "10"))
    study, _ = read(module(f"yaml.safe_load({text!r})", before="import yaml"))
    assert ids(lab, study) == ids(lab, load_study(Path("layers.yaml")))


@pytest.mark.parametrize(
    ("more", "config", "message"),
    [
        ("name: x\nrun:\n  train: {epocs: 1}\n", [], "more.yaml, line 3: run.train.epocs: unknown key; did you mean"),
        (
            "name: x\nrun:\n  trian: {lr: 1}\n",
            [],
            "more.yaml, line 3: run.trian: unknown key; did you mean 'run.train.lr'",
        ),
        ("name: x\n", ["run={train: {epochs: many}}"], "^--config: run.train.epochs: should be a valid integer"),
        ("name: x\n", ["run={train.weight_decay: 1}"], "would have no effect, since the axis 'rate' sets it"),
        ("name: x\n", ["reslts=out"], "^--config: reslts: unknown key"),
    ],
)
def test_an_error_names_where_the_value_came_from(read, more, config, message):
    Path("more.yaml").write_text(more)
    with pytest.raises(InputError, match=message):
        read(module("config"), ["more.yaml"], config)
