"""Published models on sentence similarity and tagging, against plain transformers."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.harness import Figure
from lamina.activations.about import about_cache
from lamina.activations.scores import read_scores
from tests.lab import SHARED, Lab

DATA, SENTENCES = SHARED / "data", 200
STSB = [0.6712, 0.6471, 0.6303, 0.6684, 0.7625, 0.8672]
"""From plain transformers and SciPy."""
KINDS = {"PER": "person", "LOC": "location", "ORG": "corporation"}
"""WNUT-17's names for those of CoNLL-2003."""


def run() -> Iterator[Figure]:
    for part in (similarity, entities, parts_of_speech) if DATA.is_dir() else ():
        with tempfile.TemporaryDirectory() as folder:
            yield part(Lab(Path(folder)))


def similarity(lab: Lab) -> Figure:
    data = {"task": "text-similarity", "files": {"test": str(DATA / "glue/STS-B/dev.tsv")}}
    found = _curve(lab, _study(lab, data, {"hf": "sentence-transformers/all-MiniLM-L6-v2"}), "spearman")
    return Figure("MiniLM on STS-B: the largest error", abs(found - STSB).max(), at_most=0.001, detail=_listed(found))


@torch.no_grad()
def entities(lab: Lab) -> Figure:
    name, path = "dslim/bert-base-NER", DATA / "wnut17/emerging.dev.conll"
    data = {"task": "token-classification", "files": {"test": str(path)}, "limit": {"test": SENTENCES}}
    study = _study(lab, data, {"hf": name, "head": KINDS})
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForTokenClassification.from_pretrained(name)
    own = [tag[:2] + KINDS.get(tag[2:], tag[2:]) for _, tag in sorted(model.config.id2label.items())]
    theirs = []
    for sentence in path.read_text(encoding="utf-8").split("\n\n")[:SENTENCES]:
        words = [line.split("\t")[0] for line in sentence.split("\n")]
        words = [word if tokenizer.tokenize(word) else tokenizer.unk_token for word in words]
        given = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        tags = model(**given).logits[0].argmax(dim=-1)
        theirs += [own[tags[given.word_ids().index(word)]] for word in range(len(words))]
    (cache,) = lab.folders(study, "cache")
    names = list(dict.fromkeys([*about_cache(cache)["classes"], *own]))
    ours = [names[tag] for tag in read_scores(cache)[0]["prediction"][-1]]
    wrong = sum(one != other for one, other in zip(ours, theirs, strict=True))
    detail = f"of {len(ours):,}, with {len(ours) - ours.count('O')} in entities; F1 {_listed(_curve(lab, study, 'f1'))}"
    return Figure("bert-base-NER: words with another tag than in transformers", wrong, at_most=0, detail=detail)


def parts_of_speech(lab: Lab) -> Figure:
    files = {"train": str(DATA / "ud-ewt/en_ewt-ud-dev.conllu"), "test": str(DATA / "ud-ewt/en_ewt-ud-test.conllu")}
    data = {"task": "token-classification", "files": files, "limit": dict.fromkeys(files, SENTENCES)}
    found = _curve(lab, _study(lab, data, {"hf": "google-bert/bert-base-uncased"}), "probe")
    return Figure("BERT: layers with a probe for parts of speech", np.isfinite(found).sum(), 12, detail=_listed(found))


def _study(lab: Lab, data: dict[str, Any], model: dict[str, Any]) -> Path:
    lab.run(study := lab.write(base={"datasets": {"data": data}, "models": {"model": model}}))
    return study


def _curve(lab: Lab, study: Path, metric: str) -> np.ndarray:
    return lab.table(study, "layers").filter(metric=metric).sort("layer")["value"].to_numpy()


def _listed(curve: np.ndarray) -> str:
    return " ".join(f"{value:.4f}" for value in curve)
