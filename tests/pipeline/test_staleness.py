"""Whatever a result was made from, a change to it is noticed, and nothing else redoes a training."""

import contextlib
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from lamina.errors import InputError
from lamina.launch.summary import has_changed
from lamina.store import digests, migrations
from lamina.store.records import digest_of, write_record
from lamina.study.load import load_study
from lamina.study.plugins import PluginLoader
from lamina.study.step import KINDS, Kind
from tests.lab import bars, write_images

FOLDERS = {"datasets": {"bars": {"files": {"train": "train", "test": "test.parquet"}}}}


def kinds(steps):
    return {step.kind for step in steps}


def write_folder(lab, seed=0):
    for number, (pixels, label) in enumerate(zip(*bars(30, seed), strict=True)):
        (lab.folder / f"train/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(lab.folder / f"train/{label}/{number}.bmp")


def test_an_edit_that_keeps_size_and_time_is_noticed_in_a_large_folder_and_a_move_is_not(lab, monkeypatch):
    monkeypatch.setattr(migrations, "LARGE_FOLDER", 5)
    monkeypatch.setattr(digests, "_SETTLED_NS", -1)
    write_folder(lab)
    (before,) = lab.steps(lab.write(FOLDERS), "train")
    shutil.copytree(lab.folder / "train", lab.folder / "moved", copy_function=shutil.copy)
    moved = {"datasets": {"bars": {"files": {"train": "moved", "test": "test.parquet"}}}}
    assert lab.steps(lab.write(moved), "train") == [before]
    stat = (file := lab.folder / "train/0/0.bmp").stat()
    Image.fromarray(np.zeros((8, 8), np.uint8)).save(file)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert file.stat().st_size == stat.st_size
    assert lab.steps(lab.write(FOLDERS), "train") != [before]


def test_a_plan_of_an_unchanged_folder_lists_it_once_and_reads_no_file(lab, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NS", -1)
    write_folder(lab)
    study = lab.write(FOLDERS | {"grid": {"seed": [0, 1]}, "analyses": {"stitching": {"name": "s", "vary": "seed"}}})
    lab.freeze(study)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    monkeypatch.setattr(digests, "hash_file", None)
    lab.freeze(study)
    assert sorted(os.path.relpath(path, lab.folder) for path in listed if "/train" in path) == [
        "train",
        *(f"train/{label}" for label in range(3)),
    ]


@pytest.mark.parametrize("edited", [False, True])
def test_a_training_stored_under_names_and_sizes_is_kept_only_if_the_folder_is_the_same(lab, monkeypatch, edited):
    monkeypatch.setattr(migrations, "LARGE_FOLDER", 5)
    write_folder(lab)
    study, folder = lab.write(FOLDERS), lab.folder / "train"
    by_size = digest_of(
        [[(path.relative_to(folder).as_posix(), path.stat().st_size) for path in sorted(folder.glob("*/*"))]]
    )
    with monkeypatch.context() as released:
        released.setattr(
            migrations.FolderNames,
            "name_of",
            lambda _, content, sources: by_size if isinstance(sources[0], list) else content,
        )
        released.setitem(KINDS, "prepare", Kind(**vars(KINDS["prepare"]) | {"revision": 2}))
        lab.run(study)
    if edited:
        write_folder(lab, seed=1)
    assert ("train" in kinds(lab.run(study))) == edited
    write_folder(lab, seed=2)
    assert "train" in kinds(lab.run(study))


def test_two_folders_that_shared_a_stored_name_do_not_share_it_now(lab, monkeypatch):
    monkeypatch.setattr(migrations, "LARGE_FOLDER", 0)
    by_size, stored = digest_of([[("a.bmp", 64)]]), lab.results.step("prepare/stored")
    write_record(stored.spec, {"files": by_size})
    write_record(stored.manifest, {"revision": 2})
    for _ in range(2):
        names = migrations.FolderNames(lab.results)
        assert [names.name_of(one, [[("a.bmp", 64, one)]]) for one in ("clean", "noisy")] == [by_size, "noisy"]
        names.save()


BESIDE = "import shares\n"
IMPORTS = {
    "beside": (BESIDE, "shares.py"),
    "through another": ("from between import shares\n", "shares.py"),
    "in a package": ("from package import shares\n", "package/deep/shares.py"),
    "on a path": (
        "import pathlib, sys\nsys.path.insert(0, str(pathlib.Path(__file__).parent / 'lib' / 'src'))\n" + BESIDE,
        "lib/src/shares.py",
    ),
    "by name": ("import importlib\nshares = importlib.import_module('sha' + 'res')\n", "shares.py"),
}
MINE = "def mine(depth):\n    return shares.SHARES\n"
WEIGHTED = {"plugins": {"mine": "mine.py:mine"}, "run": {"train": {"objective": "aligned", "weighting": "mine"}}}


@pytest.mark.parametrize("way", IMPORTS)
def test_the_modules_that_a_plugin_imports_are_in_its_id_and_no_others(lab, way):
    header, name = IMPORTS[way]
    files = {"mine.py": header + MINE, "between.py": BESIDE, "package/__init__.py": "from .deep import shares\n"}
    for file, text in (files | {name: "SHARES = [0, 0, 1]\n", "package/other.py": ""}).items():
        (lab.folder / file).parent.mkdir(parents=True, exist_ok=True)
        (lab.folder / file).write_text(text)
    study = lab.write(WEIGHTED)
    before = lab.steps(study, "train")
    (lab.folder / "package/other.py").write_text("UNUSED = 1\n")
    assert lab.steps(study, "train") == before
    (lab.folder / name).write_text("SHARES = [1, 0, 0]\n")
    assert lab.steps(study, "train") != before


def test_a_plugin_may_import_its_function_and_runs_an_edit_that_keeps_size_and_time(lab, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    (lab.folder / "mine.py").write_text("from shares import weights as mine\n")
    for shares in ([0, 0, 1], [1, 0, 0]):
        (file := lab.folder / "shares.py").write_text(f"def weights(depth):\n    return {shares}\n")
        os.utime(file, (1e9, 1e9))
        (plugin,) = load_study(lab.write(WEIGHTED), (), ()).plugins
        with contextlib.closing(PluginLoader({"id": plugin.code})) as loader:
            assert loader.load("id", "mine")(3) == shares


def test_a_plugin_runs_with_a_module_beside_it_and_is_refused_with_one_that_no_plan_can_find(
    lab, tmp_path, monkeypatch
):
    (lab.folder / "mine.py").write_text(BESIDE + MINE)
    (lab.folder / "shares.py").write_text("SHARES = [0, 0, 1]\n")
    assert "train" in kinds(lab.run(lab.write(WEIGHTED)))
    (tmp_path / "far").mkdir()
    (lab.folder / "shares.py").rename(tmp_path / "far/far_shares.py")
    monkeypatch.setenv("FAR", str(tmp_path / "far"))
    header = "import os, sys\nsys.path.append(os.environ['FAR'])\nimport far_shares as shares\n"
    (lab.folder / "mine.py").write_text(header + MINE)
    with pytest.raises(InputError, match=r"far_shares.py, where lamina would miss an edit"):
        lab.run(lab.write(WEIGHTED))


@pytest.mark.parametrize("released", [False, True])
def test_a_cache_with_other_rounding_and_the_same_best_layer_retrains_nothing(lab, monkeypatch, released):
    from lamina.tasks.task import Task

    study = lab.write({"run": {"train": {"layers": "down-1"}}})
    with monkeypatch.context() as patch:
        patch.setitem(KINDS, "select", Kind(**vars(KINDS["select"]) | {"by_output": not released}))
        lab.run(study)
    features = Task.features
    monkeypatch.setattr(Task, "features", lambda *arguments: features(*arguments) * (1 + 1e-6))
    redone = kinds(lab.run(study, refresh=["cache"]))
    assert "select" in redone
    assert "train" not in redone
    assert [key for key in lab.freeze(study).todo if not key.startswith("report/")] == []


def test_the_report_says_which_figures_rest_on_outdated_steps_until_they_are_redone(lab, source):
    study, page = lab.write(), lab.results.study("study") / "report.html"
    lab.run(study)
    source("activations/extract.py", "CHANGED = 1\n")
    assert kinds(lab.run(study, report=True)) == {"tables", "report"}
    layers, training = page.read_text().split(">Training</h2>")
    assert layers.count("rest on outdated steps (cache)") == layers.count("<figure>") + 1
    assert "outdated steps" not in training
    lab.run(study, refresh=["outdated"], report=True)
    assert "outdated steps" not in page.read_text()


def test_a_run_knows_if_its_study_or_its_data_changed_meanwhile(lab):
    study = lab.write()
    frozen = lab.freeze(study, sets=["run.seed=3"])
    study.write_text(study.read_text() + "# a comment\n")
    assert not has_changed(frozen, frozen.plan.studies[0])
    for edit in (lambda: lab.write({"run": {"train": {"lr": 0.5}}}), study.unlink):
        edit()
        assert has_changed(frozen, frozen.plan.studies[0])
    lab.write()
    write_images(lab.folder / "test.parquet", seed=9)
    assert has_changed(frozen, frozen.plan.studies[0])
