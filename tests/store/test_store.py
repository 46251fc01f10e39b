import json
import os
from pathlib import Path

import pytest

from lamina.errors import InputError
from lamina.store import digests
from lamina.store.digests import Digests
from lamina.store.journal import Journal, JournalReader
from lamina.store.layout import Results, StepFolder
from lamina.store.manifest import Manifest, describe_outputs, finish_swap, read_manifest, stage_manifest, start_build
from lamina.store.outlines import Outlines
from lamina.store.publish import published_files
from lamina.store.sweep import claims


def build(folder, files):
    staging = start_build(folder)
    for name, text in files.items():
        (staging / name).write_text(text)
    stage_manifest(folder, Manifest(1, "code", {}, describe_outputs(staging), "attempt", "launch", [], {}))
    finish_swap(folder)


def outputs(folder):
    manifest = read_manifest(folder)
    return manifest and {name: (folder.path / name).read_text() for name in manifest.outputs}


@pytest.mark.parametrize("moves", range(1, 4))
def test_a_swap_cut_short_never_shows_a_mixed_result_and_is_completed_later(tmp_path, monkeypatch, moves):
    folder = StepFolder(tmp_path)
    build(folder, {"a": "old", "gone": "old"})
    replace, calls = Path.replace, iter(range(99))

    def dying(path, target):
        if next(calls) == moves:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        with pytest.raises(KeyboardInterrupt):
            build(folder, {"a": "new", "b": "new"})
    assert outputs(folder) is None
    finish_swap(folder)
    assert outputs(folder) == {"a": "new", "b": "new"}
    assert not (tmp_path / "gone").exists()


def test_a_damaged_manifest_is_no_result_and_a_later_format_is_refused(tmp_path):
    folder = StepFolder(tmp_path)
    build(folder, {"a": "text"})
    record = json.loads(folder.manifest.read_text())
    folder.manifest.write_text(json.dumps(record)[:40])
    assert read_manifest(folder) is None
    folder.manifest.write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(InputError, match=r"format 99.*upgrade lamina"):
        read_manifest(folder)


@pytest.mark.parametrize("junk", [b"", bytes(41), b"\xff junk", b"{}", b"[]"])
def test_a_damaged_listing_is_empty_and_a_damaged_claim_is_named(tmp_path, junk):
    (folder := tmp_path / "study").mkdir()
    for name in (".published.json", ".steps.json"):
        (folder / name).write_bytes(junk)
    assert published_files(folder) == set()
    with pytest.raises(InputError, match=r"\.steps\.json is damaged; delete it"):
        claims(Results(tmp_path))


def test_a_journal_is_followed_as_it_grows_and_survives_a_torn_line(tmp_path):
    path = tmp_path / "journal.jsonl"
    reader, first = JournalReader(path), Journal.start(path, "one", {})
    first.metrics({"loss": 2.0, "undefined": float("nan")}, step=3)
    with path.open("a") as file:
        file.write('{"event": "metr')
    assert [point[:3] for point in reader.attempts()[0].points] == [("loss", 3, 2.0)]
    Journal.start(path, "two", {}).end("failed", "why")
    assert [(a.launch, a.outcome, a.error) for a in reader.attempts()] == [
        ("one", "running", None),
        ("two", "failed", "why"),
    ]


def test_a_digest_is_memoised_until_the_file_changes_even_behind_its_old_time(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NS", -1)
    reads, real = [], digests.hash_file
    monkeypatch.setattr(digests, "hash_file", lambda path: reads.append(path) or real(path))
    path, results = tmp_path / "data.csv", Results(tmp_path / "results")
    path.write_text("one")
    memo, stat = Digests(results), path.stat()
    before = memo.of([path])
    memo.save()
    assert (Digests(results).of([path]), len(reads)) == (before, 1)
    while path.stat().st_ctime_ns == stat.st_ctime_ns:
        path.write_text("two")
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert Digests(results).of([path]) != before


def test_a_folder_s_digest_has_its_names_and_not_its_litter(tmp_path):
    (tmp_path / "data/cat").mkdir(parents=True)
    (tmp_path / "data/cat/1.png").write_text("x")
    memo = Digests(Results(tmp_path / "results"))
    before = memo.of([tmp_path / "data"])
    (tmp_path / "data/.DS_Store").write_text("litter")
    assert memo.of([(tmp_path / "data").rename(tmp_path / "moved")]) == before
    (tmp_path / "moved/cat").rename(tmp_path / "moved/dog")
    assert Digests(Results(tmp_path / "results")).of([tmp_path / "moved"]) != before


def test_the_essence_of_code_is_blind_to_wording_but_not_to_values(tmp_path):
    def essence(source):
        (file := tmp_path / "module.py").write_bytes(source)
        return Outlines(Results(tmp_path)).of(file, "module").text

    plain = essence(b"def f(x):\n    return x + 1\n")
    assert essence(b'def f(\n  x,\n):\n  """Doc."""\n  return (x+1)  # why\n') == plain
    assert essence(b"def f(x):\n    return x + 2\n") != plain
