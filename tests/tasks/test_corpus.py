"""Running text is tokenised in a step of its own, which is in nobody's id."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from lamina.cli.clean import clean
from lamina.data.prepared import PreparedSplit
from lamina.models.tokens import Tokenizer
from lamina.tasks.corpus import store_tokens, tokens_of
from tests.zoo import WORDS, tokenizer

TRAIN = {"run": {"train": {"steps": 2, "batch_size": 2}}}


@pytest.fixture
def streamed(monkeypatch):
    """The texts that have been tokenised."""
    texts, real = [], Tokenizer.stream
    monkeypatch.setattr(Tokenizer, "stream", lambda self, text, *rest: texts.append(text) or real(self, text, *rest))
    return texts


def test_all_runs_of_a_model_share_one_tokenising_of_each_split(lab, study, streamed):
    path = study(
        "prose", "gpt2", **TRAIN, grid={"variant": {"a": {"seed": 0}, "b": {"seed": 1, "model_args.attn_pdrop": 0.0}}}
    )
    worked = [step for step in lab.run(path) if step.kind == "tokenise"]
    assert len(streamed) == len(set(streamed)) == len(worked) == 3
    for step in worked:
        text = "".join(PreparedSplit(lab.results.step(step.inputs["rows"]).path).texts())
        stored = np.load(lab.results.step(step.key).path / "tokens.npy")
        assert stored.tolist() == tokenizer(causal=True)(text)["input_ids"]


def test_results_stay_done_without_the_tokens_and_a_redo_makes_only_those_it_reads(lab, study, streamed):
    lab.run(path := study("prose", "gpt2", **TRAIN))
    (cache,), folders = lab.folders(path, "cache"), lab.folders(path, "tokenise")
    features = (cache / "features.parquet").read_bytes()
    clean(results=lab.results.root, delete=True)
    assert all(folder.exists() for folder in folders)
    shutil.rmtree(lab.results.store / "tokenise")
    assert [key.partition("/")[0] for key in lab.freeze(path).todo] == ["report"]
    assert [step.kind for step in lab.run(path, refresh=["cache"])][:2] == ["tokenise", "cache"]
    assert (len(streamed), (cache / "features.parquet").read_bytes()) == (4, features)
    clean(results=lab.results.root, caches=True, delete=True)
    assert not any(folder.exists() for folder in folders)


def test_a_family_of_your_own_has_its_own_tokenizer_stored(lab, study, streamed):
    (lab.folder / "mine.py").write_text(
        "from dataclasses import replace\n"
        "from lamina.models.general.text import decoder\n"
        "from tests.zoo import WORDS, tokenizer\n"
        "def build(blueprint):\n"
        "    network = decoder(blueprint)\n"
        "    return replace(network, tokenizer=replace(network.tokenizer, library=tokenizer(True, WORDS[::-1])))\n"
    )
    lab.run(path := study("prose", {"hf": "gpt2", "family": "mine"}, plugins={"mine": "mine.py:build"}))
    (folder,), (text,) = lab.folders(path, "tokenise"), streamed
    assert np.load(folder / "tokens.npy").tolist() == tokenizer(True, WORDS[::-1])(text)["input_ids"]


def test_stored_tokens_are_mapped_and_serve_no_other_tokenizer_or_rows(lab, study, zoo, tmp_path):

    lab.run(path := study("prose", "gpt2"))
    split, network = PreparedSplit(lab.folders(path, "prepare")[0]), zoo.network("gpt2", "language-modelling", [])
    store_tokens(split, network.tokenizer, tmp_path)
    network = replace(network, corpora=[tmp_path])
    assert isinstance(tokens_of(split, network), np.memmap)
    other = replace(network, tokenizer=replace(network.tokenizer, library=tokenizer(True, WORDS[::-1])))
    for rows, reader in ((split, other), (split.without(np.array([0])), network)):
        assert tokens_of(rows, reader).tolist() == reader.tokenizer.library("".join(rows.texts()))["input_ids"]


@pytest.mark.slow
def test_the_command_tokenises_before_it_trains_and_not_once_all_is_done(lab, study):
    done = lab.cli("run", path := study("prose", "gpt2", **TRAIN))
    assert done.returncode == 0, done.stderr
    (training,), folders = lab.folders(path, "train"), lab.folders(path, "tokenise")
    assert (folders[0] / "tokens.npy").stat().st_mtime < (training / "spec.json").stat().st_mtime
    shutil.rmtree(lab.results.store / "tokenise")
    assert lab.freeze(path).todo == []
